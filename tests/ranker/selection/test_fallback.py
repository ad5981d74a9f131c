"""A newcomer's list follows the dial. Its hits are estimated by its items' share of the recent sales."""

import numpy as np
import pytest

import backlist
from backlist.v1.types_pb2 import Source
from backlist_trainer.fitting.settings import DEFAULT_BUDGETS
from support import ids


@pytest.mark.parametrize("count", [1, 20, 100])
@pytest.mark.parametrize("options", [{}, {"scoring": "novelty"}, {"where": {"shelf": "Cooking"}}])
def test_each_mode_spends_no_more_than_its_budget(local, store, count, options):
    catalogue = store.load("pnw").catalogue
    shares = catalogue.recent_popularity / catalogue.recent_popularity.sum()

    def listed(**dial):
        response = local.recommend("pnw", user_id="stranger", count=count, **options, **dial)
        assert (response.source, len(set(ids(response)))) == (Source.FALLBACK, count)
        return catalogue.rows_of(ids(response))

    best = listed(x=1)
    for mode, budget in DEFAULT_BUDGETS.items():
        assert shares[best].sum() - shares[listed(mode=mode)].sum() <= budget.allowed_loss(shares[best].sum())


def test_a_newcomer_gets_more_of_the_tail_as_the_dial_turns(local, store):
    catalogue = store.load("srgnn").catalogue
    dials = [{"x": 1}, {"mode": "accurate"}, {"mode": "balanced"}, {"mode": "novel"}, {"x": 0}, {"x": -1}]
    batch = local.batch_recommend(backlist.recommend_request("srgnn", **dial) for dial in dials)
    tails = [catalogue.tail[catalogue.rows_of(ids(response))].sum() for response in batch]
    assert tails == sorted(tails)
    assert tails[0] < tails[3] < tails[4] < tails[5] == 20
    assert ids(local.similar_items("srgnn", "?", mode="novel")) == ids(batch[3])
    assert np.all(np.diff([item.score for item in batch[3].items]) <= 0)
