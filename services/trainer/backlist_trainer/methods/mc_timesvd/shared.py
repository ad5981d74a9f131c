"""The default: one item space, in which each cluster gives its users a prior. Fitted by alternating least squares."""

from collections.abc import Callable
from dataclasses import replace
from typing import override

import numpy as np
import torch

from backlist.bundle.bundle import ModelParts
from backlist.bundle.embedders import RatingFoldIn
from backlist.bundle.parts import ItemVectors
from backlist_trainer.fitting.method import Learner, ModelArtifacts, State, Task
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.common.graph_filter import FilterTuned, fit_graph_filter
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.common.least_squares import (
    error_changes,
    inverse,
    sums_for_items,
    sums_for_users,
    times_vectors,
)
from backlist_trainer.methods.common.ratings import Ratings, as_floats, with_one
from backlist_trainer.methods.mc_timesvd.clusters import find_clusters
from backlist_trainer.methods.mc_timesvd.settings import McTimeSvdSettings

SWEEPS_PER_EPOCH = 5
_BIAS_PENALTY = 5
# The variance of a standardised rating. Each side is fitted against the other's uncertainty, not only its means.
_NOISE = 0.6
# A cluster's prior is shrunk as if it also had this many users at zero.
_PRIOR_SHRINKAGE = 50
# The weight of the clusters' rates in a score, beside 1 for the graph filter.
_CLUSTER_WEIGHT = 0.2
# What a standard deviation of rating adds, as a share of the graph filter's usual score.
# That score is far lower in a large catalogue.
_RATING_WEIGHT = 0.15
# An item with the lowest rating weighs this much in a history, and one halfway to the mean rating or above weighs 1.
_LOWEST_LIKING = -0.1


class SharedItemsLearner(Learner):
    """Fits one factor model by alternating least squares, with a prior mean for each cluster's users."""

    tuned: FilterTuned

    def __init__(self, task: Task, settings: McTimeSvdSettings, worker: Worker) -> None:
        self.epochs, self.patience = settings.epochs, 1
        self.tuned = FilterTuned.starting_from(task.tuned)
        self._settings, self._worker = settings, worker
        self._data = Interactions(task, worker)
        self._ratings = Ratings(self._data, standardise=True)
        self._clusters = find_clusters(task, self._data, settings)
        self._penalties = torch.tensor(
            [settings.regularization] * settings.factors + [_BIAS_PENALTY], device=worker.device
        )
        self._items = with_one(0.1 * torch.randn(self._data.item_count, settings.factors + 1)).to(worker.device)
        self._item_covariances = torch.diag_embed(torch.zeros_like(self._items[:, :-1]))
        self._priors = torch.zeros(self._clusters.members.shape[1], settings.factors + 1, device=worker.device)

    @override
    def train_epoch(self, epoch: int, report: Callable[[float], None]) -> float:
        for sweep in range(SWEEPS_PER_EPOCH):
            self._fit_users()
            error_change = self._fit_items()
            report((sweep + 1) / SWEEPS_PER_EPOCH)
        return (
            self._worker.collectives.total(float(self._ratings.values.square().sum())) + error_change
        ) / self._ratings.count

    def _fit_items(self) -> float:
        """Returns what the fit adds to the ratings' sum of squares, to make its expected squared error."""
        sums = sums_for_items(self._ratings, self._ratings.values, self._users, self._user_covariances)
        inverses = inverse(sums.gram + torch.diag(self._penalties))
        self._items = with_one(times_vectors(inverses, sums.right_side))
        self._item_covariances = inverses.mul_(_NOISE)
        return float(error_changes(self._items, self._item_covariances, sums.moments, sums.products).sum())

    def _fit_users(self) -> None:
        """Solves for the users and their clusters' priors together."""
        worker, members, penalties = self._worker, self._clusters.members, self._penalties
        sums = sums_for_users(self._ratings, self._ratings.values, self._items, self._item_covariances)
        inverses = inverse(sums.gram + torch.diag(penalties))
        self._user_covariances = _NOISE * inverses
        alone = times_vectors(inverses, sums.right_side)
        pooled = worker.collectives.sum(members.T @ inverses.flatten(1)).view(-1, *inverses.shape[1:])
        sizes = worker.collectives.sum(members.sum(0)) + _PRIOR_SHRINKAGE
        system = torch.diag_embed(sizes.unsqueeze(1) * penalties) - penalties.unsqueeze(1) * pooled * penalties
        self._priors = torch.linalg.solve(system, penalties * worker.collectives.sum(members.T @ alone))
        self._users = with_one(alone + times_vectors(inverses, members @ (penalties * self._priors)))

    @override
    def validate(self) -> float:
        return self._ratings.validation_score(self._ratings.predict(self._users, self._items, self._data.targets))

    @override
    def state(self) -> State:
        return {"tables": [self._items, self._item_covariances, self._priors]}

    @override
    def restore(self, state: State) -> None:
        self._items, self._item_covariances, self._priors = (table.to(self._worker.device) for table in state["tables"])

    @override
    def artifacts(self) -> ModelArtifacts:
        settings, data, clusters = self._settings, self._data, self._clusters
        model = self._ratings.model(self._items, self._item_covariances, _NOISE / self._penalties, _NOISE)
        # A user's filtered history adds up to about 1, so this puts it on the scale of the clusters' rates.
        history = np.full(data.item_count, data.pairs / data.population)
        fitted = fit_graph_filter(data, settings.exposure_rank, settings.exclude_seen, self.tuned, history)
        blocks = [
            _RATING_WEIGHT * fitted.usual_score * model.vectors / self._ratings.unit,
            _CLUSTER_WEIGHT * as_floats(clusters.rates),
            fitted.item_vectors,
        ]
        vectors = np.hstack(blocks, dtype=np.float32)
        weights = (np.arange(vectors.shape[1]) >= vectors.shape[1] - settings.exposure_rank).astype(np.float32)
        curve = ([model.lowest, (model.lowest + self._ratings.mean) / 2], [_LOWEST_LIKING, 1.0])
        parts = ModelParts(
            items=ItemVectors(vectors=vectors, similarity_weights=weights),
            ratings=model,
            clusters=replace(clusters.part, factor_priors=as_floats(self._priors)),
            graph_filter=fitted.part,
            embedder=RatingFoldIn(with_factors=True, with_clusters=True, liking_curve=curve),
        )
        return ModelArtifacts(parts, scores_are_logits=False)
