"""A predictions's figures, as plain data: for the manifest, for `--json` and for the report."""

from typing import Any

import numpy as np

from backlist.core.arrays import Mask
from backlist.core.queries import UNKNOWN
from backlist.limits import DEFAULT_COUNT
from backlist.bundle.manifest import MODES, SCORINGS, Mode, Scoring
from backlist_ranker.api.options import default_pool, mode_setting
from backlist_trainer.evaluation.metrics import Listed, sacrifice_ratio
from backlist_trainer.evaluation.statistics import standard_error
from backlist_trainer.evaluation.predictions import Predictions

RELEVANCE_ONLY = "x=1"
FULL_RANKING = "full ranking"
SWEEP = np.round(np.linspace(1, -1, 21), 1).tolist()

Figures = dict[str, Any]


def _mode_setting(predictions: Predictions, mode: Mode, scoring: Scoring, count: int) -> tuple[float, int]:
    """A mode's x and pool, as a server would choose them. Sampled negatives get the x of the model's defaults."""
    manifest = predictions.bundle.manifest
    if predictions.sampled:
        usual = (manifest.ranking.exclude_seen, count, default_pool(manifest, count))
        return mode_setting(manifest, mode, scoring, *usual)[0], predictions.pool
    return mode_setting(manifest, mode, scoring, predictions.exclude_seen, count, predictions.pool)


def dial_positions(predictions: Predictions, scoring: Scoring, count: int) -> dict[str, float]:
    return {RELEVANCE_ONLY: 1.0, **{mode: _mode_setting(predictions, mode, scoring, count)[0] for mode in MODES}}


def named_lists(
    predictions: Predictions, scoring: Scoring, count: int, xs: dict[str, float], *, baselines: bool
) -> dict[str, Listed]:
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
    baselines: bool = True,
) -> Figures:
    """The model at x = 1, in each mode and at any other `x`, beside the baselines."""
    scoring = scoring or predictions.bundle.manifest.ranking.scoring
    metrics, cases = predictions.metrics, predictions.cases
    xs = dial_positions(predictions, scoring, count) | ({} if x is None else {f"x={x:g}": x})
    lists = named_lists(predictions, scoring, count, xs, baselines=baselines)
    results: Figures = {
        name: metrics.everything(own, known) if every_metric else metrics.accuracy(own) for name, own in lists.items()
    }
    for name, own in xs.items():
        results[name] |= {"x": own, "sacrifice_ratio": sacrifice_ratio(results[RELEVANCE_ONLY], results[name])}
    figures = {
        "protocol": protocol,
        "count": count,
        "pool": predictions.pool,
        "scoring": scoring,
        "exclude_seen": predictions.exclude_seen,
        "cases": len(cases),
        "targets": len(cases.targets.values),
        "unknown_targets": int(np.count_nonzero(cases.targets.values == UNKNOWN)),
        "results": results,
    }
    if baselines:
        lead = metrics.hits(lists[RELEVANCE_ONLY]).astype(float) - metrics.hits(lists["popularity"])
        figures["lead_over_popularity"] = {
            "mean": float(lead.mean()),
            "error": standard_error(lead, metrics.target_groups),
        }
    if predictions.rating_errors:
        figures["ratings"] = predictions.rating_errors
    return figures


def sweep(predictions: Predictions, count: int) -> dict[str, list[dict[str, float]]]:
    """For each scoring, what every step of the dial gains and costs."""
    points: dict[str, list[dict[str, float]]] = {}
    for scoring in SCORINGS:
        terms = predictions.terms(scoring)
        for x in sorted({*SWEEP, *dial_positions(predictions, scoring, count).values()}, reverse=True):
            lists = predictions.lists(terms, count, x)
            point = {"x": x, **predictions.metrics.headline(lists), "min_max_novelty": predictions.metrics.min_max_novelty(lists)}
            points.setdefault(scoring, []).append(point)
    return points
