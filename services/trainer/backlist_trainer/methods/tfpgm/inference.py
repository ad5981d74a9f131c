"""Variational inference by coordinate ascent. A user's or an item's factors and bias share one Gaussian."""

import torch
from torch import Tensor

from backlist_trainer.fitting.method import State
from backlist_trainer.methods.common.least_squares import (
    Sums,
    error_changes,
    inverse,
    log_determinants,
    sums_for_items,
    sums_for_users,
    times_vectors,
)
from backlist_trainer.methods.common.ratings import Ratings, with_one
from backlist_trainer.methods.tfpgm.settings import TfpgmSettings
from backlist_trainer.methods.tfpgm.tail import PUBLISHED_RATING_VARIANCE, TailRatings, entropy, gaussian_terms

_START_SPREAD = 0.3


class Side:
    """Holds the Gaussian posteriors of all users or of all items, and a row of prior variances for each group."""

    def __init__(self, means: Tensor, groups: Tensor, prior: float) -> None:
        self.table, self.groups = with_one(means), groups
        self.covariances = torch.diag_embed(torch.zeros_like(means))
        self.priors = means.new_full((2, means.shape[1]), prior)
        self.settled = False  # Until then there is nothing to damp a step toward.

    def update(self, sums: Sums, precisions: Tensor | float, step: float) -> None:
        """Moves the posteriors by `step` toward their optimum. `precisions` scale each row's sums."""
        scale = torch.as_tensor(precisions, device=self.table.device).reshape(-1, 1)
        precision = sums.gram * scale.unsqueeze(2)
        precision.diagonal(dim1=1, dim2=2).add_(1 / self.priors[self.groups])
        covariances = inverse(precision)
        table = with_one(times_vectors(covariances, sums.right_side * scale))
        damped = self.settled and step < 1
        self.table = self.table.lerp(table, step) if damped else table
        self.covariances = self.covariances.lerp(covariances, step) if damped else covariances
        self.settled = True

    @property
    def variances(self) -> Tensor:
        """The posteriors' variances: [rows, factors + 1]."""
        return self.covariances.diagonal(dim1=1, dim2=2)

    def squares(self) -> Tensor:
        """Returns the expected square of each factor and bias."""
        return self.table[:, :-1].square() + self.variances

    def bound(self) -> float:
        """Returns this side's part of the evidence lower bound: minus the KL divergence from its priors."""
        priors = self.priors[self.groups].double()
        terms = -((2 * torch.pi * priors).log() + self.squares() / priors).sum() / 2
        return float(terms) + entropy(log_determinants(self.covariances), self.covariances.shape[1])


class Inference:
    """Fits TFPGM by coordinate-ascent variational inference."""

    def __init__(self, ratings: Ratings, settings: TfpgmSettings) -> None:
        self._ratings, self._settings, self._worker = ratings, settings, ratings.worker
        self._learns = settings.variant == "default"
        self.tail = TailRatings(ratings, settings.popularity_variance, settings.three_factors)
        self.latent_variance = settings.latent_variance
        # Learned noise keeps this proportion between its two parts, which keeps its update exact.
        self._rating_share = PUBLISHED_RATING_VARIANCE / settings.latent_variance
        device, size, prior = self._worker.device, settings.factors + 1, 0.1 if self._learns else 1.0
        start = _START_SPREAD * torch.randn(ratings.data.item_count, size)
        start[:, -1] = 0
        self.items = Side(start.to(device), self.tail.is_tail.long(), prior)
        users = len(ratings.data.users)
        self.users = Side(
            torch.zeros(users, size, device=device), torch.zeros(users, dtype=torch.long, device=device), prior
        )
        self._values = ratings.values.clone()
        self._errors = (0.0, 0.0)

    @property
    def noise(self) -> float:
        """The variance of a rating around its prediction."""
        return self.latent_variance * (1 + self._rating_share)

    def sweep(self) -> None:
        """Updates the latent ratings, the users, the items and, in the default variant, the variances."""
        ratings, step, tail = self._ratings, self._settings.step, self.tail
        if self.users.settled and self._settings.three_factors:
            predicted = ratings.predict(self.users.table, self.items.table, tail.pairs)
            tail.update(predicted, self.latent_variance, self._rating_share * self.latent_variance, step)
            self._values[tail.positions] = tail.latent
        precisions = torch.where(tail.has_latent, 1 / self.latent_variance, 1 / self.noise)
        self.users.update(
            sums_for_users(ratings, self._values, self.items.table, self.items.covariances, precisions), 1.0, step
        )
        sums = sums_for_items(ratings, self._values, self.users.table, self.users.covariances)
        self.items.update(sums, precisions, step)
        self._errors = self._squared_errors(sums)
        if self._learns:
            self._learn_variances()

    def _squared_errors(self, sums: Sums) -> tuple[float, float]:
        """Returns the expected squared errors of the ratings without and with a latent z."""
        items, tail = self.items, self.tail
        by_item = error_changes(items.table, items.covariances, sums.moments, sums.products).double()
        of_all, of_tail = (
            self._worker.collectives.total(float(own.square().double().sum()))
            for own in (self._values, self._values[tail.positions])
        )
        in_tail = float(by_item[tail.has_latent].sum())
        return float(by_item.sum()) - in_tail + of_all - of_tail, in_tail + of_tail + tail.totals()[1]

    def _learn_variances(self) -> None:
        latents, _, distances = self.tail.totals()
        squares = self._errors[0] / (1 + self._rating_share) + self._errors[1] + distances / self._rating_share
        # A floor, for ratings that a few factors explain perfectly.
        self.latent_variance = max(squares / (self._ratings.count + latents), 1e-3)
        self.users.priors[0] = self._worker.collectives.sum(self.users.squares().sum(0)) / self._ratings.data.population
        squares_by_item = self.items.squares()
        for group in self.items.groups.unique():
            self.items.priors[group] = squares_by_item[self.items.groups == group].mean(0)

    def bound(self) -> float:
        """Returns the evidence lower bound, as of the last sweep."""
        latents, _, distances = self.tail.totals()
        total = gaussian_terms(self._errors[0], self._ratings.count - latents, self.noise)
        total += gaussian_terms(self._errors[1], latents, self.latent_variance)
        total += gaussian_terms(distances, latents, self._rating_share * self.latent_variance)
        total += self._worker.collectives.total(self.users.bound()) + self.items.bound()
        return total + (self.tail.bound() if self._settings.three_factors else 0)

    def state(self) -> State:
        """Returns the items' posteriors and the variances. The next sweep works the users out again."""
        items = self.items
        return {
            "items": [items.table, items.covariances, items.priors],
            "user_priors": self.users.priors,
            "noise": self.latent_variance,
        }

    def restore(self, state: State) -> None:
        """Goes back to what `state` returned."""
        device = self._worker.device
        self.items.table, self.items.covariances, self.items.priors = (tensor.to(device) for tensor in state["items"])
        self.users.priors, self.latent_variance = state["user_priors"].to(device), state["noise"]
        self.items.settled, self.users.settled = True, False
