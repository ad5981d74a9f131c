"""The baselines that only the papers' comparisons need. The rerankers reorder each user's row of candidates."""

import numpy as np
import torch

from backlist.core.arrays import Array, Ragged
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.common.least_squares import inverse, times_vectors
from backlist_trainer.methods.common.sparse import Sparse

_PRA_SAMPLE, _PRA_SPARE, _PRA_STEPS = 15, 10, 20
_ACCURATE_SHARE = 0.1


def pra(candidates: Array, popularity: Array, histories: Ragged, count: int) -> Array:
    """Swaps items in, until a list's popularity (mean plus spread) is that of a sample of its user's history."""
    random, rows = np.random.default_rng(0), np.arange(len(candidates))
    samples = (popularity[random.permutation(histories[row])[:_PRA_SAMPLE]] for row in range(len(rows)))
    targets = np.array([sample.mean() + sample.std() if len(sample) else 0 for sample in samples])[:, None, None]
    items = candidates[:, : count + _PRA_SPARE].copy()
    for _ in range(_PRA_STEPS):
        listed, spare = popularity[items[:, :count, None]], popularity[items[:, None, count:]]
        means = (listed.sum(1, keepdims=True) - listed + spare) / count
        squares = ((listed**2).sum(1, keepdims=True) - listed**2 + spare**2) / count
        errors = np.abs(means + np.sqrt(np.maximum(squares - means**2, 0)) - targets).reshape(len(rows), -1)
        helps = rows[errors.min(1) < np.abs(listed.mean(1) + listed.std(1) - targets[:, 0])[:, 0] - 1e-9]
        out, into = np.divmod(errors.argmin(1)[helps], _PRA_SPARE)
        items[helps, out], items[helps, count + into] = items[helps, count + into], items[helps, out]
    return items[:, :count]


def five_d(candidates: Array, scores: Array, sample: Array) -> tuple[Array, Array]:
    """5D-Pop's and 5D-RR_ACC's orders. `sample` holds some users' scores for every item; candidates are best first."""

    def standardised(values: Array) -> Array:
        return np.asarray((values - values.mean(1, keepdims=True)) / values.std(1, keepdims=True))

    means, spreads = standardised(sample).mean(0), standardised(sample).std(0) + 1e-9
    appeal, (low, high) = (means - means.min()) / np.ptp(means), (1e-9, 1.0)
    for _ in range(60):  # Shares of at least 1, which add up to three for each item.
        middle = (low * high) ** 0.5
        low, high = (middle, high) if np.maximum(1, appeal / middle).mean() > 3 else (low, middle)
    own = np.maximum(1, appeal / high)[candidates] * (standardised(scores) - means[candidates]) / spreads[candidates]
    by_popularity, places = np.argsort(-own), np.arange(candidates.shape[1])
    products = (places + 1) * (by_popularity.argsort() + 1)
    blended = np.argsort(products + products.max() * (places >= _ACCURATE_SHARE * len(places)), kind="stable")
    return np.take_along_axis(candidates, by_popularity, 1), np.take_along_axis(candidates, blended, 1)


def weighted_als(
    pairs: Ragged, items: int, targets: Array, weights: Array, elsewhere: float, factors: int, penalty: float
) -> Array:
    """All users' scores for all items. Every other pair has a target of 0 and the weight `elsewhere`."""
    matrix = Sparse(pairs, items, Worker())
    extra, weighted = (torch.tensor(own, dtype=torch.float32) for own in (weights - elsewhere, weights * targets))
    torch.manual_seed(0)
    tables = [torch.empty(0), 0.1 * torch.randn(items, factors)]
    for side in [0, 1] * 6:
        product, other = (matrix.times, matrix.transposed_times)[side], tables[1 - side]
        moments = (other.unsqueeze(2) * other.unsqueeze(1)).flatten(1)
        grams = product(moments, extra).view(-1, factors, factors) + elsewhere * other.T @ other
        totals = product(torch.ones(len(other), 1), extra) + elsewhere * len(other) + 1e-3
        tables[side] = times_vectors(
            inverse(grams + penalty * totals.unsqueeze(2) * torch.eye(factors)), product(other, weighted)
        )
    return (tables[0] @ tables[1].T).numpy()


def allrank_pop(pairs: Ragged, popularity: Array) -> Array:
    weights = popularity[pairs.values] ** -0.9
    return weighted_als(
        pairs, len(popularity), np.full(len(weights), 1 - 0.4), weights / weights.mean(), 0.005, 50, 0.01
    )


def pmf(pairs: Ragged, items: int, ratings: Array) -> Array:
    mean = float(ratings.mean())
    return mean + weighted_als(pairs, items, ratings - mean, np.ones(len(ratings)), 0, 10, 0.12)


def user_knn(pairs: Ragged, items: int, ratings: Array, neighbours: int = 50) -> Array:
    """A user's mean, plus the mean deviation of their nearest users, by the cosine of those deviations."""
    users = pairs.row_of_value
    means = (np.bincount(users, ratings) / pairs.lengths).astype(np.float32)[:, None]
    deviations, rated = np.zeros((2, len(pairs), items), np.float32)
    deviations[users, pairs.values], rated[users, pairs.values] = ratings - means[users, 0], 1
    units = deviations / (np.linalg.norm(deviations, axis=1, keepdims=True) + 1e-9)
    similarities = units @ units.T - np.eye(len(units), dtype=np.float32)
    similarities *= (similarities >= np.partition(similarities, -neighbours)[:, [-neighbours]]) & (similarities > 0)
    return np.asarray(means + similarities @ deviations / (similarities @ rated + 1e-9))
