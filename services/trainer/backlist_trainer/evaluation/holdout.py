"""Evaluates a stored model on a log of later events."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from backlist.core.arrays import Mask
from backlist.core.queries import UNKNOWN
from backlist.bundle import Bundle, rows_in
from backlist.errors import InputError
from backlist.limits import DEFAULT_COUNT
from backlist.bundle.manifest import ExcludeSeen, Scoring
from backlist.client.requests import recommend_request
from backlist_ranker.api.options import read_options
from backlist_trainer.evaluation.sampled import sample_negatives, sampled_predictions
from backlist_trainer.evaluation.summary import FULL_RANKING, Figures, summarise, sweep
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.dataset.events import EventLog
from backlist_trainer.dataset.feedback import rated_below
from backlist_trainer.dataset.splits import Audience, Cases, make_cases
from backlist_trainer.dataset.visitors import without_outliers


@dataclass(frozen=True)
class Protocol:
    """What is not given is the model's own default."""

    count: int = DEFAULT_COUNT
    pool: int | None = None
    scoring: Scoring | None = None
    x: float | None = None
    exclude_seen: ExcludeSeen | None = None
    negatives: int | None = None  # Rank each target among this many sampled items, not among all.


@dataclass(frozen=True)
class Evaluation:
    figures: Figures
    predictions: Predictions

    @classmethod
    def of(cls, predictions: Predictions, protocol: str, *, with_sweep: bool = True, **choices: Any) -> "Evaluation":
        """`choices` are those of `summarise`."""
        bundle, figures = predictions.bundle, summarise(predictions, protocol, **choices)
        swept = {"sweep": sweep(predictions, figures["count"])} if with_sweep else {}
        return cls(
            {"model": bundle.model, "version": bundle.version, "method": bundle.manifest.method, **figures, **swept},
            predictions,
        )


def cases_for(bundle: Bundle, log: EventLog, audience: Audience | None = None) -> Cases:
    audience = audience or ("users" if "user_ids" in bundle.tables else "sessions")
    if audience == "sessions":
        log = log.take(~rated_below(log, bundle.manifest.dislikes_below))
    log = without_outliers(log)[0]
    cases = make_cases(log, audience, rows_in(log.item_ids, bundle.item_rows), rows_in(log.user_ids, bundle.user_rows))
    if not len(cases):
        raise InputError(f"the test log has no {'users' if audience == 'users' else 'sessions of two or more events'}")
    if (cases.targets.values == UNKNOWN).all():
        raise InputError("the model knows none of the test log's items")
    return cases


def evaluate(
    bundle: Bundle,
    cases: Cases,
    protocol: Protocol,
    split: str,
    known_ids: list[str] | None = None,
    *,
    with_sweep: bool = True,
) -> Evaluation:
    """`split` says how the cases were chosen."""
    fields = {name: getattr(protocol, name) for name in ("count", "pool", "scoring", "x", "exclude_seen")}
    request = recommend_request(bundle.model, **fields)
    options = read_options(bundle.manifest, request.count, request.novelty, request.filter)
    if protocol.negatives:
        cases = cases.without_dislikes(bundle.manifest.dislikes_below)
        predictions = sampled_predictions(bundle, cases, sample_negatives(bundle, cases, protocol.negatives))
    else:
        predictions = Predictions.run(bundle, cases, options.pool, options.exclude_seen)
    known: Mask | None = None
    if known_ids is not None:
        known = np.isin(np.arange(len(bundle.item_ids)), rows_in(known_ids, bundle.item_rows))
    ranking = f"{protocol.negatives} sampled negatives" if protocol.negatives else FULL_RANKING
    choices = {
        "count": options.length,
        "scoring": options.scoring,
        "x": protocol.x,
        "baselines": not protocol.negatives,
    }
    return Evaluation.of(predictions, f"{split}, {ranking}", with_sweep=with_sweep, known=known, **choices)
