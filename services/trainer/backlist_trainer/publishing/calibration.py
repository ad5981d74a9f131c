"""Finds each mode's x: the most novel that, allowing for chance, stays within the mode's budget."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, product

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.manifest import Budget, Calibration, ModeXs
from backlist.bundle.metrics import RELEVANCE_ONLY, KindFigures, OperatingPoint
from backlist.core.arrays import Array, Ints, Mask
from backlist.core.choices import EXCLUDE_SEEN, KINDS, MODES, SCORINGS, ExcludeSeen, Kind, Mode, Scoring
from backlist.core.kernels import kernel
from backlist.host.system import cores
from backlist.limits import DEFAULT_COUNT
from backlist_ranker.selection.options import resolve_options
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.evaluation.statistics import Z_95, clustered_errors

XS = np.round(np.linspace(1, -1, 201), 2)

_COUNTS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 150)
_REPORTED_COUNTS = (5, 10, 20)
# Requests that depart from the model's defaults are calibrated for these pools, on fewer cases and fewer xs.
_OTHER_POOLS, _OTHER_CASES, _OTHER_TARGETS, _OTHER_XS = (75, 200), 10_000, 20_000, XS[::5]
# The loss at one x drifts from week to week. How far is measured between this many consecutive parts of the cases.
_PERIODS = 10
# So few parts give a rough error, which Student's t and Bessel's correction widen by this factor.
_FEW_PERIODS = 2.262 / Z_95 * (_PERIODS / (_PERIODS - 1)) ** 0.5


def reachable(bundle: Bundle, cases: Cases, exclude_seen: ExcludeSeen) -> Cases:
    """Leaves out a user's return to an item that the list must hide, which is no miss of the model's."""
    if exclude_seen == "all" and bundle.users:
        return cases.with_targets(~cases.targets.found_in(bundle.histories.seen(cases.subjects)[0]))
    return cases


def calibrate(usual: Predictions, cases: Cases, budgets: dict[Mode, Budget]) -> ModeXs:
    """Finds each mode's x for the model's defaults, which `usual` has, and for what else a request may ask."""
    mode_xs: ModeXs = {scoring: {exclude_seen: {} for exclude_seen in EXCLUDE_SEEN} for scoring in SCORINGS}

    def fill(widest: Predictions, pools: list[int], xs: Array, scoring: Scoring) -> None:
        by_count = mode_xs[scoring][widest.exclude_seen]
        # A search gives the same lists whatever its pool, so one calibration serves every pool.
        searched = _xs_by_count(widest, scoring, xs, budgets) if widest.searches(scoring) else None
        for pool in pools:
            for count, own in (searched or _xs_by_count(widest.narrowed(pool), scoring, xs, budgets)).items():
                if count < pool:
                    # What the model's defaults gave comes first, and rests on more cases.
                    by_pool = by_count.setdefault(count, {})
                    by_pool.setdefault(pool, by_pool.get(usual.pool_size, own) if searched else own)

    with ThreadPoolExecutor(cores()) as threads:
        for predictions in _all_predictions(usual, cases):
            list(threads.map(partial(fill, *predictions), SCORINGS))
    return mode_xs


def calibrate_kind(usual: Predictions, cases: Cases, budgets: dict[Mode, Budget]) -> ModeXs:
    """Finds each mode's x for one kind of subject, at the default pool. `usual` has its default `exclude_seen`.

    The repeat term changes a list much, so with it the other side of `exclude_seen=all` is calibrated too.
    """
    bundle, tried = usual.bundle, [usual]
    if bundle.repeat_term:
        other: ExcludeSeen = "none" if usual.exclude_seen == "all" else "all"
        sample = reachable(bundle, cases.sample(_OTHER_CASES, _OTHER_TARGETS), other)
        tried += [Predictions.run(bundle, sample, usual.pool_size, other, usual.ranker)] if len(sample) else []

    def by_count(predictions: Predictions, scoring: Scoring) -> dict[int, dict[int, dict[Mode, float]]]:
        xs = _xs_by_count(predictions, scoring, _OTHER_XS, budgets)
        return {count: {usual.pool_size: own} for count, own in xs.items()}

    return {scoring: {own.exclude_seen: by_count(own, scoring) for own in tried} for scoring in SCORINGS}


def kind_figures(predictions: Predictions, kind: Kind) -> KindFigures:
    """Measures what one kind of subject gets from a calibrated bundle."""
    manifest, cases = predictions.bundle.manifest, predictions.cases
    modes = {mode: resolve_options(manifest, mode=mode) for mode in MODES}
    xs = {mode: own.kind_xs[KINDS.index(kind)] if own.kind_xs else own.x for mode, own in modes.items()}
    results = {}
    for name, x in [(RELEVANCE_ONLY, 1.0), *xs.items()]:
        lists = next(predictions.lists(manifest.ranking.scoring, DEFAULT_COUNT, [x]))
        results[name] = OperatingPoint(x=x, **dict(predictions.metrics.headline(lists)))
    return KindFigures(cases=len(cases), targets=len(cases.targets.values), results=results)


def _xs_by_count(
    predictions: Predictions, scoring: Scoring, xs: Array, budgets: dict[Mode, Budget]
) -> dict[int, dict[Mode, float]]:
    """Follows the dial down until lists of every length have lost more than any mode allows."""
    groups, stretches = predictions.metrics.target_groups, predictions.ranks(scoring, xs)
    first = next(stretches)
    best = {count: first[:, 0] < count for count in _COUNTS if count < predictions.pool_size}
    allowed = {count: {mode: budgets[mode].allowed_loss(hits.mean()) for mode in MODES} for count, hits in best.items()}
    losses: dict[int, list[float]] = {count: [] for count in best}
    for ranks in chain([first], stretches):
        for count, own in losses.items():
            own += loss_bounds(best[count], ranks < count, groups).tolist()
        if all(own[-1] > max(allowed[count].values()) for count, own in losses.items()):
            break
    return {
        count: {mode: furthest_x(np.array(own), allowed[count][mode], xs) for mode in MODES}
        for count, own in losses.items()
    }


def _all_predictions(usual: Predictions, cases: Cases) -> Iterator[tuple[Predictions, list[int], Array]]:
    """Yields the model's defaults and then each `exclude_seen`, with the pools and the xs to try."""
    yield usual, [usual.pool_size], XS
    bundle, pools = usual.bundle, sorted({usual.pool_size, *_OTHER_POOLS})
    sample = cases.sample(_OTHER_CASES, _OTHER_TARGETS).without_dislikes(bundle.manifest.dislikes_below)
    sample.ratings = None  # Their errors are of no use here.
    with_repeats = Predictions.run(bundle, sample, pools[-1] + 1, "none", usual.ranker)
    yield with_repeats.narrowed(pools[-1]), pools, _OTHER_XS
    yield with_repeats.hiding_last(), pools, _OTHER_XS
    del with_repeats
    yield Predictions.run(bundle, reachable(bundle, sample, "all"), pools[-1], "all", usual.ranker), pools, _OTHER_XS


def operating_points(usual: Predictions, mode_xs: ModeXs) -> Calibration:
    """Measures what each mode gave on validation data, at the model's defaults."""
    points: Calibration = {scoring: {} for scoring in SCORINGS}
    for scoring, count in product(SCORINGS, _REPORTED_COUNTS):
        chosen = mode_xs[scoring][usual.exclude_seen][count][usual.pool_size]
        xs = sorted(set(chosen.values()), reverse=True)
        headlines = dict(zip(xs, map(usual.metrics.headline, usual.lists(scoring, count, xs)), strict=True))
        points[scoring][count] = {mode: OperatingPoint(x=x, **dict(headlines[x])) for mode, x in chosen.items()}
    return points


def loss_bounds(best: Mask, hits: Mask, groups: Ints) -> Array:
    """Returns an upper bound on the hit rate that each x loses of the `best` hits.

    `hits` is [targets, xs], and `groups` is sorted. The bound allows for chance or for drift, whichever is larger.
    """
    errors = []
    for own, factor in ((groups, 1.0), (groups * _PERIODS // (groups[-1] + 1), _FEW_PERIODS)):
        sums, squares, weighted = _lost_by_group(best, hits, own, sizes := np.bincount(own))
        errors.append(factor * clustered_errors(sums, squares, weighted, sizes))
    # Seeing no change in a few cases proves little, so the error is at least that of one case.
    bounds: Array = sums / len(groups) + Z_95 * np.hypot(np.maximum(*errors), 1 / len(groups))
    return bounds


@kernel
def _lost_by_group(best: Mask, hits: Mask, groups: Ints, group_sizes: Ints) -> tuple[Array, Array, Array]:
    """Counts the hits that each group loses at each x, and returns the three sums that `clustered_errors` takes."""
    sums, squares, weighted = np.zeros(hits.shape[1]), np.zeros(hits.shape[1]), np.zeros(hits.shape[1])
    lost = np.zeros(hits.shape[1], np.int32)
    for target in range(len(hits)):
        for step in range(len(lost)):
            lost[step] += np.int32(best[target]) - np.int32(hits[target, step])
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
