"""Sums a model's predictions up: at x = 1, in each mode and along the whole dial, beside the baselines."""

import numpy as np

from backlist.bundle.metrics import RELEVANCE_ONLY, Estimate, Results, SweepPoint
from backlist.core.arrays import Mask
from backlist.core.choices import MODES, SCORINGS, Mode, Scoring
from backlist.core.ids import UNKNOWN
from backlist.limits import DEFAULT_COUNT
from backlist_ranker.selection.options import default_pool, mode_setting
from backlist_trainer.evaluation.metrics import Listed, sacrifice_ratio
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.evaluation.statistics import standard_error

FULL_RANKING = "full ranking"
SWEEP = np.round(np.linspace(1, -1, 21), 1).tolist()

Sweep = dict[Scoring, list[SweepPoint]]


def _mode_setting(predictions: Predictions, mode: Mode, scoring: Scoring, count: int) -> tuple[float, int]:
    """Chooses a mode's x and pool as a server would. Sampled negatives get the x of the model's defaults."""
    manifest = predictions.bundle.manifest
    if predictions.sampled:
        usual = (manifest.ranking.exclude_seen, count, default_pool(manifest, count))
        return mode_setting(manifest, mode, scoring, *usual)[0], predictions.pool_size
    return mode_setting(manifest, mode, scoring, predictions.exclude_seen, count, predictions.pool_size)


def dial_positions(predictions: Predictions, scoring: Scoring, count: int) -> dict[str, float]:
    """Returns the x of relevance alone and of each mode, by name."""
    return {RELEVANCE_ONLY: 1.0, **{mode: _mode_setting(predictions, mode, scoring, count)[0] for mode in MODES}}


def named_lists(
    predictions: Predictions, scoring: Scoring, count: int, xs: dict[str, float], *, baselines: bool
) -> dict[str, Listed]:
    """Returns the lists at each named x, and perhaps the baselines' lists."""
    for_modes = predictions.narrowed(_mode_setting(predictions, "balanced", scoring, count)[1])
    lists: dict[str, Listed] = {}
    for name, x in xs.items():
        own = for_modes if name in MODES else predictions
        lists[name] = own.lists(own.terms(scoring), count, x)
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
) -> Results:
    """Measures the lists at x = 1, in each mode and at any other `x`. Sampled negatives have no baselines."""
    scoring = scoring or predictions.bundle.manifest.ranking.scoring
    metrics, cases = predictions.metrics, predictions.cases
    xs = dial_positions(predictions, scoring, count) | ({} if x is None else {f"x={x:g}": x})
    lists = named_lists(predictions, scoring, count, xs, baselines=not predictions.sampled)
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
        terms, metrics = predictions.terms(scoring), predictions.metrics
        for x in sorted({*SWEEP, *dial_positions(predictions, scoring, count).values()}, reverse=True):
            lists = predictions.lists(terms, count, x)
            point = SweepPoint(x=x, min_max_novelty=metrics.min_max_novelty(lists), **dict(metrics.headline(lists)))
            points.setdefault(scoring, []).append(point)
    return points
