"""A trial's figures, as plain data: for the manifest, for `--json` and for the report."""

from typing import Any

import numpy as np

from backlist.arrays import Mask
from backlist.batches import UNKNOWN
from backlist.limits import DEFAULT_COUNT
from backlist.manifest import MODES, SCORINGS, Mode, Scoring
from backlist_ranker.options import default_pool, mode_setting
from backlist_trainer.evaluation.metrics import Listed, sacrifice_ratio
from backlist_trainer.evaluation.statistics import standard_error
from backlist_trainer.evaluation.trial import Trial

RELEVANCE_ONLY = "x=1"
FULL_RANKING = "full ranking"
SWEEP = np.round(np.linspace(1, -1, 21), 1).tolist()

Figures = dict[str, Any]


def _mode_setting(trial: Trial, mode: Mode, scoring: Scoring, count: int) -> tuple[float, int]:
    """A mode's x and pool, as a server would choose them. Sampled negatives get the x of the model's defaults."""
    manifest = trial.bundle.manifest
    if trial.sampled:
        usual = (manifest.ranking.exclude_seen, count, default_pool(manifest, count))
        return mode_setting(manifest, mode, scoring, *usual)[0], trial.pool
    return mode_setting(manifest, mode, scoring, trial.exclude_seen, count, trial.pool)


def dial_positions(trial: Trial, scoring: Scoring, count: int) -> dict[str, float]:
    return {RELEVANCE_ONLY: 1.0, **{mode: _mode_setting(trial, mode, scoring, count)[0] for mode in MODES}}


def named_lists(
    trial: Trial, scoring: Scoring, count: int, xs: dict[str, float], *, baselines: bool
) -> dict[str, Listed]:
    for_modes = trial.narrowed(_mode_setting(trial, "balanced", scoring, count)[1])
    lists: dict[str, Listed] = {}
    for name, x in xs.items():
        own = for_modes if name in MODES else trial
        lists[name] = own.lists(own.terms(scoring), count, x)
    return {**lists, **(trial.baselines(count) if baselines else {})}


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
        "pool": trial.pool,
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
    if trial.rating_errors:
        figures["ratings"] = trial.rating_errors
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
