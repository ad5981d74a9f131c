import numpy as np
import pytest

from backlist_trainer.publishing.exact import ExactIndex


@pytest.mark.parametrize("count", [1, 50, 5000, 7000])
def test_exact_search_gives_the_best_of_its_rows_in_order(count):
    random = np.random.default_rng(0)
    # Whole numbers, so that every order of summing gives the same products.
    held, queries = (random.integers(-99, 99, (rows, 6)).astype(np.float32) for rows in (9000, 3))
    rows = np.sort(random.permutation(9000)[:6000])
    best = rows[np.argsort(-queries @ held[rows].T, kind="stable")[:, :count]]
    found = ExactIndex(held[:, :4], held[:, 4:], rows).search(queries, count)
    assert found.tolist() == np.pad(best, ((0, 0), (0, count - best.shape[1])), constant_values=-1).tolist()
