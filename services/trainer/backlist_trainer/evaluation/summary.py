"""Sums a model's predictions up: at x = 1, in each mode and along the whole dial, beside the baselines."""

from collections.abc import Mapping

import numpy as np

from backlist.bundle.metrics import RELEVANCE_ONLY, Estimate, Results, SweepPoint
from backlist.core.arrays import Mask
from backlist.core.choices import MODES, SCORINGS, Mode, Scoring
from backlist.core.ids import UNKNOWN
from backlist.limits import DEFAULT_COUNT
from backlist_ranker.selection.options import Options, resolve_options
from backlist_trainer.evaluation.metrics import Listed, sacrifice_ratio
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.evaluation.statistics import standard_error

FULL_RANKING = "full ranking"
SWEEP = np.round(np.linspace(1, -1, 21), 1).tolist()

Sweep = dict[Scoring, list[SweepPoint]]


def _options(predictions: Predictions, scoring: Scoring, count: int, dial: Mode | float) -> Options:
    """Resolves a mode or an x as a server would. Sampled negatives get the x of the model's defaults."""
    mode, x = (dial, None) if isinstance(dial, str) else (None, dial)
    pool, exclude_seen = (None, None) if predictions.sampled else (predictions.pool_size, predictions.exclude_seen)
    return resolve_options(predictions.bundle.manifest, count, pool, x, mode, scoring, exclude_seen)


def dial_positions(predictions: Predictions, scoring: Scoring, count: int) -> dict[str, float]:
    """Returns the x of relevance alone and of each mode, by name."""
    return {RELEVANCE_ONLY: 1.0, **{mode: _options(predictions, scoring, count, mode).x for mode in MODES}}


def named_lists(
    predictions: Predictions, scoring: Scoring, count: int, xs: dict[str, float], *, baselines: bool
) -> dict[str, Listed]:
    """Returns the lists that a server gives for each mode and each other named x, and perhaps the baselines' lists."""
    modes: dict[str, Mode] = {mode: mode for mode in MODES}
    lists: dict[str, Listed] = {}
    for name, x in xs.items():
        if predictions.sampled or name == RELEVANCE_ONLY:
            lists[name] = next(predictions.lists(scoring, count, [x]))
        else:
            lists[name] = predictions.served(_options(predictions, scoring, count, modes.get(name, x)))
    return {**lists, **(predictions.baselines(count) if baselines else {})}


def summarise(
    predictions: Predictions,
    protocol: str,
    *,
    count: int = DEFAULT_COUNT,
    scoring: Scoring | None = None,
    x: float | None = None,
    known: Mask | None = None,
    every_metric: bool = True,
    others: Mapping[str, Listed] | None = None,
) -> Results:
    """Measures the lists at x = 1, in each mode, at any other `x`, and `others`. Sampled ones get no baselines."""
    scoring = scoring or predictions.bundle.manifest.ranking.scoring
    metrics, cases = predictions.metrics, predictions.cases
    xs = dial_positions(predictions, scoring, count) | ({} if x is None else {f"x={x:g}": x})
    lists = named_lists(predictions, scoring, count, xs, baselines=not predictions.sampled) | {**(others or {})}
    figures = {
        name: metrics.everything(own, known) if every_metric else metrics.accuracy(own) for name, own in lists.items()
    }
    for name, own in xs.items():
        ratio = sacrifice_ratio(figures[RELEVANCE_ONLY], figures[name])
        figures[name] = figures[name].model_copy(update={"x": own, "sacrifice_ratio": ratio})
    results = Results(
        protocol=protocol,
        count=count,
        pool=predictions.pool_size,
        scoring=scoring,
        exclude_seen=predictions.exclude_seen,
        cases=len(cases),
        targets=len(cases.targets.values),
        unknown_targets=int(np.count_nonzero(cases.targets.values == UNKNOWN)),
        new_item_targets=int(np.count_nonzero(metrics.new_targets)),
        results=figures,
    )
    if not predictions.sampled:
        lead = metrics.hits(lists[RELEVANCE_ONLY]).astype(float) - metrics.hits(lists["popularity"])
        estimate = Estimate(mean=float(lead.mean()), error=standard_error(lead, metrics.target_groups))
        results = results.model_copy(update={"lead_over_popularity": estimate})
    return results.model_copy(update={"ratings": predictions.rating_errors}) if predictions.rating_errors else results


def sweep(predictions: Predictions, count: int) -> Sweep:
    """Measures what every step of the dial gains and costs, for each scoring."""
    points: Sweep = {}
    for scoring in SCORINGS:
        metrics, xs = predictions.metrics, sorted({*SWEEP, *dial_positions(predictions, scoring, count).values()})[::-1]
        for x, lists in zip(xs, predictions.lists(scoring, count, xs), strict=True):
            point = SweepPoint(x=x, min_max_novelty=metrics.min_max_novelty(lists), **dict(metrics.headline(lists)))
            points.setdefault(scoring, []).append(point)
    return points
