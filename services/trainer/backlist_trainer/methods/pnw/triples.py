"""The published training: weighted BPR on triples of a user, a chosen item and a uniformly drawn unseen one."""

from collections.abc import Callable
from typing import override

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from backlist_trainer.dataset.sampling import sorted_rows, unseen_items
from backlist_trainer.fitting.method import State
from backlist_trainer.fitting.optimizer import optimizer_step
from backlist_trainer.fitting.randomness import worker_random
from backlist_trainer.fitting.tuned import Tuned
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.pnw.bases import Cmn, Gmf, NeuMf
from backlist_trainer.methods.pnw.gmf import GmfLearner
from backlist_trainer.methods.pnw.settings import PnwSettings

_GRADIENT_CLIP = 5

# Takes this worker's user rows, and a row of items for each.
Score = Callable[[Tensor, Tensor], Tensor]


class TripleTrainer:
    """Trains any base model by BPR with novelty weights, on uniformly drawn negatives."""

    def __init__(self, gmf: GmfLearner, model: Gmf | NeuMf | Cmn) -> None:
        self._gmf, self.model = gmf, model.to(gmf.worker.device)
        rate, items = gmf.settings.learning_rate, gmf.data.items
        self._optimizer = (
            torch.optim.RMSprop(model.parameters(), rate / 3, alpha=0.9, momentum=0.9, eps=1e-5)
            if isinstance(model, Cmn)
            else torch.optim.Adam(model.parameters(), rate, fused=True)
        )
        self.user_numbers = gmf.worker.tensor(gmf.data.users)
        self._users = items.row_of_value
        self._sorted_items = sorted_rows(items)

    def score(self, users: Tensor, items: Tensor) -> Tensor:
        """Returns the model's scores of a row of items for each of these rows of `Interactions`."""
        scores: Tensor = self.model(self.user_numbers[users], items)
        return scores

    def train_epoch(self, score: Score, epoch: int, report: Callable[[float], None]) -> tuple[float, float]:
        """Trains for one epoch. It returns the loss, and the share of the weights that were at their floor."""
        data, settings, weights, worker = (self._gmf.data, self._gmf.settings, self._gmf.weights, self._gmf.worker)
        random, known = worker_random(settings.seed, epoch, worker.rank), np.flatnonzero(data.reach)
        batches = worker.collectives.split_evenly(random.permutation(len(self._users)), self._gmf.batch_size)
        totals = torch.zeros(2, device=worker.device)
        for step, pairs in enumerate(batches, 1):
            others = unseen_items(self._sorted_items, self._users[pairs], known, settings.negatives, random)
            users, items = (
                worker.tensor(self._users[pairs]),
                worker.tensor(np.column_stack([data.items.values[pairs], others])),
            )
            scores, novelty = score(users, items), weights.novelty(users.unsqueeze(1), items)
            pair_weights = weights.of_gaps(novelty[:, :1] - novelty[:, 1:])
            loss = -(pair_weights * functional.logsigmoid(scores[:, :1] - scores[:, 1:])).mean(1).sum()
            (loss / self._gmf.batch_size + self.model.penalty() / worker.size).backward()
            optimizer_step(self._optimizer, worker.collectives, _GRADIENT_CLIP)
            totals += torch.stack([loss.detach(), (pair_weights == weights.least).sum() / settings.negatives])
            report(step / len(batches))
        mean_loss, least_share = (worker.collectives.sum(totals) / data.pairs).tolist()
        return mean_loss, least_share

    def state(self) -> State:
        """Returns the weights and the optimiser's state."""
        return {"model": self.model.state_dict(), "optimizer": self._optimizer.state_dict()}

    def restore(self, state: State) -> None:
        """Goes back to what `state` returned."""
        self.model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])


class PublishedGmfLearner(GmfLearner):
    """Trains the paper's GMF on triples."""

    def __init__(self, data: Interactions, settings: PnwSettings, tuned: Tuned) -> None:
        super().__init__(data, settings, tuned)
        self._model = Gmf(data.user_count, data.item_count, settings.dimensions)
        self._trainer = TripleTrainer(self, self._model)

    @override
    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.data.of_own_users(self._model.users * self._model.output).detach(), self._model.items.detach()

    @override
    def train_epoch(self, epoch: int, report: Callable[[float], None]) -> float:
        loss, self.tuned.least_weight_share = self._trainer.train_epoch(self._trainer.score, epoch, report)
        return loss

    @override
    def state(self) -> State:
        return self._trainer.state()

    @override
    def restore(self, state: State) -> None:
        self._trainer.restore(state)
