"""A request's choices of length, pool and novelty, checked and completed with the model's defaults."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from backlist import limits
from backlist.bundle.manifest import Manifest, ModeXs
from backlist.core.choices import EXCLUDE_SEEN, KINDS, SCORINGS, SEARCHING, ExcludeSeen, Mode, Scoring
from backlist.errors import InputError


class Options(NamedTuple):
    """Says how to rank. Requests whose options are equal are ranked together."""

    length: int
    pool: int
    x: float
    scoring: Scoring
    exclude_seen: ExcludeSeen
    by_relevance: bool = False
    mode: Mode | None = None  # None if the request gave its own x.
    pool_x: float = 1.0  # The pool holds the best items at this x. At 1 they are the most relevant.
    repeats_only: bool = False
    kind_xs: tuple[float, ...] = ()  # The x for each of `KINDS`, if any needs a higher one than `x`.
    complements: bool = False  # Whether `SimilarItems` lists what is bought with the item.

    def at(self, x: float) -> Options:
        """Returns the options of one kind of subject, whose x this is."""
        return self._replace(x=x, pool_x=max(self.pool_x, x), kind_xs=())


def resolve_options(
    manifest: Manifest,
    count: int | None = None,
    pool: int | None = None,
    x: float | None = None,
    mode: Mode | None = None,
    scoring: Scoring | None = None,
    exclude_seen: ExcludeSeen | None = None,
    by_relevance: bool = False,
    repeats_only: bool = False,
) -> Options:
    """Fills in what is not given, and raises InputError for a value out of range."""
    count = count or limits.DEFAULT_COUNT
    if not 1 <= count <= limits.MAX_COUNT:
        raise InputError(f"count must be from 1 to {limits.MAX_COUNT:,}, not {count}")
    pool = pool or default_pool(manifest, count)
    if not count <= pool <= limits.MAX_POOL:
        raise InputError(f"pool must be from count ({count}) to {limits.MAX_POOL:,}, not {pool}")
    if repeats_only:
        if exclude_seen == "all":
            raise InputError("repeats_only asks for the very items that exclude_seen=ALL hides")
        exclude_seen, x = "none", 1.0 if x is None else x  # A repeat is no discovery, so no mode spends on it.
    scoring, exclude_seen = scoring or manifest.ranking.scoring, exclude_seen or manifest.ranking.exclude_seen
    if scoring not in SCORINGS or exclude_seen not in EXCLUDE_SEEN:
        raise InputError(f"scoring is one of {', '.join(SCORINGS)}, and exclude_seen one of {', '.join(EXCLUDE_SEEN)}")
    mode, searches = (mode or "balanced") if x is None else None, scoring == SEARCHING
    kind_xs: tuple[float, ...] = ()
    if mode:
        x, pool = _mode_setting(manifest.mode_xs[scoring][exclude_seen], mode, count, pool)
        kind_xs = tuple(
            max(x, _kind_x(manifest.kind_xs.get(kind), mode, scoring, exclude_seen, count)) for kind in KINDS
        )
        searches &= count <= max(manifest.mode_xs[scoring][exclude_seen])
    elif x is None or not -1 <= x <= 1:
        raise InputError(f"x must be from -1 to 1, not {x}")
    kind_xs = kind_xs if set(kind_xs) - {x} else ()
    return Options(
        count, pool, x, scoring, exclude_seen, by_relevance, mode, x if searches else 1.0, repeats_only, kind_xs
    )


def default_pool(manifest: Manifest, count: int) -> int:
    """Returns the pool of a request that names none."""
    return max(manifest.ranking.pool, math.ceil(1.5 * count))


def _kind_x(mode_xs: ModeXs | None, mode: Mode, scoring: Scoring, exclude_seen: ExcludeSeen, count: int) -> float:
    """Returns the lowest x that a kind of subject allows. An `exclude_seen` that it lacks gets its nearest."""
    if not mode_xs:
        return -1.0
    tables = mode_xs[scoring]
    nearest = min(tables, key=lambda own: (own != exclude_seen, (own == "all") != (exclude_seen == "all")))
    return _mode_setting(tables[nearest], mode, count, count)[0]


def _mode_setting(
    by_count: dict[int, dict[int, dict[Mode, float]]], mode: Mode, count: int, pool: int
) -> tuple[float, int]:
    """Returns the x that keeps a mode's budget for this request, and how much of the pool it may choose from.

    Between calibrated lengths and pools, the most cautious x around them applies. Nothing is known beyond them, so
    the pool is cut: to the largest calibrated one, or for a very long list to the list itself, which loses no hit.
    """
    if pool in by_count.get(count, ()):
        return by_count[count][pool][mode], pool
    counts = _around(by_count, count)
    pool = count if count > counts[-1] else min(pool, max(by_count[counts[-1]]))
    return max(by_count[one][other][mode] for one in counts for other in _around(by_count[one], pool)), pool


def _around(steps: Iterable[int], value: int) -> list[int]:
    """Returns the nearest step on each side, or the value itself if it is one."""
    ordered = sorted(steps)
    return ordered[max(bisect_right(ordered, value) - 1, 0) : bisect_left(ordered, value) + 1]
