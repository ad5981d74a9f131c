"""A request's choices of length, pool and novelty, checked and completed with the model's defaults."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from backlist import limits
from backlist.bundle.manifest import Manifest
from backlist.core.choices import EXCLUDE_SEEN, SCORINGS, SEARCHING, ExcludeSeen, Mode, Scoring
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


def resolve_options(
    manifest: Manifest,
    count: int | None = None,
    pool: int | None = None,
    x: float | None = None,
    mode: Mode | None = None,
    scoring: Scoring | None = None,
    exclude_seen: ExcludeSeen | None = None,
    by_relevance: bool = False,
) -> Options:
    """Fills in what is not given, and raises InputError for a value out of range."""
    count = count or limits.DEFAULT_COUNT
    if not 1 <= count <= limits.MAX_COUNT:
        raise InputError(f"count must be from 1 to {limits.MAX_COUNT:,}, not {count}")
    pool = pool or default_pool(manifest, count)
    if not count <= pool <= limits.MAX_POOL:
        raise InputError(f"pool must be from count ({count}) to {limits.MAX_POOL:,}, not {pool}")
    scoring, exclude_seen = scoring or manifest.ranking.scoring, exclude_seen or manifest.ranking.exclude_seen
    if scoring not in SCORINGS or exclude_seen not in EXCLUDE_SEEN:
        raise InputError(f"scoring is one of {', '.join(SCORINGS)}, and exclude_seen one of {', '.join(EXCLUDE_SEEN)}")
    mode, searches = (mode or "balanced") if x is None else None, scoring == SEARCHING
    if mode:
        x, pool = mode_setting(manifest, mode, scoring, exclude_seen, count, pool)
        searches &= count <= max(manifest.mode_xs[scoring][exclude_seen])
    elif x is None or not -1 <= x <= 1:
        raise InputError(f"x must be from -1 to 1, not {x}")
    return Options(count, pool, x, scoring, exclude_seen, by_relevance, mode, x if searches else 1.0)


def default_pool(manifest: Manifest, count: int) -> int:
    """Returns the pool of a request that names none."""
    return max(manifest.ranking.pool, math.ceil(1.5 * count))


def mode_setting(
    manifest: Manifest, mode: Mode, scoring: Scoring, exclude_seen: ExcludeSeen, count: int, pool: int
) -> tuple[float, int]:
    """Returns the x that keeps a mode's budget for this request, and how much of the pool it may choose from.

    Between calibrated lengths and pools, the most cautious x around them applies. Nothing is known beyond them, so
    the pool is cut: to the largest calibrated one, or for a very long list to the list itself, which loses no hit.
    """
    by_count = manifest.mode_xs[scoring][exclude_seen]
    if pool in by_count.get(count, ()):
        return by_count[count][pool][mode], pool
    counts = _around(by_count, count)
    pool = count if count > counts[-1] else min(pool, max(by_count[counts[-1]]))
    return max(by_count[one][other][mode] for one in counts for other in _around(by_count[one], pool)), pool


def _around(steps: Iterable[int], value: int) -> list[int]:
    """Returns the nearest step on each side, or the value itself if it is one."""
    ordered = sorted(steps)
    return ordered[max(bisect_right(ordered, value) - 1, 0) : bisect_left(ordered, value) + 1]
