"""A sparse, non-negative ridge regression of each item on its closest items: EASE, approximated in linear time.

Each worker takes a range of the items. Its CPUs count pairs and gather each regression's block of the Gram matrix,
and its device solves the regressions, many at a time.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from backlist.bundle.terms import NeighbourTerm
from backlist.core.arrays import Array, Floats, Ints, Ragged, group_order, kernel, offsets_of
from backlist_trainer.fitting.devices import prefetch
from backlist_trainer.fitting.worker import Worker

# How many items may predict an item. A large catalogue gets fewer, which bounds the table that servers hold.
_MOST_PREDICTORS, _FEWEST_PREDICTORS, _TABLE_ENTRIES = 128, 24, 32_000_000
# How many entries of a row of the Gram matrix are kept, for each predictor.
_GRAM_WIDTH = 5
_RIDGE, _RIDGE_SHARE, _SWEEPS = 16.0, 0.3, 5
# A history counts by its length to this power, and an item is close by its Gram entry times its reach to this power.
_DISCOUNT = -0.35
# Counting pairs is quadratic in a history's length, so only its latest items count.
_LONGEST_HISTORY = 500
_ROWS_PER_PASS, _NUMBERS_PER_BATCH = 2048, 2**23


class _Rows(NamedTuple):
    """Holds consecutive rows of a sparse matrix."""

    columns: Array  # [entries], int32
    values: Floats  # [entries]
    lengths: Ints  # [rows]

    @classmethod
    def joined(cls, parts: list["_Rows"], worker: Worker) -> "_Rows":
        """Joins this worker's parts, and then all workers' rows by rank."""
        nothing = cls(np.empty(0, np.int32), np.empty(0, np.float32), np.empty(0, np.int64))
        return cls(*(_of_all_workers(np.concatenate(own), worker) for own in zip(nothing, *parts, strict=True)))


def fit_neighbours(histories: Ragged, items: int, worker: Worker) -> NeighbourTerm:
    """Returns the items that each item predicts, with no weight yet. `histories` are this worker's, without repeats."""
    histories = histories.latest(_LONGEST_HISTORY)
    histories = Ragged(
        _of_all_workers(histories.values.astype(np.int32), worker),
        offsets_of(_of_all_workers(histories.lengths, worker)),
    )
    predictors = int(np.clip(_TABLE_ENTRIES // items, _FEWEST_PREDICTORS, _MOST_PREDICTORS))
    own_items = range(items * worker.rank // worker.size, items * (worker.rank + 1) // worker.size)
    weights = (np.maximum(histories.lengths, 1) ** _DISCOUNT).astype(np.float32)
    diagonal = np.bincount(histories.values, weights[histories.row_of_value], items)
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        gram = _Rows.joined(_gram(histories, weights, items, own_items, _GRAM_WIDTH * predictors, threads), worker)
        ridged = ((1 + _RIDGE_SHARE) * diagonal + _RIDGE).astype(np.float32)
        solved = []
        for chosen, blocks, targets in prefetch(_batches(gram, own_items, predictors, threads), worker.device):
            solution = _solve(*map(worker.tensor, (blocks, targets, ridged[chosen.T]))).T.cpu().numpy()
            kept = solution > 1e-6
            solved.append(_Rows(chosen[kept], solution[kept], kept.sum(1)))
    del gram
    sources, strengths, lengths = _Rows.joined(solved, worker)
    order = group_order(sources, items)
    predicted = np.repeat(np.arange(items, dtype=np.int32), lengths)[order]
    table = Ragged(predicted, offsets_of(np.bincount(sources, minlength=items)))
    return NeighbourTerm(weight=0, decay=1, power=1, discount=0, items=table, strengths=strengths[order])


def _of_all_workers(array: Array, worker: Worker) -> Array:
    return array if worker.size == 1 else worker.collectives.concatenate(worker.tensor(array))[0].cpu().numpy()


def _gram(
    histories: Ragged, weights: Floats, items: int, rows: range, width: int, threads: ThreadPoolExecutor
) -> list[_Rows]:
    users = Ragged.grouped(histories.values, histories.row_of_value, items)
    scales = (np.maximum(users.lengths, 1) ** _DISCOUNT).astype(np.float32)
    count = partial(
        _gram_rows, histories.values, histories.offsets, users.values, users.offsets, weights, scales, width
    )
    starts = rows[::_ROWS_PER_PASS]
    return list(map(_Rows._make, threads.map(count, starts, [*starts[1:], rows.stop])))


def _batches(
    gram: _Rows, items: range, predictors: int, threads: ThreadPoolExecutor
) -> Iterator[tuple[Array, Floats, Floats]]:
    """Yields some items' predictors, [items, width], and the blocks and targets that `_solve` takes."""
    offsets, size = offsets_of(gram.lengths), _NUMBERS_PER_BATCH // predictors**2
    for start in items[::size]:
        rows = np.arange(start, min(start + size, items.stop))
        width = min(predictors, int(gram.lengths[rows].max()))
        chosen, targets = np.zeros((len(rows), width), np.int32), np.zeros((width, len(rows)), np.float32)
        blocks = np.zeros((width, len(rows), width), np.float32)
        fill = partial(_fill_blocks, gram.columns, offsets, gram.values, start, chosen, blocks, targets)
        list(threads.map(fill, np.array_split(rows - start, torch.get_num_threads())))
        yield chosen, blocks, targets


def _solve(blocks: Tensor, targets: Tensor, diagonals: Tensor) -> Tensor:
    """Solves a batch of non-negative least-squares problems by coordinate descent.

    `blocks` is [width, batch, width], with zeros on each diagonal. The others and the result are [width, batch].
    """
    residuals, solution = targets.T.contiguous(), torch.zeros_like(targets)
    coordinates = list(zip(blocks, residuals.T, diagonals, solution, strict=True))
    for block_row, residual, diagonal, weight in coordinates * _SWEEPS:
        step = (residual / diagonal).clamp_min_(0).sub_(weight)
        weight.add_(step)
        residuals.addcmul_(block_row, step.unsqueeze(1), value=-1)
    return solution


@kernel
def _gram_rows(
    histories: Array,
    history_offsets: Ints,
    users: Ints,
    user_offsets: Ints,
    weights: Floats,
    scales: Floats,
    width: int,
    start: int,
    stop: int,
) -> tuple[Array, Floats, Ints]:
    """Builds these rows of the weighted X'X, less its diagonal: their strongest entries by `scales`, in order."""
    columns = np.empty((stop - start) * width, np.int32)
    values, lengths, end = np.empty(len(columns), np.float32), np.zeros(stop - start, np.int64), 0
    totals, touched = np.zeros(len(scales), np.float32), np.empty(len(scales) + 1, np.int32)
    for item in range(start, stop):
        count = 0
        for user in users[user_offsets[item] : user_offsets[item + 1]]:
            for position in range(history_offsets[user], history_offsets[user + 1]):
                other = histories[position]
                touched[count] = other
                count += totals[other] == 0
                totals[other] += weights[user]
        totals[item] = 0
        others, kept = touched[:count], min(max(count - 1, 0), width)
        keys = -totals[others] * scales[others]
        strongest = np.argpartition(keys, kept)[:kept] if kept else np.arange(0)
        for other in others[strongest[np.argsort(keys[strongest])]]:
            columns[end], values[end] = other, totals[other]
            end += 1
        totals[others], lengths[item - start] = 0, kept
    return columns[:end].copy(), values[:end].copy(), lengths


@kernel
def _fill_blocks(
    columns: Array,
    offsets: Ints,
    values: Floats,
    first: int,
    chosen: Array,
    blocks: Floats,
    targets: Floats,
    slots: Ints,
) -> None:
    """Writes, for the item `first + slot` of each slot, its predictors and their entries of the Gram matrix."""
    width = len(blocks)
    # Any item that is no predictor has the spare last place, which saves a branch.
    place_of, row = np.full(len(offsets), width, np.uint8), np.zeros(width + 1, np.float32)
    for slot in slots:
        start = offsets[first + slot]
        predictors = columns[start : min(start + width, offsets[first + slot + 1])]
        for place, other in enumerate(predictors):
            place_of[other], chosen[slot, place], targets[place, slot] = place, other, values[start + place]
        for place, other in enumerate(predictors):
            for entry in range(offsets[other], offsets[other + 1]):
                row[place_of[columns[entry]]] = values[entry]
            for at in range(width):
                blocks[place, slot, at], row[at] = row[at], 0
        for other in predictors:
            place_of[other] = width
