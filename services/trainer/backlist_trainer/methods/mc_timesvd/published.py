"""As published: an independent time-decayed BiasSVD for each cluster, fitted by stochastic gradient descent."""

from collections.abc import Callable
from typing import override

import numpy as np
import torch
from torch import Tensor

from backlist.bundle.bundle import ModelParts
from backlist.bundle.embedders import RatingFoldIn
from backlist.bundle.parts import ItemVectors, UserVectors
from backlist.core.arrays import Array
from backlist_trainer.dataset.events import DAY
from backlist_trainer.fitting.method import Learner, ModelArtifacts, State, Task
from backlist_trainer.fitting.randomness import worker_random
from backlist_trainer.fitting.tuned import Tuned
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.common.ratings import Ratings, as_floats, with_one
from backlist_trainer.methods.mc_timesvd.clusters import find_clusters
from backlist_trainer.methods.mc_timesvd.settings import McTimeSvdSettings

PASSES_PER_EPOCH = 5
_RATE_DECAY, _BETA_RATE = 0.97, 0.1
# A step adds up its ratings' updates, which is safe while no user or item has many in it.
_MOST_PER_STEP = 8


class PerClusterLearner(Learner):
    """Fits a BiasSVD to each cluster. Clusters share nothing, so each worker fits its own without any exchange.

    A row of a table is [factors..., bias].
    """

    def __init__(self, task: Task, settings: McTimeSvdSettings, worker: Worker) -> None:
        self.epochs, self.patience = settings.epochs, settings.epochs
        self.tuned = Tuned.starting_from(task.tuned)
        self._settings, self._worker = settings, worker
        self._data = data = Interactions(task, worker)
        self._ratings = ratings = Ratings(data, standardise=False)
        self._clusters = find_clusters(task, data, settings)
        count = self._clusters.members.shape[1]
        self._labels = data.of_all_users(self._clusters.members.argmax(1))
        self._own = torch.arange(count, device=worker.device) % worker.size == worker.rank

        rows = ratings.matrix.rows
        freshness = np.zeros(len(rows.values), np.float32)
        self._decays = ratings.times is not None and settings.decay_per_day is not None
        if ratings.times is not None and settings.decay_per_day is not None:
            freshness[:] = np.exp(
                -settings.decay_per_day * (worker.collectives.largest(ratings.times.max()) - ratings.times) / DAY
            )
        arrays: list[Array] = [data.users[rows.row_of_value], rows.values, freshness]
        columns = worker.collectives.concatenate(*map(worker.tensor, arrays), ratings.values)
        own = self._own[self._labels[columns[0]]]
        self._user_of, items, self._freshness, self._values = (column[own] for column in columns)
        self._cluster_of = self._labels[self._user_of]
        self._item_of = items * count + self._cluster_of
        self._steps = (
            1
            + max(int(column.bincount(minlength=1).max()) for column in (self._user_of, self._item_of))
            // _MOST_PER_STEP
        )

        totals, sizes = (
            worker.collectives.sum(self._by_cluster(self._cluster_of, own))
            for own in (self._values, torch.ones_like(self._values))
        )
        self._means, self._betas = totals / sizes.clamp_min(1), torch.zeros_like(totals)
        self._users, self._items = (
            self._start(data.user_count, self._user_of),
            self._start(data.item_count * count, self._item_of),
        )

    def _by_cluster(self, clusters: Tensor, values: Tensor) -> Tensor:
        return values.new_zeros(len(self._own)).index_add(0, clusters, values)

    def _start(self, count: int, rated: Tensor) -> Tensor:
        """Returns a table's random start. Rows without a rating on this worker stay zero."""
        table = torch.nn.functional.pad(0.1 * torch.randn(count, self._settings.factors), (0, 1)).to(
            self._worker.device
        )
        return table * (rated.bincount(minlength=count) > 0).unsqueeze(1)

    @override
    def train_epoch(self, epoch: int, report: Callable[[float], None]) -> float:
        random = worker_random(self._settings.seed, epoch, self._worker.rank)
        for turn in range(PASSES_PER_EPOCH):
            rate = self._settings.learning_rate * _RATE_DECAY ** (epoch * PASSES_PER_EPOCH + turn)
            order = self._worker.tensor(random.permutation(len(self._values)))
            squares = sum(self._step(batch, rate) for batch in order.tensor_split(self._steps))
            report((turn + 1) / PASSES_PER_EPOCH)
        self._loss = self._worker.collectives.mean(float(squares), len(self._values))
        return self._loss

    def _step(self, batch: Tensor, rate: float) -> Tensor:
        penalty = self._settings.regularization
        users, items, clusters, freshness = (
            self._user_of[batch],
            self._item_of[batch],
            self._cluster_of[batch],
            self._freshness[batch],
        )
        user, item = self._users.index_select(0, users), self._items.index_select(0, items)
        products, boosts = (torch.linalg.vecdot(user[:, :-1], item[:, :-1]), 1 + self._betas[clusters] * freshness)
        errors = self._values[batch] - self._means[clusters] - user[:, -1] - item[:, -1] - boosts * products
        for table, rows, own, other in ((self._users, users, user, item), (self._items, items, item, user)):
            table.index_add_(
                0, rows, rate * (errors.unsqueeze(1) * with_one(other[:, :-1] * boosts.unsqueeze(1)) - penalty * own)
            )
        # One number takes the updates of a whole cluster, so they are capped at what a hundred ratings would give.
        counts = self._by_cluster(clusters, torch.ones_like(errors))
        pulls = self._by_cluster(clusters, errors * freshness * products) - penalty * self._betas * counts
        self._betas += rate * _BETA_RATE * pulls * (100 / counts.clamp_min(100))
        return torch.dot(errors, errors)

    @override
    def validate(self) -> float:
        return -self._loss  # The paper runs all its passes.

    @override
    def state(self) -> State:
        return {
            "tables": [self._worker.collectives.sum(table.clone()) for table in (self._users, self._items, self._betas)]
        }

    @override
    def restore(self, state: State) -> None:
        users, items, betas = (table.to(self._worker.device) for table in state["tables"])
        self._users, self._betas = users * self._own[self._labels].unsqueeze(1), betas * self._own
        self._items = items * self._own.repeat(self._data.item_count).unsqueeze(1)

    @override
    def artifacts(self) -> ModelArtifacts:
        """Gives each item's vector a block for each cluster. A user's is zero outside their own block."""
        users, items, betas = self.state()["tables"]
        count, factors = len(self._own), self._settings.factors
        items = items.view(-1, count, factors + 1)
        items[..., :-1] *= (1 + betas * self._decays).unsqueeze(1)  # Lists are for now, when nothing has faded.
        items[..., -1] += self._means
        items = with_one(items)
        # Gradient descent's penalty grows with a user's ratings, and the fold-in's prior stands in for it.
        penalty = self._settings.regularization * self._ratings.count / self._data.population
        model = self._ratings.model(
            items,
            items.new_zeros(1, factors + 1, factors + 1).expand(len(items), -1, -1),
            users.new_full((factors + 1,), 1 / penalty),
            1.0,
        )
        blocks = users.new_zeros(len(users), count, factors + 2)
        blocks[torch.arange(len(users)), self._labels] = with_one(users)
        vectors, weights = as_floats(blocks.flatten(1)), np.tile(np.array([1] * factors + [0, 0], np.float32), count)
        parts = ModelParts(
            items=ItemVectors(vectors=model.vectors, similarity_weights=weights),
            user_vectors=UserVectors(vectors=vectors, states=vectors),
            ratings=model,
            clusters=self._clusters.part,
            embedder=RatingFoldIn(with_factors=True, separate_clusters=True),
        )
        return ModelArtifacts(parts, scores_are_logits=False)
