"""Fits TFPGM. The published variant ranks by predicted rating, the default by exposure times the chance of liking."""

from collections.abc import Callable

import numpy as np

from backlist_trainer.fitting.method import ModelArtifacts, State, Task
from backlist_trainer.methods.common.graph_filter import fit_exposure
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.common.ratings import Ratings
from backlist_trainer.methods.tfpgm.inference import Inference
from backlist_trainer.methods.tfpgm.settings import TfpgmSettings
from backlist_trainer.fitting.worker import Worker

SWEEPS_PER_EPOCH = 5
_POPULARITY_PRIOR = 10
_RESCORE_DEPTH = 90


class TfpgmLearner:
    def __init__(self, task: Task, settings: TfpgmSettings, worker: Worker) -> None:
        self.epochs, self.patience, self.tuned = settings.epochs, 1, dict(task.tuned)
        self._settings, self._is_default = settings, settings.variant == "default"
        self._data = Interactions(task, worker)
        # The paper has no global mean.
        self._ratings = Ratings(self._data, standardise=self._is_default, centre=self._is_default)
        self.inference = Inference(self._ratings, settings)

    def train_epoch(self, epoch: int, report: Callable[[float], None]) -> float:
        for sweep in range(SWEEPS_PER_EPOCH):
            self.inference.sweep()
            report((sweep + 1) / SWEEPS_PER_EPOCH)
        self._bound = self.inference.bound() / self._ratings.count
        return -self._bound

    def validate(self) -> float:
        if not self._is_default:
            return self._bound  # The paper runs all its sweeps, whatever they do to held-out ratings.
        users, items = self.inference.users.table, self.inference.items.table
        return self._ratings.validation_score(self._ratings.predict(users, items, self._data.targets))

    def state(self) -> State:
        return self.inference.state()

    def restore(self, state: State) -> None:
        self.inference.restore(state)

    def artifacts(self) -> ModelArtifacts:
        inference, settings, data = self.inference, self._settings, self._data
        arrays = self._ratings.serving_arrays(
            inference.items.table, inference.items.covariances, inference.users.priors[0], inference.noise
        )
        state_width = 2 * inference.items.table.shape[1]
        if not self._is_default:
            similarity = np.array([1] * settings.factors + [0, 0], np.float32)
            vectors = arrays["item_rating_vectors"]
            return ModelArtifacts(
                vectors,
                similarity,
                "ratings",
                {"query": ["rating"]},
                arrays,
                state_width=state_width,
                scores_are_logits=False,
            )

        discounts = (data.reach + _POPULARITY_PRIOR) ** -settings.popularity_discount
        exposure = fit_exposure(data, settings.exposure_rank, settings.exclude_seen == "all", self.tuned, discounts)
        arrays |= exposure.arrays
        arrays["liked_from"] = np.array([self._ratings.mean], np.float32)
        return ModelArtifacts(
            exposure.item_vectors,
            np.ones(settings.exposure_rank, np.float32),
            "ratings",
            {"query": ["exposure"], "recency": exposure.recency},
            arrays,
            state_width=state_width,
            rescore_depth=_RESCORE_DEPTH,
            scores_are_logits=False,
        )
