"""What both GMF learners share: a model whose score is one inner product, and its fold-in."""

from abc import abstractmethod
from typing import override

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from backlist.bundle.bundle import ModelParts
from backlist.bundle.embedders import LinearFoldIn
from backlist.bundle.parts import ItemVectors, UserVectors
from backlist_trainer.fitting.method import Learner, ModelArtifacts
from backlist_trainer.fitting.tuned import Tuned
from backlist_trainer.methods.common.held_out_users import HeldOutUsers
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.common.ratings import as_floats, with_one
from backlist_trainer.methods.pnw.settings import PnwSettings
from backlist_trainer.methods.pnw.weights import NoveltyWeights

_VALIDATION_USERS = 3000
_RIDGE = 1e-3


class GmfTuned(Tuned):
    """Holds, beside the number of epochs, a figure of the best one for the manifest."""

    least_weight_share: float = 0.0  # The share of the pairs whose novelty weight was at its floor.


class GmfLearner(Learner):
    """Validates a GMF and makes its parts, however a subclass trains it."""

    tuned: GmfTuned

    def __init__(self, data: Interactions, settings: PnwSettings, tuned: Tuned) -> None:
        self.epochs, self.patience = settings.epochs, settings.patience
        self.tuned = GmfTuned.starting_from(tuned)
        self.data, self.settings, self.worker = data, settings, data.worker
        self.weights = NoveltyWeights(data, settings)
        self.held_out = HeldOutUsers(data, settings.exclude_seen, _VALIDATION_USERS)
        self.batch_size = settings.batch_size or int(np.clip(data.pairs // 50, 128, 4096))

    @abstractmethod
    def vectors(self) -> tuple[Tensor, Tensor]:
        """Returns the vectors of this worker's users, and those of all items."""

    @override
    def validate(self) -> float:
        users, items = self.vectors()
        return self.held_out.score(users[self.held_out.rows], items)

    @override
    def artifacts(self) -> ModelArtifacts:
        users, items = self.vectors()
        length = self.worker.collectives.mean(float(users.norm(dim=1).sum()), len(users))
        parts = ModelParts(
            items=ItemVectors(vectors=as_floats(items), similarity_weights=np.ones(items.shape[1], np.float32)),
            user_vectors=UserVectors(vectors=as_floats(self.data.of_all_users(users))),
            embedder=LinearFoldIn(length=length, affine_map=as_floats(self._fold_in_map(users, items))),
        )
        notes = {"gamma": self.weights.gamma, "least_weight_share": self.tuned.least_weight_share}
        return ModelArtifacts(parts, notes=notes, scores_are_logits=False)

    def _fold_in_map(self, users: Tensor, items: Tensor) -> Tensor:
        """Fits a ridge regression from a history's direction to its user's, shrunk toward the identity."""
        inputs = with_one(functional.normalize(self.data.matrix.times(items))).double()
        residuals = functional.normalize(users) - inputs[:, :-1]
        gram, products = (
            self.worker.collectives.sum(inputs.T @ inputs),
            self.worker.collectives.sum(inputs.T @ residuals),
        )
        identity = torch.eye(len(gram), device=gram.device)
        solution: Tensor = torch.linalg.solve(gram + (1 + _RIDGE * gram.trace() / len(gram)) * identity, products)
        return solution + identity[:, :-1]
