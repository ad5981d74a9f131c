import numpy as np
import pytest

from backlist.core.choices import MODES
from backlist.core.queries import Source
from backlist_ranker.selection.options import resolve_options
from backlist_trainer.publishing.calibration import XS, furthest_x, loss_bounds
from support import METHODS, trained


def chosen(luck, rates=0.02):
    """The true loss grows evenly, from nothing at x = 1 to twice the rate at x = -1."""
    hits = luck[:, np.newaxis] >= np.multiply.outer(rates, 1 - XS)
    return furthest_x(loss_bounds(hits[:, 0], hits, np.arange(len(luck))), 0.01)


def even_luck(cases):
    return np.arange(cases) * 0.618034 % 1


def test_a_small_validation_set_gives_a_cautious_x():
    assert 1 == chosen(even_luck(100)) > chosen(even_luck(1000)) > chosen(even_luck(100_000)) > 0.5
    assert chosen(even_luck(100_000)) < 0.55


def test_a_loss_that_drifts_over_the_validation_period_gives_a_cautious_x():
    luck, rates = even_luck(100_000), np.linspace(0, 0.04, 100_000)
    assert chosen(luck, rates) > chosen(luck, np.random.default_rng(0).permutation(rates)) + 0.08


@pytest.mark.parametrize("method", METHODS)
def test_calibration_sees_the_lists_that_a_server_gives(dataset, method):
    predictions = trained(dataset, method).validation
    for mode in MODES:
        options = resolve_options(predictions.bundle.manifest, mode=mode)._replace(kind_xs=())
        served, seen = predictions.served(options), next(predictions.lists("long_tail", 20, [options.x]))
        shared = (served.items[:, :, np.newaxis] == seen.items[:, np.newaxis]).any(2)
        assert shared[predictions.encoded.sources != Source.FALLBACK].mean() > 0.99
