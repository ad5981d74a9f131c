"""Drawing unseen items."""

import numpy as np

from backlist.core.arrays import Ragged
from backlist_trainer.dataset.sampling import unseen_items


def test_uniform_negatives_are_unseen():
    drawn = unseen_items(Ragged.of([[0, 1, 3]]), np.zeros(50, np.int64), np.arange(5), 4, np.random.default_rng(0))
    assert set(drawn.ravel()) == {2, 4}
