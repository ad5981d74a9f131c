"""Finds each mode's x: the most novel that, allowing for chance, stays within the mode's budget."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.manifest import Calibration, ModeXs
from backlist.bundle.metrics import OperatingPoint
from backlist.core.arrays import Array, Ints, kernel
from backlist.core.choices import EXCLUDE_SEEN, MODES, SCORINGS, ExcludeSeen, Mode, Scoring
from backlist.core.queries import Source
from backlist.host.system import cores
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.evaluation.metrics import MISSED
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.evaluation.statistics import Z_95, clustered_errors
from backlist_trainer.fitting.settings import Budget

XS = np.round(np.linspace(1, -1, 201), 2)

_COUNTS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 150)
_REPORTED_COUNTS = (5, 10, 20)
# Requests that depart from the model's defaults are calibrated for these pools, on fewer cases and fewer xs.
_OTHER_POOLS, _OTHER_CASES, _OTHER_TARGETS, _OTHER_XS = (75, 200), 10_000, 20_000, XS[::5]
# At one x, a model that has caught up loses more hits than validation says: 11 to 18% more, on a split
# within Diginetica's training data.
_CATCH_UP_RESERVE = 0.15


def reachable(bundle: Bundle, cases: Cases, exclude_seen: ExcludeSeen) -> Cases:
    """Leaves out a user's return to an item that the list must hide, which is no miss of the model's."""
    if exclude_seen == "all" and bundle.audience == "users":
        return cases.with_targets(~cases.targets.found_in(bundle.histories.seen(cases.subjects)[0]))
    return cases


def calibrate(usual: Predictions, cases: Cases, budgets: dict[Mode, Budget], catches_up: bool) -> ModeXs:
    """Finds each mode's x for the model's defaults, which `usual` has, and for what else a request may ask."""
    spent = 1 - _CATCH_UP_RESERVE * catches_up

    def by_count(predictions: Predictions, xs: Array, scoring: Scoring) -> dict[int, dict[Mode, float]]:
        found, ranks = predictions.ranks(predictions.terms(scoring), xs)
        groups, chosen = predictions.metrics.target_groups, {}
        for count in (count for count in _COUNTS if count < predictions.pool_size):
            hit_rate, losses = loss_bounds(ranks < count, groups[found], np.bincount(groups))
            chosen[count] = {
                mode: furthest_x(losses, spent * budgets[mode].allowed_loss(hit_rate), xs) for mode in MODES
            }
        return chosen

    mode_xs: ModeXs = {scoring: {exclude_seen: {} for exclude_seen in EXCLUDE_SEEN} for scoring in SCORINGS}
    with ThreadPoolExecutor(cores()) as threads:
        for predictions, xs in _all_predictions(usual, cases):
            for scoring, chosen in zip(
                SCORINGS, threads.map(partial(by_count, predictions, xs), SCORINGS), strict=True
            ):
                for count, own in chosen.items():
                    mode_xs[scoring][predictions.exclude_seen].setdefault(count, {})[predictions.pool_size] = own
    return mode_xs


def _all_predictions(usual: Predictions, cases: Cases) -> Iterator[tuple[Predictions, Array]]:
    """One for each pool and `exclude_seen`, with the xs to try."""
    yield usual, XS
    bundle, pools = usual.bundle, sorted({usual.pool_size, *_OTHER_POOLS})
    sample = cases.sample(_OTHER_CASES, _OTHER_TARGETS).without_dislikes(bundle.manifest.dislikes_below)
    sample.ratings = None  # Their errors are of no use here.
    with_repeats = Predictions.run(bundle, sample, pools[-1] + 1, "none")
    without_repeats = Predictions.run(bundle, reachable(bundle, sample, "all"), pools[-1], "all")
    for widest in (with_repeats, with_repeats.hiding_last(), without_repeats):
        for pool in pools:
            if (widest.exclude_seen, pool) != (usual.exclude_seen, usual.pool_size):
                yield widest.narrowed(pool), _OTHER_XS


def operating_points(usual: Predictions, mode_xs: ModeXs) -> Calibration:
    """Measures what each mode gave on validation data, at the model's defaults."""
    points: Calibration = {}
    for scoring in SCORINGS:
        terms, by_count = usual.terms(scoring), mode_xs[scoring][usual.exclude_seen]
        points[scoring] = {
            count: {
                mode: OperatingPoint(x=x, **dict(usual.metrics.headline(usual.lists(terms, count, x))))
                for mode, x in by_count[count][usual.pool_size].items()
            }
            for count in _REPORTED_COUNTS
        }
    return points


def loss_bounds(hits: Array, groups: Ints, group_sizes: Ints) -> tuple[float, Array]:
    """Returns the hit rate at the first x, and an upper bound on what each x loses of it. `groups` is sorted."""
    total = group_sizes.sum()
    sums, squares, weighted = _lost_by_group(hits, groups, group_sizes)
    errors = clustered_errors(sums, squares, weighted, group_sizes)
    # Seeing no change in a few cases proves little, so the error is at least that of one case.
    return hits[:, 0].sum() / total, sums / total + Z_95 * np.hypot(errors, 1 / total)


@kernel
def _lost_by_group(hits: Array, groups: Ints, group_sizes: Ints) -> tuple[Array, Array, Array]:
    """Counts the hits that each group loses at each x, and returns the three sums that `clustered_errors` takes."""
    sums, squares, weighted = np.zeros(hits.shape[1]), np.zeros(hits.shape[1]), np.zeros(hits.shape[1])
    lost = np.zeros(hits.shape[1], np.int32)
    for target in range(len(hits)):
        for step in range(len(lost)):
            lost[step] += np.int32(hits[target, 0]) - np.int32(hits[target, step])
        if target + 1 == len(hits) or groups[target + 1] != groups[target]:
            size = group_sizes[groups[target]]
            for step in range(len(lost)):
                sums[step] += lost[step]
                squares[step] += lost[step] * lost[step]
                weighted[step] += lost[step] * size
                lost[step] = 0
    return sums, squares, weighted


def furthest_x(losses: Array, budget: float, xs: Array = XS) -> float:
    """Returns the last x within the budget. A dip beyond a breach is luck, so the search ends at twice the budget."""
    breaches = np.flatnonzero(losses > 2 * budget)
    within = np.flatnonzero(losses[: breaches[0] if len(breaches) else None] <= budget)
    return float(xs[within[-1]]) if len(within) else 1.0


def fit_temperature(predictions: Predictions) -> float:
    """Finds the temperature under which the pools' softmax gives their targets the highest likelihood."""
    usable = (predictions.target_places != MISSED) & (
        predictions.sources[predictions.metrics.target_cases] != Source.FALLBACK
    )
    cases, places = predictions.metrics.target_cases[usable][:20_000], predictions.target_places[usable][:20_000]
    filled = np.arange(predictions.pools.logits.shape[1]) < predictions.pools.sizes[cases, np.newaxis]
    gaps = np.where(filled, predictions.pools.logits[cases] - predictions.pools.logits[cases, :1], 0)
    if not len(cases) or not (spread := -gaps.min(1).mean()):
        return 1.0
    # From a pool that spans a factor of e^0.5 to one that spans e^10.
    temperatures = spread / np.geomspace(0.5, 10, 40)
    chosen = gaps[np.arange(len(cases)), places].mean()
    likelihoods = [chosen / one - np.log((np.exp(gaps / one) * filled).sum(1)).mean() for one in temperatures]
    return float(temperatures[np.argmax(likelihoods)])
