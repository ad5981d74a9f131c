import numpy as np
import pandas as pd
import pytest

import backlist
from backlist.errors import InputError
from backlist.v1.types_pb2 import FALLBACK
from support import ids

COLOURS, KINDS = ("red", "blue", "green"), 30


def orders():
    """A kind of camera goes with its own kind of lens, and is as often bought in a second colour."""
    random, rows = np.random.default_rng(0), []
    for order in range(1500):
        kind, (one, other) = random.integers(KINDS), random.choice(COLOURS, 2, replace=False)
        items = (f"camera{kind}-{one}", f"camera{kind}-{other}", f"lens{kind}-{random.choice(COLOURS)}")
        rows += [(f"O{order}", f"U{order % 400}", item, 1.7e9 + 600 * order) for item in items]
    return pd.DataFrame(rows, columns=["order_id", "user_id", "item_id", "time"])


def named(item_ids):
    names = [f"{one.split('-')[0]} {one.split('-')[0]}x {one.split('-')[0]}y {one.split('-')[1]}" for one in item_ids]
    return pd.DataFrame({"item_id": item_ids, "name": names})


@pytest.mark.parametrize("layout", ["orders", "purchase events"])
def test_complements_are_bought_together_and_not_alike(tmp_path, layout):
    events = orders()
    if layout != "orders":
        events = events.rename(columns={"order_id": "session_id"}).assign(event="purchase")
        viewed = events.drop_duplicates("session_id").assign(item_id="lens0-red", event="view", time=events.time - 9)
        events = pd.concat([events, viewed])
    settings = {"dimensions": 16, "epochs": 2, "catch_up": False}
    backlist.train(events, items=named(events.item_id.unique()), method="pnw", store=tmp_path, settings=settings)
    backlist.update(store=tmp_path, changed_items=named(["camera5-pink"]))
    client = backlist.LocalClient(tmp_path)

    def related(item_id, relation="complements", **fields):
        return client.similar_items("default", item_id, relation=relation, x=1, **fields)

    for camera in ("camera5-red", "camera5-pink"):
        assert set(ids(related(camera, count=3))) == {f"lens5-{colour}" for colour in COLOURS}
    assert ids(related("camera5-red", "substitutes", count=1))[0].startswith("camera5")
    assert len(set(ids(related("camera5-red", count=100, exclude=["lens5-red"]))) - {"lens5-red", "camera5-red"}) == 100
    assert related("?").source == FALLBACK


def test_a_model_of_clicks_says_that_it_has_none(local):
    with pytest.raises(InputError, match="baskets or purchase events"):
        local.similar_items("srgnn", "B0000", relation="complements")
