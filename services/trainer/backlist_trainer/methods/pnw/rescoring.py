"""NeuMF and CMN, whose scores are no inner products. A GMF with the same novelty weights retrieves for them."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import override

import numpy as np
import torch
from torch import Tensor

from backlist.bundle.rescorers import NetworkRescorer
from backlist.core.arrays import Ragged
from backlist_trainer.fitting.loop import run_epochs
from backlist_trainer.fitting.method import ExportableNetwork, Learner, ModelArtifacts, State
from backlist_trainer.fitting.tuned import Tuned
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.pnw.bases import Cmn, NeuMf
from backlist_trainer.methods.pnw.gmf import GmfLearner, GmfTuned
from backlist_trainer.methods.pnw.triples import TripleTrainer

_CMN_DIMENSIONS = 50
# In the default variant the network only corrects the GMF, which is by far the stronger model.
_CORRECTION = 0.1


class RescoringNetwork(torch.nn.Module):
    """Wraps NeuMF or CMN as it is served. A folded-in user keeps the GMF's scores.

    A query's state is its user's number plus one, and an item's feature is its number.
    """

    def __init__(self, model: torch.nn.Module, corrects: bool) -> None:
        super().__init__()
        self.model, self.corrects = model, corrects

    def mix(self, scores: Tensor, products: Tensor) -> Tensor:
        """Returns the network's scores, or the GMF's inner products corrected by them."""
        return products + _CORRECTION * scores if self.corrects else scores

    def forward(self, state: Tensor, features: Tensor, products: Tensor) -> Tensor:
        """Returns the logits of each query's candidates: [queries, candidates]."""
        scores = self.model((state[:, 0].long() - 1).clamp_min(0), features[:, :, 0].long())
        return torch.where(state > 0, self.mix(scores, products[:, :, 0]), products[:, :, 0])


class RescoringTuned(Tuned):
    """Holds the network's number of epochs, and the choices for the GMF that retrieves."""

    retrieval: GmfTuned = GmfTuned()


class RescoringLearner(Learner):
    """Trains a GMF to the end, and then a NeuMF or a CMN that rescores its candidates."""

    def __init__(self, gmf: GmfLearner, tuned: RescoringTuned) -> None:
        data, settings = gmf.data, gmf.settings
        run_epochs(gmf, gmf.worker)
        tuned.retrieval = gmf.tuned
        self.epochs, self.patience, self.tuned = settings.epochs, settings.patience, tuned
        self._gmf = gmf
        self._users, self._items = gmf.vectors()
        model: NeuMf | Cmn
        if settings.base == "neumf":
            model = NeuMf(data.user_count, data.item_count)
        else:
            users, items = (data.of_all_users(self._users)[:, :_CMN_DIMENSIONS], self._items[:, :_CMN_DIMENSIONS])
            model = Cmn(users, items, _neighbours(data, settings.neighbours), gmf.batch_size * settings.negatives)
        self._trainer = TripleTrainer(gmf, model)
        self._rescorer = RescoringNetwork(model, corrects=settings.variant == "default")

    def _score(self, users: Tensor, items: Tensor, products: Tensor | None = None) -> Tensor:
        if products is None:
            products = torch.einsum("bd,bkd->bk", self._users[users], self._items[items])
        # In parts, since CMN holds every neighbour of every item at once.
        size = max(1, 2**14 // items.shape[1])
        scores = [self._trainer.score(*part) for part in zip(users.split(size), items.split(size), strict=True)]
        return self._rescorer.mix(torch.cat(scores), products)

    @override
    def train_epoch(self, epoch: int, report: Callable[[float], None]) -> float:
        return self._trainer.train_epoch(self._score, epoch, report)[0]

    @override
    def validate(self) -> float:
        held_out = self._gmf.held_out

        def rescore(rows: slice, items: Tensor, products: Tensor) -> Tensor:
            return self._score(held_out.rows[rows], items, products)

        return held_out.score(self._users[held_out.rows], self._items, rescore)

    @override
    def state(self) -> State:
        return self._trainer.state()

    @override
    def restore(self, state: State) -> None:
        self._trainer.restore(state)

    @override
    def artifacts(self) -> ModelArtifacts:
        retrieval, data = self._gmf.artifacts(), self._gmf.data
        assert retrieval.parts.user_vectors is not None
        states = np.arange(1, data.user_count + 1, dtype=np.float32)[:, np.newaxis]
        features = np.arange(data.item_count, dtype=np.float32)[:, np.newaxis]
        parts = replace(
            retrieval.parts,
            user_vectors=replace(retrieval.parts.user_vectors, states=states),
            rescorer=NetworkRescorer(depth=self._gmf.settings.rescore_depth, item_features=features),
        )
        inputs = {"state": torch.ones(2, 1), "features": torch.zeros(2, 3, 1), "products": torch.ones(2, 3, 1)}
        network = ExportableNetwork(deepcopy(self._rescorer).cpu(), inputs, ["scores"])
        return replace(retrieval, parts=parts, rescorer_network=network)


def _neighbours(data: Interactions, most: int) -> Tensor:
    """Returns a random sample of each item's users from all workers, padded with -1."""
    own = (data.items.values, data.users[data.items.row_of_value])
    items, users = (
        column.cpu().numpy() for column in data.worker.collectives.concatenate(*map(data.worker.tensor, own))
    )
    order = np.random.default_rng(0).permutation(len(items))
    rows = Ragged.grouped(items[order], users[order], data.item_count)
    places = np.arange(len(items)) - rows.offsets[rows.row_of_value]
    table = np.full((data.item_count, min(most, int(rows.lengths.max()))), -1)
    table[rows.row_of_value[places < most], places[places < most]] = rows.values[places < most]
    return torch.from_numpy(table)
