"""Reads a request's options from its messages."""

from collections.abc import Mapping
from typing import TypeVar

from backlist.bundle.manifest import Manifest
from backlist.core.choices import ExcludeSeen, Mode, Scoring
from backlist.errors import InputError
from backlist.v1 import types_pb2 as pb
from backlist_ranker.selection.options import Options, resolve_options

Choice = TypeVar("Choice")

_MODES: dict[int, Mode] = {pb.Novelty.ACCURATE: "accurate", pb.Novelty.BALANCED: "balanced", pb.Novelty.NOVEL: "novel"}
_SCORINGS: dict[int, Scoring] = {
    pb.Novelty.NOVELTY: "novelty",
    pb.Novelty.PERSONALIZED: "personalized",
    pb.Novelty.LONG_TAIL: "long_tail",
}
_EXCLUDE_SEEN: dict[int, ExcludeSeen] = {pb.Filter.NONE: "none", pb.Filter.LAST: "last", pb.Filter.ALL: "all"}

SCORING_NUMBERS = {name: pb.Novelty.Scoring.Value(name.upper()) for name in _SCORINGS.values()}


def read_options(manifest: Manifest, count: int, novelty: pb.Novelty, filter_: pb.Filter) -> Options:
    """Returns the request's options, completed with the model's defaults."""
    return resolve_options(
        manifest,
        count,
        novelty.pool,
        novelty.x if novelty.HasField("x") else None,
        _choice("mode", novelty.mode, _MODES),
        _choice("scoring", novelty.scoring, _SCORINGS),
        _choice("exclude_seen", filter_.exclude_seen, _EXCLUDE_SEEN),
        novelty.order_by_relevance,
    )


def _choice(field: str, number: int, choices: Mapping[int, Choice]) -> Choice | None:
    if number and number not in choices:
        raise InputError(f"{number} is no {field}")
    return choices.get(number)
