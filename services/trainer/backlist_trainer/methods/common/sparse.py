"""A sparse matrix that multiplies dense tables from either side, on any device."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor
from torch.nn import functional

from backlist.core.arrays import Ragged
from backlist_trainer.fitting.worker import Worker


@dataclass
class Sparse:
    """Holds the pattern of a CSR matrix. Its values come with each product, in the order of `rows.values`, or are 1."""

    rows: Ragged
    width: int
    worker: Worker

    def times(self, table: Tensor, values: Tensor | None = None) -> Tensor:
        """Multiplies the matrix by a table of [width, columns]."""
        return self._product(*self._forward, table, values)

    def transposed_times(self, table: Tensor, values: Tensor | None = None) -> Tensor:
        """Multiplies the matrix's transpose by a table of [rows, columns]."""
        order, columns, offsets = self._backward
        return self._product(columns, offsets, table, None if values is None else values.index_select(0, order))

    @staticmethod
    def _product(indices: Tensor, offsets: Tensor, table: Tensor, values: Tensor | None) -> Tensor:
        # Several times as fast as torch's sparse products on a CPU.
        return functional.embedding_bag(
            indices, table.contiguous(), offsets, mode="sum", per_sample_weights=values, include_last_offset=True
        )

    @cached_property
    def _forward(self) -> tuple[Tensor, Tensor]:
        return self.worker.tensor(self.rows.values), self.worker.tensor(self.rows.offsets)

    @cached_property
    def _backward(self) -> tuple[Tensor, Tensor, Tensor]:
        by_column = Ragged.grouped(self.rows.values, np.arange(len(self.rows.values)), self.width)
        tensor = self.worker.tensor
        return tensor(by_column.values), tensor(self.rows.row_of_value[by_column.values]), tensor(by_column.offsets)
