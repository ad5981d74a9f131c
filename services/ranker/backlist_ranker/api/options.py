"""A request's choices, checked and completed with the model's defaults."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from backlist import limits
from backlist.errors import InputError
from backlist.bundle.manifest import ExcludeSeen, Manifest, Mode, Scoring
from backlist.v1 import types_pb2 as pb

Choice = TypeVar("Choice")

_MODES: dict[int, Mode] = {pb.Novelty.ACCURATE: "accurate", pb.Novelty.BALANCED: "balanced", pb.Novelty.NOVEL: "novel"}
_SCORINGS: dict[int, Scoring] = {
    pb.Novelty.NOVELTY: "novelty",
    pb.Novelty.PERSONALIZED: "personalized",
    pb.Novelty.LONG_TAIL: "long_tail",
}
_EXCLUDE_SEEN: dict[int, ExcludeSeen] = {pb.Filter.NONE: "none", pb.Filter.LAST: "last", pb.Filter.ALL: "all"}

SCORING_NUMBERS = {name: pb.Novelty.Scoring.Value(name.upper()) for name in _SCORINGS.values()}


class Options(NamedTuple):
    length: int
    pool: int
    x: float
    scoring: Scoring
    exclude_seen: ExcludeSeen
    by_relevance: bool = False


def default_pool(manifest: Manifest, count: int) -> int:
    return max(manifest.ranking.pool, math.ceil(1.5 * count))


def mode_setting(
    manifest: Manifest, mode: Mode, scoring: Scoring, exclude_seen: ExcludeSeen, count: int, pool: int
) -> tuple[float, int]:
    """The x that keeps a mode's budget for this request, and how much of the pool it may choose from.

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
    """The nearest step on each side, or the value itself if it is one."""
    ordered = sorted(steps)
    return ordered[max(bisect_right(ordered, value) - 1, 0) : bisect_left(ordered, value) + 1]


def read_options(manifest: Manifest, count: int, novelty: pb.Novelty, filter_: pb.Filter) -> Options:
    count = count or limits.DEFAULT_COUNT
    if not 1 <= count <= limits.MAX_COUNT:
        raise InputError(f"count must be from 1 to {limits.MAX_COUNT:,}, not {count}")
    pool = novelty.pool or default_pool(manifest, count)
    if not count <= pool <= limits.MAX_POOL:
        raise InputError(f"pool must be from count ({count}) to {limits.MAX_POOL:,}, not {pool}")
    scoring = _choice("scoring", novelty.scoring, _SCORINGS, manifest.ranking.scoring)
    exclude_seen = _choice("exclude_seen", filter_.exclude_seen, _EXCLUDE_SEEN, manifest.ranking.exclude_seen)
    if not novelty.HasField("x"):
        mode = _choice("mode", novelty.mode, _MODES, "balanced")
        x, pool = mode_setting(manifest, mode, scoring, exclude_seen, count, pool)
    elif not -1 <= (x := novelty.x) <= 1:
        raise InputError(f"x must be from -1 to 1, not {x}")
    return Options(count, pool, x, scoring, exclude_seen, novelty.order_by_relevance)


def _choice(field: str, number: int, choices: Mapping[int, Choice], default: Choice) -> Choice:
    if number and number not in choices:
        raise InputError(f"{number} is no {field}")
    return choices.get(number, default)
