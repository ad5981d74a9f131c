"""The model's other two factors. A tail item's rating z is tied to its user's activity d and its own popularity p:

tail ~ Bernoulli(sigmoid(d (1 - p) z)),  bounded as by Jaakkola and Jordan.
"""

import math

import numpy as np
import torch
from torch import Tensor

from backlist.core.arrays import Ragged
from backlist_trainer.methods.common.ratings import Ratings

TAIL_SHARE = 0.2
PUBLISHED_RATING_VARIANCE = 0.01
_SMALL_VARIANCE, _POPULARITY_PRIOR = 0.1, 0.4


def gaussian_terms(squares: float, count: float, variance: float) -> float:
    """Returns the expected log-density of `count` Gaussian numbers whose squared errors add up to `squares`."""
    return -(count * math.log(2 * math.pi * variance) + squares / variance) / 2


def entropy(log_determinants: Tensor, dimensions: int = 1) -> float:
    """Returns the total entropy of Gaussians whose covariances have these log-determinants."""
    return (
        float(log_determinants.double().sum()) + len(log_determinants) * dimensions * math.log(2 * math.pi * math.e)
    ) / 2


class Chain:
    """Holds the posteriors of each user's activity or each item's popularity.

    The model is root ~ N(0, prior), mean ~ N(root, link), and an observed share ~ N(mean, 0.1).
    """

    def __init__(self, observed: Tensor, prior: float, link: float) -> None:
        self._observed, self._prior, self._link = observed, prior, link
        self._root, self._root_variance = torch.zeros_like(observed), 1 / (1 / prior + 1 / link)
        self.mean, self.variance = observed.clone(), torch.full_like(observed, _SMALL_VARIANCE)

    def update(self, precision: Tensor, pull: Tensor, step: float) -> None:
        """Moves the posteriors by `step`, given the natural parameters that the Bernoulli terms add."""
        variance = 1 / (1 / self._link + 1 / _SMALL_VARIANCE + precision)
        self.mean.lerp_(variance * (self._root / self._link + self._observed / _SMALL_VARIANCE + pull), step)
        self.variance.lerp_(variance, step)
        self._root.lerp_(self._root_variance * self.mean / self._link, step)

    def bound(self) -> float:
        """Returns the chain's part of the evidence lower bound."""
        count = len(self.mean)
        squares = [
            (self._root.square() + self._root_variance, self._prior),
            ((self.mean - self._root).square() + self.variance + self._root_variance, self._link),
            ((self._observed - self.mean).square() + self.variance, _SMALL_VARIANCE),
        ]
        terms = sum(gaussian_terms(float(own.double().sum()), count, variance) for own, variance in squares)
        return terms + entropy(self.variance.log()) + entropy(torch.full_like(self.mean, math.log(self._root_variance)))


class TailRatings:
    """Holds the posteriors of the tail items' latent ratings z. For all other ratings z integrates out exactly."""

    def __init__(self, ratings: Ratings, popularity_variance: float, enabled: bool) -> None:
        self._worker = worker = ratings.worker
        rows, counts = ratings.matrix.rows, ratings.per_item
        # Ties go to the tail, so that no item's place depends on its number.
        is_tail = (counts <= np.quantile(counts[counts > 0], TAIL_SHARE)) & (counts < counts.max())
        self.is_tail = worker.tensor(is_tail)
        self.has_latent = self.is_tail & enabled
        chosen = is_tail[rows.values] & enabled
        self.pairs: Ragged = rows.where(chosen)
        self.positions = worker.tensor(np.flatnonzero(chosen))
        self._users, self._items = worker.tensor(self.pairs.row_of_value), worker.tensor(self.pairs.values)
        # The Bernoulli term takes a rating as it is, not its distance from the mean.
        self._shift = ratings.offset / ratings.unit
        self._observed = ratings.values[self.positions] + self._shift
        self._z, self._z_variance = self._observed.clone(), torch.full_like(self._observed, PUBLISHED_RATING_VARIANCE)
        self._xi = torch.ones_like(self._observed)
        self._activity = Chain(worker.tensor(rows.lengths / len(counts)).float(), _SMALL_VARIANCE, _SMALL_VARIANCE)
        self._popularity = Chain(
            worker.tensor(counts / ratings.data.population).float(), _POPULARITY_PRIOR, popularity_variance
        )

    @property
    def latent(self) -> Tensor:
        """Each z, on the scale of `Ratings.values`."""
        return self._z - self._shift

    def update(self, predicted: Tensor, latent_variance: float, rating_variance: float, step: float) -> None:
        """Updates each z and its variational parameter, then the activities, and then the popularities."""
        for _ in range(2):
            d, d2, c, c2, _, z2 = self._moments()
            self._xi = (d2 * c2 * z2).sqrt().clamp_min(1e-4)
            self._z_variance = 1 / (1 / rating_variance + 1 / latent_variance + self._curvature() * d2 * c2)
            pull = self._observed / rating_variance + (predicted + self._shift) / latent_variance + d * c / 2
            self._z = self._z_variance * pull

        _, _, c, c2, z, z2 = self._moments()
        by_user = torch.zeros_like(self._activity.mean).index_add
        self._activity.update(
            by_user(0, self._users, self._curvature() * c2 * z2), by_user(0, self._users, c * z / 2), step
        )
        d, d2, *_ = self._moments()
        by_item = torch.zeros_like(self._popularity.mean).index_add
        precision = self._worker.collectives.sum(by_item(0, self._items, self._curvature() * d2 * z2))
        self._popularity.update(
            precision, precision - self._worker.collectives.sum(by_item(0, self._items, d * z / 2)), step
        )

    def totals(self) -> tuple[float, float, float]:
        """Returns all workers' number of z, their summed variance, and their squared distance from the ratings."""
        spread, distance = self._z_variance.double().sum(), (self._observed - self._z).double().square().sum()
        total = self._worker.collectives.total
        return total(len(self._z)), total(float(spread)), total(float(spread + distance))

    def bound(self) -> float:
        """Returns every term of the evidence lower bound but those of the two Gaussians around z."""
        d, d2, c, c2, z, z2 = self._moments()
        xi = self._xi
        bernoulli = (
            torch.nn.functional.logsigmoid(xi) + (d * c * z - xi) / 2 - self._curvature() / 2 * (d2 * c2 * z2 - xi**2)
        )
        own = float(bernoulli.double().sum()) + entropy(self._z_variance.log()) + self._activity.bound()
        return self._worker.collectives.total(own) + self._popularity.bound()

    def _curvature(self) -> Tensor:
        return torch.tanh(self._xi / 2) / (2 * self._xi)

    def _moments(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Returns for each rating the first and second moments of d, of c = 1 - p and of z."""
        d, c = self._activity.mean[self._users], 1 - self._popularity.mean[self._items]
        d2, c2 = d**2 + self._activity.variance[self._users], c**2 + self._popularity.variance[self._items]
        return d, d2, c, c2, self._z, self._z**2 + self._z_variance
