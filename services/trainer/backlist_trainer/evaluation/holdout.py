"""Evaluates a stored model on a log of later events."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.metrics import Results
from backlist.core.choices import Audience, ExcludeSeen, Scoring
from backlist.core.ids import UNKNOWN
from backlist.errors import InputError
from backlist.limits import DEFAULT_COUNT
from backlist_ranker.api.recommender import constraints_of
from backlist_ranker.api.validation import ValidatedRecommend
from backlist_ranker.selection.options import resolve_options
from backlist_trainer.dataset.cases import Cases, Numbering, make_cases
from backlist_trainer.dataset.events import EventLog
from backlist_trainer.dataset.feedback import rated_below
from backlist_trainer.dataset.visitors import without_outliers
from backlist_trainer.evaluation.metrics import Listed
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.evaluation.sampled import sample_negatives, sampled_predictions
from backlist_trainer.evaluation.summary import FULL_RANKING, Sweep, summarise, sweep


@dataclass(frozen=True)
class Protocol:
    """Says how lists are made for an evaluation. What is not given is the model's own default."""

    count: int = DEFAULT_COUNT
    pool: int | None = None
    scoring: Scoring | None = None
    x: float | None = None
    exclude_seen: ExcludeSeen | None = None
    negatives: int | None = None  # Rank each target among this many sampled items, not among all.
    placement: ValidatedRecommend | None = None  # A request whose lists get a row of their own.

    def with_placement(self, request: ValidatedRecommend) -> Protocol:
        """Returns the protocol under which the other rows compare with this request's."""
        if self.negatives:
            raise InputError("a placement's rules need the whole catalogue, so it takes no --negatives")
        options = request.options
        return replace(
            self, count=options.length, scoring=options.scoring, exclude_seen=options.exclude_seen, placement=request
        )


@dataclass(frozen=True)
class Evaluation:
    """Holds a model's results, and the predictions that they were measured on."""

    results: Results
    predictions: Predictions
    others: dict[str, Listed] = field(default_factory=dict)  # The lists of any row that is no x and no baseline.

    @cached_property
    def sweep(self) -> Sweep:
        """What every step of the dial gains and costs."""
        return sweep(self.predictions, self.results.count)

    def as_json(self) -> dict[str, Any]:
        """Returns what `backlist evaluate --json` prints."""
        bundle = self.predictions.bundle
        swept = {scoring: [point.model_dump() for point in points] for scoring, points in self.sweep.items()}
        names = {"model": bundle.model, "version": bundle.version, "method": bundle.manifest.method}
        return {**names, **self.results.model_dump(), "sweep": swept}


def cases_for(bundle: Bundle, log: EventLog, audience: Audience | None = None, past: EventLog | None = None) -> Cases:
    """Makes a test log's cases, in the bundle's numbering.

    Given the `past` that it was trained on, every model gets the same cases. One that knows no users is then asked
    about a user by their items.
    """
    audience, numbering = audience or bundle.audience, Numbering.of(log, bundle)
    if audience == "sessions":
        log = log.take(~rated_below(log, bundle.manifest.dislikes_below))
    known_users = numbering.known_users if bundle.users else None
    if past is not None and log.user_ids:
        known_users = past.user_rows().lengths > 0
    cases = make_cases(without_outliers(log)[0], audience, known_users)
    if not len(cases):
        raise InputError(f"the test log has no {'users' if audience == 'users' else 'sessions of two or more events'}")
    if past is not None and not bundle.users:
        strangers = replace(cases, subjects=cases.subjects.as_strangers())
        cases = cases.asked_by_items(past) if audience == "users" else strangers
    cases = numbering.cases(cases)
    if (cases.targets.values == UNKNOWN).all():
        raise InputError("the model knows none of the test log's items")
    return cases


def evaluate(
    bundle: Bundle, cases: Cases, protocol: Protocol, split: str, known_ids: list[str] | None = None
) -> Evaluation:
    """Measures the model on the cases. `split` says how they were chosen, and `known_ids` what people know anyway."""
    options = resolve_options(
        bundle.manifest, protocol.count, protocol.pool, protocol.x, None, protocol.scoring, protocol.exclude_seen
    )
    if protocol.negatives:
        cases = cases.without_dislikes(bundle.manifest.dislikes_below)
        predictions = sampled_predictions(bundle, cases, sample_negatives(bundle, cases, protocol.negatives))
    else:
        predictions = Predictions.run(bundle, cases, options.pool, options.exclude_seen)
    catalogue = bundle.catalogue
    known = None if known_ids is None else np.isin(np.arange(len(catalogue)), catalogue.rows_of(known_ids))
    ranking = f"{protocol.negatives} sampled negatives" if protocol.negatives else FULL_RANKING
    others: dict[str, Listed] = {}
    if request := protocol.placement:
        others[f"placement {request.message.placement}"] = predictions.constrained(
            request.options, constraints_of([request])
        )
    results = summarise(
        predictions,
        f"{split}, {ranking}",
        count=options.length,
        scoring=options.scoring,
        x=protocol.x,
        known=known,
        others=others,
    )
    return Evaluation(results, predictions, others)
