"""The default GMF: unit vectors from a spectral start, and BPR against each user's hardest unseen items.

The second item of a pair is the soft maximum of many negatives, and its novelty is their mean by the same shares.
"""

import math
from collections.abc import Callable
from typing import override

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from backlist.core.arrays import Array, Ints, Ragged
from backlist.core.kernels import kernel
from backlist_trainer.fitting.devices import prefetch
from backlist_trainer.fitting.method import State
from backlist_trainer.fitting.randomness import shared_random, worker_random
from backlist_trainer.fitting.tuned import Tuned
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.common.negatives import NegativeSampler, distinct_rows, log_sum_of_negatives
from backlist_trainer.methods.common.sparse_embedding import SparseEmbedding
from backlist_trainer.methods.pnw.gmf import GmfLearner
from backlist_trainer.methods.pnw.settings import PnwSettings


class FastGmfLearner(GmfLearner):
    """Trains the default GMF by weighted BPR against negatives that a batch shares."""

    def __init__(self, data: Interactions, settings: PnwSettings, tuned: Tuned) -> None:
        super().__init__(data, settings, tuned)
        # A perfect model lifts a user's items by ln(catalogue / history), and cosines have to span that.
        lift = math.log(np.count_nonzero(data.reach) * data.population / data.pairs)
        self._scale = settings.scale or min(3 + 1.3 * lift, 14)
        self._margin = math.log(max(np.count_nonzero(data.reach) / settings.hardest_of, 1))
        # This many of a user's items share one pass over the negatives.
        self._group = int(np.clip(data.pairs / data.population / 4, 4, 16))
        basis, squares = data.spectrum(settings.dimensions)
        items = functional.normalize(basis * squares.sqrt()) + 1e-3 * torch.randn(basis.shape).to(basis.device)
        self._items = SparseEmbedding(items, self.worker)
        users = functional.normalize(data.matrix.times(basis * data.item_scales + 1e-6 * items))
        self._users = SparseEmbedding(users, self.worker, shared=False)
        self._scratch = np.full(max(data.item_count, len(data.users)), -1)
        self._strengths = data.strengths.astype(np.float32)

    @override
    def vectors(self) -> tuple[Tensor, Tensor]:
        return self._scale * functional.normalize(self._users.weights), functional.normalize(self._items.weights)

    @override
    def train_epoch(self, epoch: int, report: Callable[[float], None]) -> float:
        settings, worker, items = self.settings, self.worker, self.data.items
        random = worker_random(settings.seed, epoch, worker.rank)
        sampler = NegativeSampler(self.data.reach > 0, settings.shared_negatives, shared_random(settings.seed, epoch))
        users = items.row_of_value
        starts = np.flatnonzero((np.arange(len(users)) - items.offsets[users]) % self._group == 0)
        groups = Ragged(np.argsort(users + random.random(len(users))), np.append(starts, len(users)))
        batches = worker.collectives.split_evenly(
            random.permutation(len(groups)), max(1, self.batch_size // self._group)
        )
        totals = torch.zeros(2, device=worker.device)
        prepared = (self._prepare(groups.take(batch), users[starts[batch]], sampler) for batch in batches)
        for step, tensors in enumerate(prefetch(prepared, worker.device), 1):
            totals += self._step(*tensors)
            report(step / len(batches))
        self._items.exchange()
        loss, self.tuned.least_weight_share = (worker.collectives.sum(totals) / self.data.pairs).tolist()
        return float(loss)

    def _prepare(self, groups: Ragged, users: Ints, sampler: NegativeSampler) -> list[Tensor]:
        seen, (negatives, corrections) = self.data.items, sampler.draw()
        rows, places = distinct_rows(np.concatenate([negatives, seen.values[groups.values]]), self._scratch)
        accidental_hits = _accidental_hits(seen.values, seen.offsets, users, negatives, self._scratch)
        arrays: list[Array] = [
            *distinct_rows(users, self._scratch),
            rows,
            places[len(negatives) :],
            groups.row_of_value,
        ]
        return self.worker.tensors(*arrays, self._strengths[groups.values], corrections, accidental_hits)

    def _step(self, *tensors: Tensor) -> Tensor:
        user_rows, user_places, rows, places, groups, strengths, corrections, accidental_hits = tensors
        users, items = (self._users.read(user_rows, user_places), self._items.read(rows, places, len(corrections)))
        queries = self._scale * users.vectors
        hardest, shares = log_sum_of_negatives(queries, items.negatives, corrections, accidental_hits)
        margins = (
            (queries.index_select(0, groups) * items.vectors).sum(1) - hardest.index_select(0, groups) + self._margin
        )

        own = user_rows[user_places]
        usual = (self.weights.novelty(own.unsqueeze(1), rows[: len(corrections)]) * shares).sum(1)
        weights = self.weights.of_gaps(self.weights.novelty(own[groups], rows[places]) - usual[groups])
        loss = -(weights * strengths * functional.logsigmoid(margins)).sum()
        loss.backward()
        self._users.update(users, self.settings.row_learning_rate)
        self._items.update(items, self.settings.row_learning_rate)
        return torch.stack([loss.detach(), (weights == self.weights.least).sum()])

    @override
    def state(self) -> State:
        return {"items": self._items.state(), "users": list(map(self.data.of_all_users, self._users.state()))}

    @override
    def restore(self, state: State) -> None:
        self._items.restore(state["items"])
        self._users.restore(list(map(self.data.of_own_users, state["users"])))


@kernel
def _accidental_hits(items: Ints, offsets: Ints, users: Ints, negatives: Ints, places: Ints) -> Ints:
    """Finds where the table of users by negatives has an item of its user. `places` is scratch space, all -1."""
    for place, item in enumerate(negatives):
        places[item] = place
    accidental_hits, count = np.empty(len(users) * len(negatives) + 1, np.int64), 0
    for row, user in enumerate(users):
        for item in items[offsets[user] : offsets[user + 1]]:
            accidental_hits[count] = row * len(negatives) + places[item]
            count += places[item] >= 0
    for item in negatives:
        places[item] = -1
    return accidental_hits[:count]
