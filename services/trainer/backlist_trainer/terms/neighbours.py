"""A sparse, non-negative ridge regression of each item on its closest items: EASE, approximated in linear time."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from backlist.bundle.terms import NeighbourTerm
from backlist.core.arrays import Array, Floats, Ints, Ragged, group_order, kernel, offsets_of
from backlist.core.topk import push
from backlist.host.system import cores

# How many entries of each row of the Gram matrix are kept, and how many items may predict an item.
_GRAM_ENTRIES, _PREDICTORS = 600, 200
_RIDGE, _RIDGE_SHARE, _SWEEPS = 10.0, 0.3, 6
# Counting pairs is quadratic in a history's length, so only its latest items count.
_LONGEST_HISTORY = 500
_ITEMS_PER_PASS = 2048


def fit_neighbours(histories: Ragged, items: int) -> NeighbourTerm:
    """Returns the items that each item predicts, with no weight yet. `histories` hold no repeats."""
    ages = histories.offsets[1:][histories.row_of_value] - np.arange(len(histories.values))
    histories = histories.where(ages <= _LONGEST_HISTORY)
    users = Ragged.grouped(histories.values, histories.row_of_value, items)
    weights = (np.maximum(histories.lengths, 1) ** -0.5).astype(np.float32)
    scales = (np.maximum(users.lengths, 1) ** -0.5).astype(np.float32)
    diagonal = np.bincount(histories.values, weights[histories.row_of_value], items).astype(np.float32)
    pairs = (histories.values.astype(np.int32), histories.offsets, users.values, users.offsets, weights, scales)
    passes = [(start, min(start + _ITEMS_PER_PASS, items)) for start in range(0, items, _ITEMS_PER_PASS)]
    with ThreadPoolExecutor(cores()) as threads:
        gram = _joined(list(threads.map(lambda rows: _gram_rows(*pairs, *rows), passes)))
        predictors, offsets, strengths = _joined(
            list(threads.map(partial(_solve, *gram, diagonal, scales), *zip(*passes, strict=True)))
        )
    del gram
    order = group_order(predictors, items)
    predicted = Ragged(predictors, offsets).row_of_value[order].astype(np.int32)
    table = Ragged(predicted, offsets_of(np.bincount(predictors, minlength=items)))
    return NeighbourTerm(weight=0, offset=1, decay=1, items=table, strengths=strengths[order])


def _joined(parts: list[tuple[Array, Ints, Floats]]) -> tuple[Array, Ints, Floats]:
    columns, lengths, values = map(np.concatenate, zip(*parts, strict=True))
    return columns, offsets_of(lengths), values


@kernel
def _gram_rows(
    histories: Array,
    history_offsets: Ints,
    users: Ints,
    user_offsets: Ints,
    weights: Floats,
    scales: Floats,
    start: int,
    stop: int,
) -> tuple[Array, Ints, Floats]:
    """Builds these rows of X' D^-0.5 X without its diagonal, each cut to its strongest entries by `scales`."""
    columns = np.empty((stop - start) * _GRAM_ENTRIES, np.int32)
    values, lengths, end = np.empty(len(columns), np.float32), np.zeros(stop - start, np.int64), 0
    totals, touched = np.zeros(len(scales), np.float32), np.empty(len(scales) + 1, np.int32)
    keys = np.empty(len(scales), np.float32)
    for item in range(start, stop):
        count = 0
        for user in users[user_offsets[item] : user_offsets[item + 1]]:
            for position in range(history_offsets[user], history_offsets[user + 1]):
                other = histories[position]
                touched[count] = other
                count += totals[other] == 0
                totals[other] += weights[user]
        totals[item] = 0
        for place in range(count):
            keys[place] = totals[touched[place]] * scales[touched[place]]
        cut = (
            np.partition(keys[:count], count - _GRAM_ENTRIES - 1)[count - _GRAM_ENTRIES - 1]
            if count > _GRAM_ENTRIES
            else 0
        )
        first = end
        for place in range(count):
            if keys[place] > cut:
                columns[end], values[end] = touched[place], totals[touched[place]]
                end += 1
            totals[touched[place]] = 0
        lengths[item - start] = end - first
    return columns[:end].copy(), lengths, values[:end].copy()


@kernel
def _solve(
    columns: Array, offsets: Ints, values: Floats, diagonal: Floats, scales: Floats, start: int, stop: int
) -> tuple[Array, Ints, Floats]:
    """Regresses each of these items on its predictors by coordinate descent, and keeps the positive weights."""
    found = np.empty((stop - start) * _PREDICTORS, np.int32)
    strengths, lengths, end = np.empty(len(found), np.float32), np.zeros(stop - start, np.int64), 0
    entries, keys = np.empty(_PREDICTORS, np.int64), np.empty(_PREDICTORS, np.float32)
    # Any item that is no predictor has the spare last place, which saves a branch.
    place_of = np.full(len(scales), _PREDICTORS, np.int16)
    block, residuals = np.empty((_PREDICTORS, _PREDICTORS + 1), np.float32), np.zeros(_PREDICTORS, np.float32)
    for item in range(start, stop):
        size = 0
        for entry in range(offsets[item], offsets[item + 1]):
            key = values[entry] * scales[columns[entry]]
            if size < _PREDICTORS or key > keys[0]:
                size = push(entries, keys, size, entry, key)
        chosen = entries[:size][np.argsort(-keys[:size])]
        predictors, solution, has_row = columns[chosen], np.zeros(size, np.float32), np.zeros(size, np.bool_)
        for place in range(size):
            place_of[predictors[place]], residuals[place] = place, values[chosen[place]]
        for _ in range(_SWEEPS):
            for place, other in enumerate(predictors):
                wanted = max(residuals[place], 0) / ((1 + _RIDGE_SHARE) * diagonal[other] + _RIDGE)
                step = np.float32(wanted) - solution[place]
                if step == 0:
                    continue
                if not has_row[place]:
                    block[place, :], has_row[place] = 0, True
                    for entry in range(offsets[other], offsets[other + 1]):
                        block[place, place_of[columns[entry]]] = values[entry]
                solution[place] += step
                for at in range(size):
                    residuals[at] -= step * block[place, at]
        for place, other in enumerate(predictors):
            place_of[other] = _PREDICTORS
            if solution[place] > 1e-6:
                found[end], strengths[end] = other, solution[place]
                end, lengths[item - start] = end + 1, lengths[item - start] + 1
    return found[:end].copy(), lengths, strengths[:end].copy()
