"""Fits TFPGM. The published variant ranks by predicted rating, the default by a graph filter times P(like)."""

from collections.abc import Callable
from typing import override

import numpy as np

from backlist.bundle.bundle import ModelParts
from backlist.bundle.embedders import RatingFoldIn
from backlist.bundle.parts import ItemVectors
from backlist.bundle.rescorers import LikingRescorer
from backlist_trainer.fitting.method import Learner, ModelArtifacts, State, Task
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.common.graph_filter import FilterTuned, fit_graph_filter
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.common.ratings import Ratings
from backlist_trainer.methods.tfpgm.inference import Inference
from backlist_trainer.methods.tfpgm.settings import TfpgmSettings

SWEEPS_PER_EPOCH = 5
_POPULARITY_PRIOR = 10
_RESCORE_DEPTH = 90


class TfpgmLearner(Learner):
    """Runs TFPGM's sweeps, and for the default variant adds the graph filter that retrieves."""

    tuned: FilterTuned

    def __init__(self, task: Task, settings: TfpgmSettings, worker: Worker) -> None:
        self.epochs, self.patience = settings.epochs, 1
        self.tuned = FilterTuned.starting_from(task.tuned)
        self._settings, self._is_default = settings, settings.variant == "default"
        self._data = Interactions(task, worker)
        # The paper has no global mean.
        self._ratings = Ratings(self._data, standardise=self._is_default, centre=self._is_default)
        self.inference = Inference(self._ratings, settings)

    @override
    def train_epoch(self, epoch: int, report: Callable[[float], None]) -> float:
        for sweep in range(SWEEPS_PER_EPOCH):
            self.inference.sweep()
            report((sweep + 1) / SWEEPS_PER_EPOCH)
        self._bound = self.inference.bound() / self._ratings.count
        return -self._bound

    @override
    def validate(self) -> float:
        if not self._is_default:
            return self._bound  # The paper runs all its sweeps, whatever they do to held-out ratings.
        users, items = self.inference.users.table, self.inference.items.table
        return self._ratings.validation_score(self._ratings.predict(users, items, self._data.targets))

    @override
    def state(self) -> State:
        return self.inference.state()

    @override
    def restore(self, state: State) -> None:
        self.inference.restore(state)

    @override
    def artifacts(self) -> ModelArtifacts:
        inference, settings, data = self.inference, self._settings, self._data
        model = self._ratings.model(
            inference.items.table, inference.items.covariances, inference.users.priors[0], inference.noise
        )
        if not self._is_default:
            weights = np.array([1] * settings.factors + [0, 0], np.float32)
            items = ItemVectors(vectors=model.vectors, similarity_weights=weights)
            parts = ModelParts(items=items, ratings=model, embedder=RatingFoldIn(with_factors=True))
            return ModelArtifacts(parts, scores_are_logits=False)

        discounts = (data.reach + _POPULARITY_PRIOR) ** -settings.popularity_discount
        fitted = fit_graph_filter(data, settings.exposure_rank, settings.exclude_seen, self.tuned, discounts)
        parts = ModelParts(
            items=ItemVectors(
                vectors=fitted.item_vectors, similarity_weights=np.ones(settings.exposure_rank, np.float32)
            ),
            ratings=model,
            graph_filter=fitted.part,
            embedder=RatingFoldIn(),
            rescorer=LikingRescorer(depth=_RESCORE_DEPTH, liked_from=float(np.float32(self._ratings.mean))),
        )
        return ModelArtifacts(parts, scores_are_logits=False)
