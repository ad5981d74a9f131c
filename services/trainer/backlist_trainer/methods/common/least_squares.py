"""The sums and small matrices behind each least-squares step of the rating methods: one for every user or item."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from itertools import chain

import torch
from torch import Tensor

from backlist_trainer.methods.common.ratings import Ratings, crossed

_BLOCK_ROWS = 8192


@dataclass
class Sums:
    """For each row of one side, over its ratings: the other side's second moments, and its rows times the ratings."""

    moments: Tensor
    products: Tensor

    @property
    def gram(self) -> Tensor:
        return self.moments[:, :-1, :-1]

    @property
    def right_side(self) -> Tensor:
        """With the other side's biases taken off the ratings."""
        return self.products[:, :-1] - self.moments[:, :-1, -1]


def sums_for_users(
    ratings: Ratings, values: Tensor, items: Tensor, covariances: Tensor, weights: Tensor | None = None
) -> Sums:
    """`weights` scale all the ratings of each item."""
    packed, table = _packed_moments(items, covariances), crossed(items)
    if weights is not None:
        packed, table = packed * weights.unsqueeze(1), table * weights.unsqueeze(1)
    return Sums(_unpacked(ratings.matrix.times(packed), items.shape[1]), ratings.matrix.times(table, values))


def sums_for_items(ratings: Ratings, values: Tensor, users: Tensor, covariances: Tensor) -> Sums:
    """Over all workers' users."""
    matrix, worker = ratings.matrix, ratings.worker
    packed = worker.collectives.sum(matrix.transposed_times(_packed_moments(users, covariances)))
    return Sums(
        _unpacked(packed, users.shape[1]), worker.collectives.sum(matrix.transposed_times(crossed(users), values))
    )


def _in_blocks(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a function of each row alone. With a million rows, each of its intermediate results would take a gigabyte."""

    @wraps(function)
    def blockwise(*tables: Tensor) -> Tensor:
        parts = map(function, *(table.split(_BLOCK_ROWS) for table in tables))
        first = next(parts)
        result = first.new_empty(len(tables[0]), *first.shape[1:])
        for block, part in zip(result.split(_BLOCK_ROWS), chain([first], parts), strict=True):
            block.copy_(part)
        return result

    return blockwise


def _second_moments(table: Tensor, covariances: Tensor) -> Tensor:
    moments = table.unsqueeze(2) * table.unsqueeze(1)
    moments[:, :-1, :-1] += covariances
    return moments


@_in_blocks
def _packed_moments(table: Tensor, covariances: Tensor) -> Tensor:
    """Only the upper triangles, which halves the sparse products."""
    size = table.shape[1]
    rows, columns = torch.triu_indices(size, size, device=table.device)
    return _columns(_second_moments(table, covariances).flatten(1), rows * size + columns)


def _unpacked(packed: Tensor, size: int) -> Tensor:
    """As the other side reads them."""
    rows, columns = torch.triu_indices(size, size, device=packed.device)
    places = rows.new_empty(size, size)
    places[rows, columns] = places[columns, rows] = torch.arange(len(rows), device=packed.device)
    return _columns(packed, crossed(crossed(places), 0).flatten()).view(-1, size, size)


def _columns(table: Tensor, columns: Tensor) -> Tensor:
    return table.gather(1, columns.expand(len(table), -1))


@_in_blocks
def error_changes(table: Tensor, covariances: Tensor, moments: Tensor, products: Tensor) -> Tensor:
    """For each row, its expected squared error less the sum of its squared ratings."""
    return (_second_moments(table, covariances) * moments).sum((1, 2)) - 2 * (table * products).sum(1)


@_in_blocks
def inverse(precisions: Tensor) -> Tensor:
    """Of positive definite matrices."""
    lower = torch.linalg.cholesky_ex(precisions).L
    root: Tensor = torch.linalg.solve_triangular(lower, torch.eye(lower.shape[1], device=lower.device), upper=False)
    return root.mT @ root


@_in_blocks
def log_determinants(matrices: Tensor) -> Tensor:
    lower: Tensor = torch.linalg.cholesky_ex(matrices).L
    return 2 * lower.diagonal(dim1=1, dim2=2).log().sum(1)


@_in_blocks
def times_vectors(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors.unsqueeze(1)).sum(2)
