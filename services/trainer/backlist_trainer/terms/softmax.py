"""Softmax regression (the conditional logit model) over each case's candidates, by Newton's method."""

from dataclasses import dataclass

import numpy as np

from backlist.core.arrays import Array, Floats, Ints
from backlist.core.kernels import kernel
from backlist.limits import DEFAULT_COUNT
from backlist_trainer.terms.features import Features

# It keeps the weights finite where some separate the targets perfectly.
_RIDGE = 0.02
_MOST_STEPS, _TOLERANCE = 50, 1e-3


@dataclass(frozen=True)
class Regression:
    """Holds fitted weights, and how well they predict each target."""

    weights: Array  # [columns]
    likelihoods: Array  # [targets], each one's log probability among its case's candidates.
    gains: Array  # [targets], each one's hit plus its discounted gain, in a list of the usual length.


def regress(features: Features, columns: Floats, least: Array, start: Array) -> Regression:
    """Finds the most likely weights of these columns, [candidates, columns], that are at least `least`."""
    counts, chosen = np.bincount(features.owners), columns[features.targets].astype(np.float64)

    def at(weights: Array) -> tuple[float, Array, Array, Array]:
        normalisers, means, covariance = _moments(columns, weights.astype(np.float32), features.offsets, counts)
        likelihoods = chosen @ weights - normalisers[features.owners]
        gradient = chosen.sum(0) - means - _RIDGE * weights
        return float(likelihoods.sum() - _RIDGE * weights @ weights / 2), gradient, covariance, likelihoods

    weights = np.maximum(start, least)
    objective, gradient, covariance, likelihoods = at(weights)
    for _ in range(_MOST_STEPS):
        free, step = np.flatnonzero((weights > least) | (gradient > 0)), np.zeros(len(weights))
        step[free] = np.linalg.solve(covariance[np.ix_(free, free)] + _RIDGE * np.eye(len(free)), gradient[free])
        while (
            step @ gradient > _TOLERANCE and (trial := at(moved := np.maximum(weights + step, least)))[0] <= objective
        ):
            step /= 2
        if not step @ gradient > _TOLERANCE:
            break
        weights, (objective, gradient, covariance, likelihoods) = moved, trial
    ranks = _ranks(columns @ weights.astype(np.float32), features.offsets, features.owners, features.targets)
    return Regression(weights, likelihoods, (ranks <= DEFAULT_COUNT) * (1 + 1 / np.log2(ranks + 1)))


@kernel
def _moments(columns: Floats, weights: Floats, offsets: Ints, counts: Ints) -> tuple[Array, Array, Array]:
    """Returns each case's log normaliser, and the columns' means and covariances under its softmax.

    The last two are summed over the cases, each as often as `counts` says.
    """
    width = len(weights)
    normalisers, means, covariance = np.empty(len(counts)), np.zeros(width), np.zeros((width, width))
    for case in range(len(counts)):
        own = np.ascontiguousarray(columns[offsets[case] : offsets[case + 1]].T)
        logits = np.zeros(own.shape[1], np.float32)
        for column in range(width):
            logits += weights[column] * own[column]
        shares = np.exp(logits - logits.max())
        normalisers[case] = logits.max() + np.log(np.float64(shares.sum()))
        shares /= shares.sum()
        for column in range(width):
            mean = (shares * own[column]).sum()
            means[column] += counts[case] * mean
            own[column] -= mean
            for other in range(column + 1):
                covariance[column, other] += counts[case] * (shares * own[column] * own[other]).sum()
                covariance[other, column] = covariance[column, other]
    return normalisers, means, covariance


@kernel
def _ranks(logits: Floats, offsets: Ints, owners: Ints, positions: Ints) -> Ints:
    """Ranks the logit at each position within its row, counting from 1. A tie counts against it."""
    ranks = np.empty(len(positions), np.int64)
    for target in range(len(positions)):
        own, row, rank = logits[positions[target]], logits[offsets[owners[target]] : offsets[owners[target] + 1]], 0
        for place in range(len(row)):
            rank += row[place] >= own
        ranks[target] = rank
    return ranks
