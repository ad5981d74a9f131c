"""Negatives that a batch shares."""

import numpy as np
import pytest

from backlist_trainer.methods.common.negatives import NegativeSampler


def test_negatives_are_distinct_and_their_weighted_counts_unbiased():
    weights = np.array([0, 100, *np.linspace(1, 3, 38)])
    sampler, totals = NegativeSampler(weights, 10, np.random.default_rng(0)), np.zeros(40)
    for _ in range(4000):
        items, corrections = sampler.draw()
        assert len(set(items)) == 10
        totals[items] += np.exp(corrections) / 4000
    assert totals == pytest.approx(np.sign(weights), abs=0.12)
