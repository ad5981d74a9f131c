import numpy as np
import pandas as pd
import pytest

import backlist
from backlist.errors import InputError
from backlist.store import Store
from support import QUICK, command, ids

USERS = 200


@pytest.fixture(scope="module")
def grocer(tmp_path_factory):
    """Each customer buys a staple of their own nearly every week, and changes it once. The rest is by chance."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("grocer")
    events = [
        (f"u{user}", f"{week}-{user}", item, 1_700_000_000 + 604_800 * week + user)
        for week in range(24)
        for user in range(USERS)
        for item in [
            *[staple(user, week)] * (random.random() < 0.9),
            *(f"g{own}" for own in random.integers(2000, size=2)),
        ]
    ]
    pd.DataFrame(events, columns=["user_id", "order_id", "item_id", "time"]).to_csv(folder / "orders.csv", index=False)
    return folder


def staple(user, week=23):
    return f"g{2 * user + (week >= 4 + user % 14)}"


@pytest.fixture(scope="module", params=["srgnn", "pnw"])
def shop(request, grocer):
    settings = [f"--set={name}={value}" for name, value in QUICK[request.param].items()]
    store = grocer / request.param
    printed = command("train", grocer / "orders.csv", "--method", request.param, "--store", store, *settings).stdout
    return backlist.LocalClient(store), printed, store


def firsts(client, **fields):
    return [ids(client.recommend(user_id=f"u{user}", **fields))[0] for user in range(USERS)]


def test_repeats_are_hidden_by_default_and_train_says_how_many(shop, grocer):
    client, printed, _ = shop
    events = pd.read_csv(grocer / "orders.csv")
    assert not set(ids(client.recommend(user_id="u1"))) & set(events.item_id[events.user_id == "u1"])
    repeats = events.order_id != events.groupby(["user_id", "item_id"]).order_id.transform("first")
    assert f"{repeats.sum():,} events ({repeats.mean():.1%}) repeat an item" in printed


@pytest.mark.parametrize("fields", [{"exclude_seen": "none"}, {"repeats_only": True}])
def test_a_customers_present_staple_comes_first(shop, fields):
    assert np.mean([first == staple(user) for user, first in enumerate(firsts(shop[0], **fields))]) > 0.9


def test_fresh_purchases_count_as_visits(shop):
    assert firsts(shop[0], history=["g1999"] * 30, repeats_only=True).count("g1999") > 0.9 * USERS


def test_repeats_only_lists_earlier_items_that_pass_the_filter_and_are_not_in_the_cart(shop):
    client, _, store = shop
    bundle = Store(store).load("default")
    own = {bundle.catalogue.ids[item] for item in bundle.users.seen[bundle.users.rows["u1"]]}
    new = next(item for item in bundle.catalogue.ids if item not in own)
    fields = {"repeats_only": True, "count": 500}
    assert set(ids(client.recommend(user_id="u1", **fields))) == own
    narrowed = client.recommend(user_id="u1", session=[staple(1), new], exclude=[staple(1, 0)], **fields)
    assert set(ids(narrowed)) == own - {staple(1), staple(1, 0)}
    assert narrowed.x == 1
    for stranger in ({}, {"user_id": "?"}, {"session": ["g1"]}):
        assert ids(client.recommend(**stranger, **fields)) == []
    assert ids(client.recommend(history=["g1", {"item_id": "g2", "rating": -1}], **fields)) == ["g1"]
    printed = command("recommend", "--store", store, "--user", "u1", "--repeats-only", "--count=1").stdout
    assert staple(1) in printed.split()
    backlist.export(store.with_suffix(".csv"), store=store, **fields)
    assert set(pd.read_csv(store.with_suffix(".csv")).query("user_id == 'u1'").item_id) == own


def test_repeats_only_is_refused_where_it_means_nothing(shop):
    with pytest.raises(InputError, match="hides"):
        shop[0].recommend(user_id="u1", repeats_only=True, exclude_seen="all")
    with pytest.raises(InputError, match="needs a subject"):
        shop[0].similar_items("default", "g1", repeats_only=True)
