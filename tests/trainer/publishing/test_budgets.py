"""The model that is served keeps each mode's budget on events that neither its fit nor its calibration has seen."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import backlist
from backlist_trainer.dataset.simulation import simulate_shop
from backlist_trainer.fitting.settings import DEFAULT_BUDGETS
from support import METHODS, QUICK, ids

SUBJECTS = 1500


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    events = pd.read_csv(simulate_shop(tmp_path_factory.mktemp("budgets")).events)
    events["rating"] = np.random.default_rng(0).integers(3, 6, len(events))
    late = events.session_id.str[1:].astype(int) >= 9000
    return events[~late], events[late]


@pytest.fixture(scope="module", params=[*METHODS, "pnw without terms"])
def served(request, events, tmp_path_factory):
    """A client, and each subject with what it went on to choose."""
    method, with_terms = request.param.split()[0], "terms" not in request.param
    store = tmp_path_factory.mktemp("served")
    backlist.train(
        events[0], method=method, store=store, settings={**QUICK[method], "holdout": 0.2, "terms": with_terms}
    )
    if method == "srgnn":
        sessions = events[1].groupby("session_id").item_id.agg(list)
        cases = [({"session": items[:-1]}, {items[-1]}) for items in sessions]
    else:
        cases = [({"user_id": user}, set(items)) for user, items in events[1].groupby("user_id").item_id]
    return backlist.LocalClient(store), cases[:SUBJECTS]


def found(served, **options):
    client, cases = served
    requests = [backlist.recommend_request("default", **subject, **options) for subject, _ in cases]
    lists = [ids(one) for at in range(0, len(cases), 250) for one in client.batch_recommend(requests[at : at + 250])]
    return np.array([len(targets.intersection(own)) for (_, targets), own in zip(cases, lists, strict=True)])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pool": 200},
        {"pool": 1000, "count": 7, "scoring": "personalized"},
        {"count": 1},
        {"count": 40, "exclude_seen": "none"},
        {"count": 5, "pool": 60, "exclude_seen": "all"},
        {"count": 160},
    ],
    ids=str,
)
def test_each_mode_keeps_its_budget_on_unseen_events(served, options):
    best, targets = found(served, x=1, **options), sum(len(targets) for _, targets in served[1])
    for mode in ("balanced", "novel") if options else DEFAULT_BUDGETS:
        lost = best - found(served, mode=mode, **options)
        # Three standard errors, since this file makes seventy-five such comparisons.
        chance = 3 * lost.std() * len(lost) ** 0.5
        assert lost.sum() <= targets * DEFAULT_BUDGETS[mode].allowed_loss(best.sum() / targets) + chance, mode


def test_the_budget_is_spent_on_the_tail(served):
    client, cases = served

    def novelty(**options):
        responses = client.batch_recommend(
            backlist.recommend_request("default", **one, **options) for one, _ in cases[:300]
        )
        return np.mean([item.novelty for response in responses for item in response.items])

    for pool, exclude_seen in product((30, 200), ("none", "all")):
        assert novelty(mode="novel", pool=pool, exclude_seen=exclude_seen) > novelty(x=1, exclude_seen=exclude_seen)
