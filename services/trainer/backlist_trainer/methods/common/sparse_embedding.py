"""An embedding table of unit vectors, which a step reads and updates only where it touches it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from backlist_trainer.fitting.devices import product_type
from backlist_trainer.fitting.worker import Worker


@dataclass
class TouchedRows:
    """Holds the rows that one step uses. `negatives` and `vectors` are leaves for autograd."""

    rows: Tensor  # [touched], distinct rows of the table.
    units: Tensor  # [touched, dimensions]
    lengths: Tensor  # [touched, 1], before they were made unit vectors.
    places: Tensor  # [uses], each use's place in `rows`.
    negatives: Tensor  # [negatives, dimensions], the first of `units`.
    vectors: Tensor  # [uses, dimensions]


class SparseEmbedding:
    """Holds an embedding table that row-wise Adagrad trains. Only a row's direction counts."""

    def __init__(self, weights: Tensor, worker: Worker, *, shared: bool = True) -> None:
        """Rows that are not `shared` each belong to one worker, and never travel."""
        self.weights = weights.to(worker.device)
        self.squares = torch.full((len(weights),), 1e-12, device=worker.device)
        self._worker, self._shared = worker, shared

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
        if self._shared:
            rows, gradients = self._worker.collectives.sum_rows(rows, gradients, len(touched.negatives))
        squares = self.squares.index_select(0, rows) + gradients.norm(dim=1).square() / gradients.shape[1]
        self.squares.index_copy_(0, rows, squares)
        self.weights.index_add_(0, rows, gradients.mul_((squares.rsqrt() * -learning_rate).unsqueeze(1)))

    def state(self) -> list[Tensor]:
        """Returns the weights and Adagrad's accumulators."""
        return [self.weights, self.squares]

    def restore(self, state: Sequence[Tensor]) -> None:
        """Goes back to what `state` returned."""
        self.weights.copy_(state[0])
        self.squares.copy_(state[1])
