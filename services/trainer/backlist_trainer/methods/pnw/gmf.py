"""What both GMF learners share: a model whose score is one inner product, and its fold-in."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from backlist.bundle.bundle import ModelParts
from backlist.bundle.embedders import LinearFoldIn
from backlist.bundle.parts import ItemVectors, UserVectors
from backlist_trainer.fitting.method import ModelArtifacts, State
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.common.ratings import as_floats, with_one
from backlist_trainer.methods.common.validation import HeldOutUsers
from backlist_trainer.methods.pnw.settings import PnwSettings
from backlist_trainer.methods.pnw.weights import NoveltyWeights

_VALIDATION_USERS = 3000
_RIDGE = 1e-3


class GmfLearner(ABC):
    def __init__(self, data: Interactions, settings: PnwSettings, tuned: State) -> None:
        self.epochs, self.patience, self.tuned = settings.epochs, settings.patience, dict(tuned)
        self.data, self.settings, self.worker = data, settings, data.worker
        self.weights = NoveltyWeights(data, settings)
        self.held_out = HeldOutUsers(data, settings.exclude_seen == "all", _VALIDATION_USERS)
        self.batch_size = settings.batch_size or int(np.clip(data.pairs // 50, 128, 4096))

    @abstractmethod
    def vectors(self) -> tuple[Tensor, Tensor]:
        """Of this worker's users, and of all items."""

    @abstractmethod
    def train_epoch(self, epoch: int, report: Callable[[float], None]) -> float: ...

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def restore(self, state: State) -> None: ...

    def validate(self) -> float:
        users, items = self.vectors()
        return self.held_out.gain(users[self.worker.tensor(self.held_out.rows)], items)

    def artifacts(self) -> ModelArtifacts:
        users, items = self.vectors()
        length = self.worker.mean(float(users.norm(dim=1).sum()), len(users))
        parts = ModelParts(
            items=ItemVectors(vectors=as_floats(items), similarity_weights=np.ones(items.shape[1], np.float32)),
            user_vectors=UserVectors(vectors=as_floats(self.data.of_all_users(users))),
            embedder=LinearFoldIn(length=length, affine_map=as_floats(self._fold_in_map(users, items))),
        )
        notes = {"gamma": self.weights.gamma, "least_weight_share": self.tuned.get("least_weight_share", 0.0)}
        return ModelArtifacts(parts, notes=notes, scores_are_logits=False)

    def _fold_in_map(self, users: Tensor, items: Tensor) -> Tensor:
        """A ridge regression from the direction of a history's items to its user, shrunk toward that direction."""
        inputs = with_one(functional.normalize(self.data.matrix.times(items))).double()
        residuals = functional.normalize(users) - inputs[:, :-1]
        gram, products = self.worker.sum(inputs.T @ inputs), self.worker.sum(inputs.T @ residuals)
        identity = torch.eye(len(gram), device=gram.device)
        solution: Tensor = torch.linalg.solve(gram + (1 + _RIDGE * gram.trace() / len(gram)) * identity, products)
        return solution + identity[:, :-1]
