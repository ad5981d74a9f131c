from itertools import product

import numpy as np
import pandas as pd
import pytest

from backlist_trainer.readers.dataset import read_dataset
from support import METHODS, ids, trained


def topic(item_id):
    return int(item_id[1:]) // 60


@pytest.mark.parametrize("method", METHODS)
def test_three_clicks_turn_a_list_without_making_it_a_strangers(local, store, method):
    bundle, following, differing = store.load(method), [], []
    for user in np.flatnonzero(bundle.users.seen.lengths >= 25)[:40]:
        topics = {topic(bundle.catalogue.ids[item]) for item in bundle.users.seen[user]}
        new = min(set(range(32)) - topics)
        clicks = [f"B{60 * new + title:04}" for title in range(3)]
        own, strangers = (
            ids(local.recommend(method, user_id=who, session=clicks)) for who in (bundle.users.ids[user], "")
        )
        following.append([topic(item) for item in own[:10]].count(new))
        differing.append(own != strangers)
    assert np.mean(following) >= 4
    assert np.mean(differing) > 0.5


@pytest.mark.parametrize(("moods", "low", "high"), [(True, 0.3, 1), (False, 0, 0.1)])
def test_a_session_weighs_much_only_where_it_says_more_than_the_past(moods, low, high):
    """Either each visit has a topic of its own, or its clicks are as often astray as of the user's one topic."""
    random, events = np.random.default_rng(0), []
    for day, user in product(range(10), range(300)):
        topics = (
            np.full(4, random.integers(30))
            if moods
            else np.where(random.random(4) < 0.5, user % 30, random.integers(30, size=4))
        )
        events += [
            (user, 40 * own + random.integers(40), 1_700_000_000 + 86_400 * day + step)
            for step, own in enumerate(topics)
        ]
    dataset = read_dataset(pd.DataFrame(events, columns=["user", "item", "time"]))[0]
    assert low <= trained(dataset, "pnw").bundle.manifest.ranking.session_weight <= high
