"""A sparse, non-negative ridge regression of each item on its closest items: EASE, approximated in linear time.

Each worker takes a range of the items. Its CPUs count pairs and gather each regression's block of the Gram matrix,
and its device solves the regressions, many at a time.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor

from backlist.bundle.terms import NeighbourTerm
from backlist.core.arrays import Array, Floats, Ints, Ragged, group_order, offsets_of
from backlist.core.kernels import kernel
from backlist_trainer.fitting.devices import prefetch
from backlist_trainer.fitting.gram import LONGEST_HISTORY, Rows, diagonal, gram_rows, ridged
from backlist_trainer.fitting.worker import Worker

# How many items may predict an item. A large catalogue gets fewer, which bounds the table that servers hold.
_MOST_PREDICTORS, _FEWEST_PREDICTORS, _TABLE_ENTRIES = 128, 24, 32_000_000
# How many entries of a row of the Gram matrix are kept, for each predictor.
_GRAM_WIDTH = 5
_SWEEPS = 5
_NUMBERS_PER_BATCH = 2**23


def fit_neighbours(histories: Ragged, items: int, worker: Worker) -> NeighbourTerm:
    """Returns the items that each item predicts, with no weight yet. `histories` are this worker's, without repeats."""
    histories = histories.latest(LONGEST_HISTORY)
    histories = Ragged(
        _of_all_workers(histories.values.astype(np.int32), worker),
        offsets_of(_of_all_workers(histories.lengths, worker)),
    )
    predictors = int(np.clip(_TABLE_ENTRIES // items, _FEWEST_PREDICTORS, _MOST_PREDICTORS))
    own_items = range(items * worker.rank // worker.size, items * (worker.rank + 1) // worker.size)
    diagonals = ridged(diagonal(histories, items))
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        gram = _joined(gram_rows(histories, items, own_items, _GRAM_WIDTH * predictors, threads.map), worker)
        solved = []
        for chosen, blocks, targets in prefetch(_batches(gram, own_items, predictors, threads), worker.device):
            solution = _solve(*map(worker.tensor, (blocks, targets, diagonals[chosen.T]))).T.cpu().numpy()
            kept = solution > 1e-6
            solved.append(Rows(chosen[kept], solution[kept], kept.sum(1)))
    del gram
    sources, strengths, lengths = _joined(solved, worker)
    order = group_order(sources, items)
    predicted = np.repeat(np.arange(items, dtype=np.int32), lengths)[order]
    table = Ragged(predicted, offsets_of(np.bincount(sources, minlength=items)))
    return NeighbourTerm(weight=0, decay=1, power=1, discount=0, items=table, strengths=strengths[order])


def _of_all_workers(array: Array, worker: Worker) -> Array:
    return array if worker.size == 1 else worker.collectives.concatenate(worker.tensor(array))[0].cpu().numpy()


def _joined(parts: Iterable[Rows], worker: Worker) -> Rows:
    """Joins this worker's parts, and then all workers' rows by rank."""
    nothing = Rows(np.empty(0, np.int32), np.empty(0, np.float32), np.empty(0, np.int64))
    return Rows(*(_of_all_workers(np.concatenate(own), worker) for own in zip(nothing, *parts, strict=True)))


def _batches(
    gram: Rows, items: range, predictors: int, threads: ThreadPoolExecutor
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
    for block_row, residual, pivot, weight in coordinates * _SWEEPS:
        step = (residual / pivot).clamp_min_(0).sub_(weight)
        weight.add_(step)
        residuals.addcmul_(block_row, step.unsqueeze(1), value=-1)
    return solution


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
