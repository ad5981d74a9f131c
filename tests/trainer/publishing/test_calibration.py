import numpy as np

from backlist_trainer.publishing.calibration import XS, furthest_x, loss_bounds


def test_a_small_validation_set_gives_a_cautious_x():
    def chosen(cases):
        # The true loss grows evenly, from nothing at x = 1 to 4 points at x = -1.
        hits = np.arange(cases)[:, np.newaxis] / cases >= 0.02 * (1 - XS)
        return furthest_x(loss_bounds(hits, np.arange(cases), np.ones(cases, int))[1], 0.01)

    assert 1 == chosen(100) > chosen(1000) > chosen(100_000) > 0.5
    assert chosen(100_000) < 0.55
