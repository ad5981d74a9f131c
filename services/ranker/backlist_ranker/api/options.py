"""Reads a request's options from its messages."""

from collections.abc import Mapping
from functools import lru_cache, partial

from backlist.bundle.manifest import Manifest
from backlist.core.choices import ExcludeSeen, Mode, Scoring
from backlist.errors import InputError
from backlist.rpc.converters import ListRequest
from backlist.v1 import types_pb2 as pb
from backlist_ranker.selection.options import Options, resolve_options

_CACHED_OPTIONS = 256
_MODES: dict[int, Mode] = {pb.Novelty.ACCURATE: "accurate", pb.Novelty.BALANCED: "balanced", pb.Novelty.NOVEL: "novel"}
_SCORINGS: dict[int, Scoring] = {
    pb.Novelty.NOVELTY: "novelty",
    pb.Novelty.PERSONALIZED: "personalized",
    pb.Novelty.LONG_TAIL: "long_tail",
}
_EXCLUDE_SEEN: dict[int, ExcludeSeen] = {pb.Filter.NONE: "none", pb.Filter.LAST: "last", pb.Filter.ALL: "all"}

SCORING_NUMBERS = {name: pb.Novelty.Scoring.Value(name.upper()) for name in _SCORINGS.values()}


class OptionsReader:
    """Completes a request's options with the model's defaults. Most repeat a few choices, so it caches them."""

    def __init__(self, manifest: Manifest) -> None:
        self._resolve = lru_cache(_CACHED_OPTIONS)(partial(_resolve, manifest))

    def read(self, request: ListRequest, filter_: pb.Filter | None) -> Options:
        """Returns the request's options. The filter is its own, or None if it has none."""
        of_filter = (0, False) if filter_ is None else (filter_.exclude_seen, filter_.repeats_only)
        if request.HasField("novelty"):
            return self._resolve(request.count, *of_filter, *_novelty_fields(request.novelty))
        return self._resolve(request.count, *of_filter)


def _novelty_fields(novelty: pb.Novelty) -> tuple[int, float | None, int, int, bool]:
    x = novelty.x + 0.0 if novelty.HasField("x") else None  # The sum turns -0 into 0, since they share a cache entry.
    return novelty.pool, x, novelty.mode, novelty.scoring, novelty.order_by_relevance


def _resolve(
    manifest: Manifest,
    count: int,
    exclude_seen: int,
    repeats_only: bool,
    pool: int = 0,
    x: float | None = None,
    mode: int = 0,
    scoring: int = 0,
    by_relevance: bool = False,
) -> Options:
    return resolve_options(
        manifest,
        count,
        pool,
        x,
        _choice("mode", mode, _MODES),
        _choice("scoring", scoring, _SCORINGS),
        _choice("exclude_seen", exclude_seen, _EXCLUDE_SEEN),
        by_relevance,
        repeats_only,
    )


def _choice[Choice](field: str, number: int, choices: Mapping[int, Choice]) -> Choice | None:
    if number and number not in choices:
        raise InputError(f"{number} is no {field}")
    return choices.get(number)
