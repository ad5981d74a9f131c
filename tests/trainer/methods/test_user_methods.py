from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import backlist
from backlist.v1.types_pb2 import Source
from backlist_trainer.methods.registry import load_method
from backlist_trainer.training.compute import Compute
from support import METHODS, ids, plan

USER_METHODS = [name for name in METHODS if load_method(name).audience == "users"]
LAST_TOPIC = [f"B{1860 + title}" for title in (0, 1, 2, 3, 10, 11)]


def topic(item_id):
    return int(item_id[1:]) // 60


@pytest.mark.parametrize("method", USER_METHODS)
def test_a_known_user_never_sees_their_own_items_again(local, shop, method):
    own = set(pd.read_csv(shop / "train.csv").query("user_id == 'U1'").item_id)
    response = local.recommend(method, user_id="U1", count=500)
    assert response.source == Source.MODEL
    assert own.isdisjoint(ids(response))
    assert own & set(ids(local.recommend(method, user_id="U1", exclude_seen="none")))
    assert all(item.HasField("predicted_rating") == (method != "pnw") for item in response.items)


@pytest.mark.parametrize("method", USER_METHODS)
def test_fresh_events_move_a_known_user_without_erasing_them(local, method):
    before, after = (local.recommend(method, user_id="U1", history=history, count=40) for history in ([], LAST_TOPIC))
    assert after.source == Source.FOLD_IN
    assert 31 not in map(topic, ids(before)[:20])
    assert {31, topic(ids(before)[0])} <= set(map(topic, ids(after)))


@pytest.mark.parametrize("method", USER_METHODS[1:])
def test_a_newcomers_ratings_reveal_their_taste(method, tmp_path):
    """Even users love even items, and odd users odd ones."""
    random = np.random.default_rng(0)
    rows = [
        (user, item, 5 - 4 * ((user + item) % 2) + random.normal(0, 0.3))
        for user in range(100)
        for item in random.permutation(40)[:20]
    ]
    backlist.train(
        pd.DataFrame(rows, columns=["user", "item", "rating"]),
        method=method,
        store=tmp_path,
        settings={"catch_up": False},
    )
    for loved in (0, 1):
        history = [{"item_id": str(item), "rating": 5 if item % 2 == loved else 1} for item in range(12)]
        response = backlist.LocalClient(tmp_path).recommend(history=history, allow=["20", "21"], x=1)
        assert {item.id: round(item.predicted_rating / 4) for item in response.items} == {
            str(20 + loved): 1,
            str(21 - loved): 0,
        }


@pytest.mark.parametrize("method", USER_METHODS[1:])
def test_an_unknown_user_or_item_is_evaluated_as_an_average_one(store, method):
    test = pd.DataFrame({"user": "stranger", "item": ["B0000", "B0060", "new"], "rating": [2.3, 3.7, 3]})
    assert backlist.evaluate(test, store=store.location, model=method)["ratings"]["rmse"] < 0.3


def test_attributes_alone_place_a_user_among_the_clusters(local):
    for shelf in range(4):
        response = local.recommend(
            "mc-timesvd", attributes={"Club": f"club{shelf}", "age": str(20 + 10 * shelf)}, count=10, x=1
        )
        assert response.source == Source.FOLD_IN
        assert sum(topic(item) // 8 == shelf for item in ids(response)) >= 6


@pytest.mark.parametrize("method", USER_METHODS[1:])
def test_another_rating_scale_gives_the_same_model(dataset, method):
    rescaled = replace(dataset, log=replace(dataset.log, ratings=20 * dataset.log.ratings))
    one, other = (plan(data, method).fit(Compute()).curve[-1].validation for data in (dataset, rescaled))
    assert other == pytest.approx(20 * one, 1e-3)


@pytest.mark.parametrize("method", ["tfpgm", "mc-timesvd"])
def test_lists_reach_a_catalogue_with_far_more_niches_than_dimensions(tmp_path, method):
    random, users = np.random.default_rng(0), np.arange(30_000) % 1500
    niches = (300 * random.random((1500, 2)) ** 1.5).astype(int)[users, random.integers(2, size=len(users))]
    items = 20 * niches + (20 * random.random(len(users)) ** 2).astype(int)
    events = pd.DataFrame(
        {"user_id": users, "item_id": items, "rating": 1 + items % 3 + random.integers(3, size=30_000)}
    )
    settings = {"exposure_rank": 16, "catch_up": False}
    release = backlist.train(
        events.drop_duplicates(["user_id", "item_id"]), method=method, store=tmp_path, settings=settings
    )
    # With the spectrum's own lengths, neither method reaches 0.14.
    assert release.trained.bundle.manifest.measured.results["x=1"].hit_rate > 0.19
