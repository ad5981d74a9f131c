from math import log, log2
from types import SimpleNamespace

import numpy as np
import pytest

from backlist.bundle.catalogue import Catalogue
from backlist.bundle.metrics import Headline
from backlist.core.arrays import Ragged
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Subjects
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.evaluation.baselines import Ranked, baseline_lists, item_neighbours
from backlist_trainer.evaluation.metrics import ListMetrics, gini, rating_errors, sacrifice_ratio
from backlist_trainer.evaluation.statistics import standard_error

# Of 16 users. Item 0 is the head.
REACH = np.array([8, 4, 2, 1, 1])


def five_items(baseline=None):
    catalogue = Catalogue(
        ids=list("abcde"),
        live=np.ones(5, bool),
        clicks=REACH,
        reach=REACH,
        rarities=np.log(16 / REACH),
        recent_popularity=REACH,
        attributes={"genre": {"a": [0, 1], "b": [2, 3, 4]}},
    )
    return SimpleNamespace(catalogue=catalogue, baseline=baseline, audience="sessions")


def test_every_metric_on_a_case_worked_by_hand():
    cases = Cases(Subjects.of_users(np.arange(2)), Ragged.of([[1, 3, UNKNOWN], [0]]), np.arange(2))
    judge = ListMetrics(five_items(), cases, Ragged.of([[0], [2]]))
    metrics = judge.everything(
        Ranked(np.array([[0, 1], [0, 3]]), np.array([2, 2])), known=np.array([1, 1, 0, 0, 0], bool)
    )
    second = 1 / log2(3)
    expected = {
        "hit_rate": 2 / 4,
        "mrr": (1 / 2 + 1) / 2,
        "ndcg": (second / (1 + second) + 1) / 2,
        "precision": 1 / 2,
        "recall": (1 / 3 + 1) / 2,
        "f_measure": 4 / 7,
        "coverage": 3 / 5,
        "gini": 10 / 16,
        "rare_half_share": 1 / 4,
        "well_shown_share": 0,
        "tail_share": 2 / 4,
        "tail_hits": 1,
        "tail_hit_rate": 1 / 3,
        "mean_popularity": (8 + 4 + 8 + 1) / 4,
        "intra_list_distance": 1 / 2,
        "redundancy": 1 / 2,
        "unheard_share": 1 / 4,
        "min_max_novelty": (0 + 4 / 7 + 0 + 1) / 4,
        "unseen_share": 3 / 4,
        "history_distance": (0 + 1 / 2) / 2,
        "log_popularity": (3 + 2 + 3 + 0) / 4,
        "self_information": (1 + 2 + 1 + 4) / 4,
        "unpopularity": (8 + 12 + 8 + 15) / 64,
        "popularity_gap": log(2) / 2,
        "discounted_novelty": (1 + second * (12 + 15) / 16) / (1 + second) / 2,
    }
    assert {
        name: value for name, value in metrics.model_dump().items() if not name.endswith("_margin")
    } == pytest.approx(expected)
    assert metrics.mrr_margin == pytest.approx(1.96 * 0.25 / 2**0.5)


def test_the_smaller_metrics():
    assert (gini(np.ones(4)), gini(np.array([0, 9, 0]))) == (0, 1)
    base = Headline(hit_rate=0.5, tail_share=0.2, coverage=1)
    assert sacrifice_ratio(base, Headline(hit_rate=0.45, tail_share=0.3, coverage=1)) == pytest.approx(0.2)
    assert sacrifice_ratio(base, base) is None
    assert rating_errors(np.array([1, 2, 3]), np.array([4, 1, np.nan])).model_dump() == pytest.approx(
        {"mae": 2, "rmse": 5**0.5}
    )


def test_copies_within_a_session_do_not_narrow_an_interval():
    values = np.random.default_rng(0).random(100)
    assert standard_error(np.repeat(values, 5), np.repeat(np.arange(100), 5)) == pytest.approx(values.std() / 10)


def test_the_baselines():
    bundle = five_items(item_neighbours(Ragged.of([[3, 4], [3, 4], [2, 3], [0, 1]]), 5))
    histories = Ragged.of([[3], [], [0, 1, 2, 3]])
    lists = baseline_lists(bundle, histories, histories, 3)
    assert lists["popularity"].items[:2].tolist() == [[0, 1, 2], [0, 1, 2]]
    assert lists["item-knn"].items.tolist() == [[4, 2, 0], [0, 1, 2], [4, 0, 0]]
    assert lists["item-knn"].sizes.tolist() == [3, 3, 1]
