"""A request's choices, checked and completed with the model's defaults."""

import math
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from backlist import limits
from backlist.errors import InputError
from backlist.manifest import ExcludeSeen, Manifest, Mode, Scoring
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


def calibrated_x(manifest: Manifest, scoring: Scoring, mode: Mode, count: int) -> float:
    """From the nearest calibrated list length."""
    by_length = manifest.calibration[scoring]
    nearest = by_length.get(count) or by_length[min(by_length, key=lambda length: abs(length - count))]
    return nearest[mode].x


def read_options(manifest: Manifest, count: int, novelty: pb.Novelty, filter_: pb.Filter) -> Options:
    count = count or limits.DEFAULT_COUNT
    if not 1 <= count <= limits.MAX_COUNT:
        raise InputError(f"count must be from 1 to {limits.MAX_COUNT:,}, not {count}")
    pool = novelty.pool or default_pool(manifest, count)
    if not count <= pool <= limits.MAX_POOL:
        raise InputError(f"pool must be from count ({count}) to {limits.MAX_POOL:,}, not {pool}")
    scoring = _choice("scoring", novelty.scoring, _SCORINGS, manifest.ranking.scoring)
    if not novelty.HasField("x"):
        x = calibrated_x(manifest, scoring, _choice("mode", novelty.mode, _MODES, "balanced"), count)
    elif not -1 <= (x := novelty.x) <= 1:
        raise InputError(f"x must be from -1 to 1, not {x}")
    exclude_seen = _choice("exclude_seen", filter_.exclude_seen, _EXCLUDE_SEEN, manifest.ranking.exclude_seen)
    return Options(count, pool, x, scoring, exclude_seen, novelty.order_by_relevance)


def _choice(field: str, number: int, choices: Mapping[int, Choice], default: Choice) -> Choice:
    if number and number not in choices:
        raise InputError(f"{number} is no {field}")
    return choices.get(number, default)
