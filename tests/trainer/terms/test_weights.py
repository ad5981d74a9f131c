"""The weights are fitted on made-up choices whose true weights are known."""

import numpy as np
import pytest

from backlist_trainer.terms.features import Features, Variant
from backlist_trainer.terms.weights import Weights, choose_weights

VARIANTS = [
    Variant("method"),
    Variant("neighbours"),
    Variant("neighbours", 0.7, 1.4),
    Variant("content"),
    Variant("popularity"),
]


def choices(true_weights, cases=4000, candidates=100):
    random = np.random.default_rng(0)
    columns = random.normal(size=(len(VARIANTS), cases, candidates)).astype(np.float32)
    chosen = (np.tensordot(true_weights, columns, 1) + random.gumbel(size=(cases, candidates))).argmax(1)
    offsets, rows = candidates * np.arange(cases + 1), np.arange(cases)
    return Features(
        offsets, dict(zip(VARIANTS, columns.reshape(len(VARIANTS), -1), strict=True)), offsets[:-1] + chosen, rows, rows
    )


def test_the_true_weights_and_the_true_variant_are_found():
    weights, temperature = choose_weights(choices([0.5, 0, 1.0, 0, -0.5]))
    assert temperature == pytest.approx(2, rel=0.1)
    assert weights == pytest.approx(Weights(2, -1, 0, neighbour_decay=0.7, neighbour_power=1.4), rel=0.1)


def test_noise_and_harmful_terms_get_no_weight():
    assert choose_weights(choices([1.0, 0, 0, -0.5, 0]))[0] == Weights()


def test_a_few_cases_are_enough_for_a_strong_term():
    assert choose_weights(choices([0.5, 1.0, 0, 0, 0], cases=40))[0].neighbours > 0


@pytest.mark.parametrize("neighbours", [2.0, 1000.0])
def test_a_useless_method_keeps_a_small_positive_weight(neighbours):
    weights, temperature = choose_weights(choices([-0.2, neighbours, 0, 0, 0]))
    assert 1 < temperature < 20
    assert 1.5 < weights.neighbours / temperature < np.inf
