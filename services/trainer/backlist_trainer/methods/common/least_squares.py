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
    """Holds the sufficient statistics of the normal equations, for each user or for each item."""

    moments: Tensor  # [rows, factors + 2, factors + 2], the other side's second moments, summed over the ratings.
    products: Tensor  # [rows, factors + 2], the other side's rows times the ratings, summed.

    @property
    def gram(self) -> Tensor:
        """The normal equations' matrices, without the prior: [rows, factors + 1, factors + 1]."""
        return self.moments[:, :-1, :-1]

    @property
    def right_side(self) -> Tensor:
        """The normal equations' right sides, with the other side's biases taken off: [rows, factors + 1]."""
        return self.products[:, :-1] - self.moments[:, :-1, -1]


def sums_for_users(
    ratings: Ratings, values: Tensor, items: Tensor, covariances: Tensor, weights: Tensor | None = None
) -> Sums:
    """Returns the statistics of this worker's users. `weights` scale all the ratings of each item."""
    packed, table = _packed_moments(items, covariances), crossed(items)
    if weights is not None:
        packed, table = packed * weights.unsqueeze(1), table * weights.unsqueeze(1)
    return Sums(_unpacked(ratings.matrix.times(packed), items.shape[1]), ratings.matrix.times(table, values))


def sums_for_items(ratings: Ratings, values: Tensor, users: Tensor, covariances: Tensor) -> Sums:
    """Returns the statistics of each item, over all workers' users."""
    matrix, worker = ratings.matrix, ratings.worker
    packed = worker.collectives.sum(matrix.transposed_times(_packed_moments(users, covariances)))
    return Sums(
        _unpacked(packed, users.shape[1]), worker.collectives.sum(matrix.transposed_times(crossed(users), values))
    )


def _in_blocks(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Applies a function of single rows in blocks. A million rows would take a gigabyte for each intermediate."""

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
    """Returns only the second moments' upper triangles, which halves the sparse products."""
    size = table.shape[1]
    rows, columns = torch.triu_indices(size, size, device=table.device)
    return _columns(_second_moments(table, covariances).flatten(1), rows * size + columns)


def _unpacked(packed: Tensor, size: int) -> Tensor:
    """Returns whole matrices from their upper triangles, in the order in which the other side reads them."""
    rows, columns = torch.triu_indices(size, size, device=packed.device)
    places = rows.new_empty(size, size)
    places[rows, columns] = places[columns, rows] = torch.arange(len(rows), device=packed.device)
    return _columns(packed, crossed(crossed(places), 0).flatten()).view(-1, size, size)


def _columns(table: Tensor, columns: Tensor) -> Tensor:
    return table.gather(1, columns.expand(len(table), -1))


@_in_blocks
def error_changes(table: Tensor, covariances: Tensor, moments: Tensor, products: Tensor) -> Tensor:
    """Returns each row's expected squared error, less the sum of its squared ratings."""
    return (_second_moments(table, covariances) * moments).sum((1, 2)) - 2 * (table * products).sum(1)


@_in_blocks
def inverse(precisions: Tensor) -> Tensor:
    """Inverts a batch of positive definite matrices by Cholesky decomposition."""
    lower = torch.linalg.cholesky_ex(precisions).L
    root: Tensor = torch.linalg.solve_triangular(lower, torch.eye(lower.shape[1], device=lower.device), upper=False)
    return root.mT @ root


@_in_blocks
def log_determinants(matrices: Tensor) -> Tensor:
    """Returns the log-determinants of a batch of positive definite matrices."""
    lower: Tensor = torch.linalg.cholesky_ex(matrices).L
    return 2 * lower.diagonal(dim1=1, dim2=2).log().sum(1)


@_in_blocks
def times_vectors(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Multiplies each matrix of a batch by its own vector."""
    return (matrices * vectors.unsqueeze(1)).sum(2)
