"""An embedding table of unit vectors, which a step reads and updates only where it touches it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from backlist_trainer.fitting.devices import product_type
from backlist_trainer.fitting.worker import Worker

# Exchanging rows at every step would cost most of what a second worker gains, so each takes this many on its own.
_STEPS_BETWEEN_EXCHANGES = 8


@dataclass
class TouchedRows:
    """Holds the rows that one step uses. `negatives` and `vectors` are leaves for autograd."""

    rows: Tensor  # [touched], distinct rows of the table.
    units: Tensor  # [touched, dimensions]
    lengths: Tensor  # [touched, 1], before they were made unit vectors.
    places: Tensor  # [uses], each use's place in `rows`.
    negatives: Tensor  # [negatives, dimensions], the first of `units`.
    vectors: Tensor  # [uses, dimensions]


@dataclass
class _Changes:
    """Holds the table as all workers last had it, and counts what this one has done since."""

    weights: Tensor
    squares: Tensor
    added_squares: Tensor
    steps: int = 0

    @classmethod
    def since(cls, state: Sequence[Tensor]) -> Self:
        weights, squares = state
        return cls(weights.clone(), squares.clone(), torch.zeros_like(squares))


class SparseEmbedding:
    """Holds an embedding table that row-wise Adagrad trains. Only a row's direction counts."""

    def __init__(self, weights: Tensor, worker: Worker, *, shared: bool = True) -> None:
        """Rows that are not `shared` each belong to one worker, and never travel."""
        self.weights = weights.to(worker.device)
        self.squares = torch.full((len(weights),), 1e-12, device=worker.device)
        self._worker = worker
        self._changes = _Changes.since(self.state()) if shared and worker.size > 1 else None

    def read(self, rows: Tensor, places: Tensor, negatives: int = 0) -> TouchedRows:
        """Returns these rows as unit vectors. `rows` are distinct, and begin with the negatives."""
        units = self.weights.index_select(0, rows)
        lengths = units.norm(dim=1, keepdim=True)
        units /= lengths
        leading = units[:negatives].to(product_type(self._worker.device)).requires_grad_()
        return TouchedRows(rows, units, lengths, places, leading, units.index_select(0, places).requires_grad_())

    def update(self, touched: TouchedRows, learning_rate: float) -> None:
        """Takes an Adagrad step on the gradients that `backward` left on the leaves."""
        rows, units = touched.rows, touched.units
        assert touched.vectors.grad is not None
        gradients = torch.zeros_like(units)
        if touched.negatives.grad is not None:
            gradients[: len(touched.negatives)] = touched.negatives.grad
        gradients.index_add_(0, touched.places, touched.vectors.grad)
        # Back through the division by the length.
        gradients.addcmul_(units, torch.linalg.vecdot(gradients, units).unsqueeze(1), value=-1).div_(touched.lengths)
        added = gradients.norm(dim=1).square() / gradients.shape[1]
        squares = self.squares.index_select(0, rows) + added
        self.squares.index_copy_(0, rows, squares)
        self.weights.index_add_(0, rows, gradients.mul_((squares.rsqrt() * -learning_rate).unsqueeze(1)))
        if changes := self._changes:
            changes.added_squares.index_add_(0, rows, added)
            changes.steps += 1
            if changes.steps == _STEPS_BETWEEN_EXCHANGES:
                self.exchange()

    def exchange(self) -> None:
        """Adds up what each worker has changed, after which all have the same table. Only changed rows travel."""
        changes, collectives = self._changes, self._worker.collectives
        if not changes or not changes.steps:
            return
        added = collectives.sum(changes.added_squares)
        rows = added.nonzero().squeeze(1)
        changes.squares += added
        # A row that several workers moved takes the shorter steps that Adagrad would have, had it seen them all.
        shortening = (self.squares.index_select(0, rows) / changes.squares.index_select(0, rows)).sqrt()
        before = changes.weights.index_select(0, rows)
        moves = self.weights.index_select(0, rows).sub_(before).mul_(shortening.unsqueeze(1))
        after = collectives.sum(moves).add_(before)
        for table in (self.weights, changes.weights):
            table.index_copy_(0, rows, after)
        self.squares.copy_(changes.squares)
        changes.added_squares.zero_()
        changes.steps = 0

    def state(self) -> list[Tensor]:
        """Returns the weights and Adagrad's accumulators. After an `exchange` every worker has the same."""
        return [self.weights, self.squares]

    def restore(self, state: Sequence[Tensor]) -> None:
        """Goes back to what `state` returned."""
        self.weights.copy_(state[0])
        self.squares.copy_(state[1])
        self._changes = self._changes and _Changes.since(self.state())
