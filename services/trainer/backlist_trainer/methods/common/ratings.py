"""What the two rating methods share: standardised ratings, and tables of factors.

A factor table has a row [factors..., bias, 1] for each user or item. The other side reads it as
[factors..., 1, bias], so that one inner product is the factors' product plus both biases.
"""

import numpy as np
import torch
from torch import Tensor

from backlist.bundle.ratings import RatingModel
from backlist.core.arrays import Floats, Ragged
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.common.sparse import Sparse


class Ratings:
    """Holds the training ratings as (rating - offset) / unit. Standardised, any scale suits the same priors."""

    def __init__(self, data: Interactions, *, standardise: bool, centre: bool = True) -> None:
        assert data.ratings is not None
        self.data, self.worker = data, data.worker
        rated = ~np.isnan(data.ratings)
        self.matrix = data.matrix if rated.all() else Sparse(data.items.where(rated), data.item_count, data.worker)
        given = data.ratings[rated].astype(np.float64)
        self.times = None if data.times is None else data.times[rated]
        self.count = int(self.worker.collectives.total(len(given)))
        self.mean = self.worker.collectives.mean(given.sum(), len(given))
        self.offset = self.mean if centre else 0.0
        self.unit = (
            (self.worker.collectives.mean(np.square(given - self.mean).sum(), len(given)) ** 0.5 or 1.0)
            if standardise
            else 1.0
        )
        self.range = (
            -self.worker.collectives.largest(-given.min(initial=np.inf)),
            self.worker.collectives.largest(given.max(initial=-np.inf)),
        )
        self.values = self.worker.tensor(((given - self.offset) / self.unit).astype(np.float32))
        self.per_item = self.worker.collectives.sum_array(
            np.bincount(self.matrix.rows.values, minlength=data.item_count)
        )

    def predict(self, users: Tensor, items: Tensor, pairs: Ragged) -> Tensor:
        """Returns the standardised rating that two factor tables give each of `pairs.values`."""
        rows, columns = self.worker.tensor(pairs.row_of_value), self.worker.tensor(pairs.values)
        return (users.index_select(0, rows) * crossed(items).index_select(0, columns)).sum(1)

    def validation_score(self, predicted: Tensor) -> float:
        """Returns minus the RMSE of predictions for `data.targets`."""
        assert self.data.target_ratings is not None
        actual = self.worker.tensor(self.data.target_ratings)
        errors = ((predicted * self.unit + self.offset).clamp(*self.range) - actual)[~actual.isnan()]
        return -float(self.worker.collectives.mean(float(errors.square().sum()), len(errors)) ** 0.5)

    def model(self, items: Tensor, covariances: Tensor, prior_variances: Tensor, noise: float) -> RatingModel:
        """Returns what the encoder's fold-in and the ranker's ratings need, on the log's own scale.

        `items` is a factor table, or one for each cluster along its second axis.
        """
        vectors = crossed(items) * self.unit
        variances = torch.nn.functional.pad(covariances.diagonal(dim1=1, dim2=2), (0, 1))
        vectors[..., -1] += self.offset
        unknown = torch.zeros_like(vectors[0])
        unknown[..., -2:] = vectors[self.worker.tensor(self.per_item > 0)].mean(0)[..., -2:]
        return RatingModel(
            lowest=self.range[0],
            highest=self.range[1],
            noise=float(np.float32(noise * self.unit**2)),
            vectors=as_floats(vectors.flatten(1)),
            variances=as_floats(crossed(variances) * self.unit**2),
            unknown_item=as_floats(unknown.flatten()),
            prior_variances=as_floats(prior_variances),
        )


def as_floats(tensor: Tensor) -> Floats:
    """Returns a copy of a tensor as a contiguous float32 array."""
    return np.array(tensor.numpy(force=True), np.float32, order="C")


def with_one(free: Tensor) -> Tensor:
    """Appends a column of ones, which makes a factor table of factors and biases."""
    return torch.nn.functional.pad(free, (0, 1), value=1.0)


def crossed(table: Tensor, axis: int = -1) -> Tensor:
    """Swaps the last two entries along an axis, which gives a factor table as the other side reads it."""
    size = table.shape[axis]
    return table.index_select(axis, torch.tensor([*range(size - 2), size - 1, size - 2], device=table.device))
