"""A trial's figures, as plain data: for the manifest, for `--json` and for the report."""

from typing import Any

import numpy as np

from backlist.arrays import Mask
from backlist.batches import UNKNOWN
from backlist.limits import DEFAULT_COUNT
from backlist.manifest import MODES, SCORINGS, Scoring
from backlist_ranker.options import calibrated_x
from backlist_trainer.evaluation.metrics import Listed, rating_errors, sacrifice_ratio
from backlist_trainer.evaluation.statistics import standard_error
from backlist_trainer.evaluation.trial import Trial

RELEVANCE_ONLY = "x=1"
FULL_RANKING = "full ranking"
SWEEP = np.round(np.linspace(1, -1, 21), 1).tolist()

Figures = dict[str, Any]


def dial_positions(trial: Trial, scoring: Scoring, count: int) -> dict[str, float]:
    return {RELEVANCE_ONLY: 1.0, **{mode: calibrated_x(trial.bundle.manifest, scoring, mode, count) for mode in MODES}}


def named_lists(
    trial: Trial, scoring: Scoring, count: int, xs: dict[str, float], *, baselines: bool
) -> dict[str, Listed]:
    terms = trial.terms(scoring)
    return {
        **{name: trial.lists(terms, count, x) for name, x in xs.items()},
        **(trial.baselines(count) if baselines else {}),
    }


def summarise(
    trial: Trial,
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
    scoring = scoring or trial.bundle.manifest.ranking.scoring
    judge, cases = trial.judge, trial.cases
    xs = dial_positions(trial, scoring, count) | ({} if x is None else {f"x={x:g}": x})
    lists = named_lists(trial, scoring, count, xs, baselines=baselines)
    results: Figures = {
        name: judge.everything(own, known) if every_metric else judge.accuracy(own) for name, own in lists.items()
    }
    for name, own in xs.items():
        results[name] |= {"x": own, "sacrifice_ratio": sacrifice_ratio(results[RELEVANCE_ONLY], results[name])}
    figures = {
        "protocol": protocol,
        "count": count,
        "pool": trial.pools.items.shape[1],
        "scoring": scoring,
        "exclude_seen": trial.exclude_seen,
        "cases": len(cases),
        "targets": len(cases.targets.values),
        "unknown_targets": int(np.count_nonzero(cases.targets.values == UNKNOWN)),
        "results": results,
    }
    if baselines:
        lead = judge.hits(lists[RELEVANCE_ONLY]).astype(float) - judge.hits(lists["popularity"])
        figures["lead_over_popularity"] = {
            "mean": float(lead.mean()),
            "error": standard_error(lead, judge.target_groups),
        }
    if len(trial.predicted_ratings) and cases.ratings is not None:
        figures["ratings"] = rating_errors(trial.predicted_ratings, cases.ratings)
    return figures


def sweep(trial: Trial, count: int) -> dict[str, list[dict[str, float]]]:
    """For each scoring, what every step of the dial gains and costs."""
    points: dict[str, list[dict[str, float]]] = {}
    for scoring in SCORINGS:
        terms = trial.terms(scoring)
        for x in sorted({*SWEEP, *dial_positions(trial, scoring, count).values()}, reverse=True):
            lists = trial.lists(terms, count, x)
            point = {"x": x, **trial.judge.headline(lists), "min_max_novelty": trial.judge.min_max_novelty(lists)}
            points.setdefault(scoring, []).append(point)
    return points
