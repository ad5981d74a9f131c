"""Cosine K-means on users' attributes, ratings and TF-IDF genre preferences."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from backlist.bundle.embedders import UserClusters
from backlist.core.arrays import Floats
from backlist.core.attributes import AttributeCoder
from backlist_trainer.dataset.events import Table, category_matrix
from backlist_trainer.fitting.method import Task
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.common.ratings import as_floats
from backlist_trainer.methods.mc_timesvd.settings import McTimeSvdSettings

_MAX_ROUNDS = 20
_SETTLED_SHARE = 0.01
_ATTRIBUTE_WEIGHT = 0.5
# A cluster's figures count as if it also had this many average users.
_ITEM_PRIOR, _ATTRIBUTE_PRIOR = 5, 10


@dataclass(frozen=True)
class Clusters:
    """Holds each user's cluster, and how often each cluster chose each item."""

    members: Tensor  # [this worker's users, clusters], one-hot.
    rates: Tensor  # [items, clusters], the share of a cluster's users who chose the item.
    part: UserClusters  # For the encoder's soft membership.


def find_clusters(task: Task, data: Interactions, settings: McTimeSvdSettings) -> Clusters:
    """Clusters all workers' users by spherical k-means, and fits the naive Bayes model that places newcomers."""
    worker = data.worker
    coder, all_attributes = _attribute_matrix(task.users if settings.multi_source else None, data.user_count)
    attributes = worker.tensor(all_attributes[data.users])
    users = _Users(task, data, attributes, settings)
    members = users.k_means(min(settings.clusters, data.population), np.random.default_rng(settings.seed))

    sizes = worker.collectives.sum(members.sum(0))
    overall = worker.tensor(np.maximum(data.reach, 1) / data.population).float().unsqueeze(1)
    rates = (worker.collectives.sum(data.matrix.transposed_times(members)) + _ITEM_PRIOR * overall) / (
        sizes + _ITEM_PRIOR
    )
    counts = worker.collectives.sum(attributes.T @ members)
    shares = counts.sum(1, keepdim=True).clamp_min(1) / data.population
    attribute_logs = as_floats(((counts + _ATTRIBUTE_PRIOR * shares) / (sizes + _ATTRIBUTE_PRIOR)).log())
    size_logs = as_floats(sizes.clamp_min(1e-3).log())
    part = UserClusters(
        attribute_columns=coder.spec,
        size_logs=size_logs,
        attribute_logs=attribute_logs,
        item_logs=as_floats((rates / rates.sum(0)).log()),
        user_logs=all_attributes @ attribute_logs,
    )
    return Clusters(members, rates, part)


def _attribute_matrix(users: Table | None, count: int) -> tuple[AttributeCoder, Floats]:
    attributes = users.attributes if users else {}
    coder = AttributeCoder.fit(
        {name: {value: len(rows) for value, rows in values.items()} for name, values in attributes.items()}
    )
    matrix = np.zeros((count, coder.width), np.float32)
    for name, values in attributes.items():
        for value, rows in values.items():
            if (column := coder.column(name, value)) is not None:
                matrix[rows, column] = 1
    return coder, matrix


class _Users:
    """Holds users as unit vectors, each with a sparse part (the ratings) and a dense one (attributes and genres)."""

    def __init__(self, task: Task, data: Interactions, attributes: Tensor, settings: McTimeSvdSettings) -> None:
        self._data, self._worker = data, data.worker
        tensor, rows = self._worker.tensor, self._worker.tensor(data.items.row_of_value)
        assert data.ratings is not None
        ratings = tensor(data.ratings).nan_to_num(
            self._worker.collectives.mean(np.nansum(data.ratings, dtype=float), np.isfinite(data.ratings).sum())
        )
        squares = ratings.new_zeros(len(data.users)).index_add(0, rows, ratings.square()).clamp_min(1e-12)
        genres = tensor(
            category_matrix(task.items.attributes if task.items and settings.multi_source else {}, data.item_count)
        )
        preferences = genres.new_zeros(len(data.users), 0)
        if genres.numel():
            per_genre = genres.sum(0).clamp_min(1)
            preferences = functional.normalize(data.matrix.times(genres), p=1) * (per_genre.sum() / per_genre).log()
        if settings.variant == "default":
            # As published, the ratings are 99% of a vector, and the other sources count for nothing.
            ratings, squares = ratings / squares.sqrt()[rows], torch.ones_like(squares)
            attributes, preferences = (
                _ATTRIBUTE_WEIGHT * functional.normalize(attributes),
                functional.normalize(preferences),
            )
        dense = torch.cat([attributes, preferences], 1)
        lengths = (squares + dense.square().sum(1)).sqrt()
        self._ratings, self._dense = ratings / lengths[rows], dense / lengths.unsqueeze(1)

    def k_means(self, count: int, random: np.random.Generator) -> Tensor:
        labels = self._cosines(self._centroids(self._seeds(count, random))).argmax(1)
        for _ in range(_MAX_ROUNDS):
            before, labels = (
                labels,
                self._cosines(self._centroids(functional.one_hot(labels, count).float())).argmax(1),
            )
            if self._worker.collectives.mean(float((labels != before).sum()), len(labels)) < _SETTLED_SHARE:
                break
        return functional.one_hot(labels, count).float()

    def _seeds(self, count: int, random: np.random.Generator) -> Tensor:
        """Seeds by k-means++. Each draw is an exponential race over all users, so that sharding changes none."""
        seeds = self._dense.new_zeros(len(self._dense), count)
        distances = torch.ones(len(seeds), device=seeds.device)
        for cluster in range(count):
            times = self._worker.tensor(random.exponential(size=self._data.user_count)[self._data.users])
            speeds = distances.clamp_min(1e-6) / times
            seeds[:, cluster] = speeds == self._worker.collectives.largest(float(speeds.max()))
            distances = distances.minimum(1 - self._cosines(self._centroids(seeds[:, cluster : cluster + 1]))[:, 0])
        return seeds

    def _centroids(self, members: Tensor) -> Tensor:
        sums = torch.cat([self._data.matrix.transposed_times(members, self._ratings), self._dense.T @ members])
        return functional.normalize(self._worker.collectives.sum(sums), dim=0)

    def _cosines(self, centroids: Tensor) -> Tensor:
        items = self._data.item_count
        return self._data.matrix.times(centroids[:items], self._ratings) + self._dense @ centroids[items:]
