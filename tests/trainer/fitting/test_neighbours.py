import numpy as np
import pytest

from backlist.core.arrays import Ragged
from backlist_trainer.fitting import neighbours
from backlist_trainer.fitting.worker import Worker

CHOSEN = np.random.default_rng(0).random((400, 30)) < np.linspace(0, 0.4, 30)


def fitted(histories, items):
    term, weights = neighbours.fit_neighbours(Ragged.of(histories), items, Worker()), np.zeros((items, items))
    weights[term.items.row_of_value, term.items.values] = term.strengths
    return weights


@pytest.mark.parametrize("batch", [7, 1000])
def test_neighbours_solve_their_non_negative_ridge_regression(monkeypatch, batch):
    monkeypatch.setattr(neighbours, "_NUMBERS_PER_BATCH", batch * 128**2)
    weights = fitted([np.flatnonzero(row) for row in CHOSEN], 30)
    gram = CHOSEN.T @ (CHOSEN * CHOSEN.sum(1, keepdims=True).clip(1) ** -0.35)
    gradients = gram - (gram + np.diag(16 + 0.3 * gram.diagonal())) @ weights
    np.fill_diagonal(gradients, 0)
    # At the optimum a positive weight has no gradient, and a zero one is pushed downward.
    assert not weights.diagonal().any()
    assert (weights > 0).sum() > 300
    assert np.abs(gradients[weights > 0]).max() < 0.01 * gram.max()
    assert gradients[weights == 0].max() < 0.01 * gram.max()


def test_a_large_catalogue_has_fewer_predictors_for_each_item(monkeypatch):
    monkeypatch.setattr(neighbours, "_TABLE_ENTRIES", 100 * 25)
    chosen = np.random.default_rng(0).random((300, 100)) < 0.05
    assert (fitted([np.flatnonzero(row) for row in chosen], 100) > 0).sum(0).max() == 25


def test_items_that_nobody_chose_together_have_no_neighbours():
    assert not fitted([[0], [1], []], 3).any()
