"""Logs as shops really have them: with crawlers, wrong clocks, guests, dislikes, funnels and baskets."""

import numpy as np
import pandas as pd
import pytest

import backlist
from backlist.v1.types_pb2 import Source
from backlist_cli.processes import running
from backlist_trainer.dataset.visitors import visitors_of
from backlist_trainer.readers.dataset import read_dataset
from backlist_trainer.training.compute import Compute
from support import METHODS, QUICK, ids, plan

START, DAY = 1_741_942_800, 86_400


def tastes(users=150, size=8):
    """Each user takes some of the twenty items of group A, B or C."""
    random = np.random.default_rng(0)
    rows = [
        (str(user), f"{'ABC'[user % 3]}{item}", START + 3600 * user + 60 * step)
        for user in range(users)
        for step, item in enumerate(random.permutation(20)[:size])
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])


def trained(events, folder, method="pnw", **settings):
    release = backlist.train(events, method=method, store=folder, settings={**QUICK[method], **settings})
    return release, backlist.LocalClient(folder)


@pytest.fixture(scope="module")
def shop_events(shop):
    return pd.read_csv(shop / "train.csv").drop(columns="rating")


def crawl(events, clicks, items, **columns):
    steps = np.arange(clicks)
    own = {"item_id": np.array(items)[steps % len(items)], "timestamp": events.timestamp.max() + 1 + steps // 10}
    return pd.concat([events, pd.DataFrame({**own, **columns})])


@pytest.mark.parametrize(
    ("method", "visitor"),
    [
        ("pnw", {"user_id": "bot", "session_id": "crawl"}),
        ("srgnn", {"user_id": None, "session_id": "crawl"}),
        ("srgnn", {"user_id": "bot", "session_id": np.char.add("crawl", (np.arange(50_000) // 5).astype(str))}),
    ],
)
def test_a_crawler_decides_neither_the_fallback_nor_the_dial(shop_events, tmp_path, method, visitor):
    rare = list(shop_events.item_id.value_counts().index[-20:])
    clean = trained(shop_events, tmp_path / "clean", method, catch_up=False)[0].trained.bundle.manifest
    release, client = trained(crawl(shop_events, 50_000, rare, **visitor), tmp_path / "crawled", method, catch_up=False)
    metrics = release.trained.bundle.manifest.metrics
    assert set(rare).isdisjoint(ids(client.recommend()))
    assert metrics.catalogue.outlier_events > 49_900
    assert metrics.results["x=1"].hit_rate == pytest.approx(clean.metrics.results["x=1"].hit_rate, abs=0.05)
    assert metrics.results["balanced"].x > 0


def test_an_outliers_whole_history_still_counts_as_seen(shop_events, tmp_path):
    items = list(shop_events.item_id.unique()[:900])
    _, client = trained(crawl(shop_events, 3000, items, user_id="bot", session_id="crawl"), tmp_path, epochs=1)
    assert set(items).isdisjoint(ids(client.recommend(user_id="bot", count=100)))


@pytest.mark.parametrize("method", ["pnw", "srgnn"])
def test_a_busy_visitor_who_is_no_outlier_has_a_small_say(tmp_path, method):
    events = crawl(tastes(), 150, [f"D{item}" for item in range(75)], user_id="busy")
    events = crawl(events, 150, ["A0x"], user_id="stuck")
    run = plan(read_dataset(events)[0], method)
    assert run.outlier_events == 0
    assert np.bincount(visitors_of(run.task.log)[run.task.held_out]).max() <= 8
    release, client = trained(events, tmp_path, method)
    assert all(len(item) <= 3 and item[0] != "D" for item in ids(client.recommend(count=10)))
    assert "A0x" not in ids(client.recommend(count=10))
    assert release.trained.bundle.catalogue.tail[release.trained.bundle.catalogue.rows["A0x"]]


def test_guests_who_share_an_id_keep_their_sessions(shop_events):
    guests = shop_events.assign(user_id=shop_events.user_id.where(shop_events.session_id.str[-1] > "4", "0"))
    run = plan(read_dataset(guests)[0], "srgnn")
    assert (run.outlier_events, len(run.task.log)) == (0, len(guests))


@pytest.mark.parametrize("years", [1, 40])
def test_one_event_in_the_future_moves_nothing(tmp_path, years):
    odd = pd.DataFrame({"user_id": ["7"], "item_id": ["ODD"], "timestamp": [START + years * 365 * DAY]})
    events = pd.concat([tastes(), odd])
    release, client = trained(events, tmp_path, retire_after_days=90)
    assert "ODD" not in ids(client.recommend(count=10))
    assert release.trained.bundle.catalogue.live_count == 61
    facts = backlist.inspect(events, days=10)
    assert facts["events"] == len(events)
    assert "1 event(s) dated in the future" in facts["notes"][0]


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_user_model_lists_no_item_that_only_guests_saw(tmp_path, method):
    events = tastes().assign(session_id=lambda own: own.user_id, rating=lambda own: 1 + own.index % 5)
    guests = events.assign(user_id=None, session_id="g" + events.session_id, item_id="X" + events.item_id)
    release, client = trained(pd.concat([events, guests]), tmp_path, method)
    assert {item[0] for item in ids(client.recommend(user_id="1", count=100))} == set("ABC")
    assert client.recommend(session=["XA1"]).source == Source.FALLBACK
    assert release.trained.bundle.manifest.measured.catalogue.only_anonymous == 60


def test_a_disliked_item_never_comes_back(tmp_path):
    liked = tastes().query("user_id != '0'").assign(event="purchase")
    rows = [("0", f"A{item}", START + item, "purchase" if item < 10 else "dislike") for item in range(15)]
    rows += [("0", "A14", START + 99, "purchase"), ("critic", "B1", START, "Thumbs down")]
    _, local = trained(pd.concat([liked, pd.DataFrame(rows, columns=liked.columns)]), tmp_path)
    everything, disliked = set(liked.item_id), {"A10", "A11", "A12", "A13"}
    with (
        running("encoder", "--store", str(tmp_path)) as encoder,
        running("ranker", "--store", str(tmp_path), "--encoder", encoder.address) as ranker,
        backlist.Client(encoder.address) as encoding,
        backlist.Client(ranker.address) as ranking,
    ):
        options = {"count": 100, "exclude_seen": "none"}
        for response in (
            local.recommend(user_id="0", **options),
            ranking.recommend("default", user_id="0", **options),
            ranking.rank("default", encoding.encode("default", user_id="0"), **options),
        ):
            assert set(ids(response)) == everything - disliked
    critic = local.recommend(user_id="critic", count=100)
    assert (critic.source, set(ids(critic))) == (Source.FALLBACK, everything - {"B1"})


@pytest.mark.parametrize(("method", "down"), [*((method, -1) for method in METHODS), ("pnw", 0)])
def test_thumbs_down_is_no_interest(tmp_path, method, down):
    liked = tastes(size=6).assign(rating=1)
    hated = (
        liked.groupby("user_id").head(3).assign(item_id=lambda own: "BAD" + (own.index % 7).astype(str), rating=down)
    )
    release, client = trained(pd.concat([liked, hated]), tmp_path, method)
    assert release.objections == []
    for subject in ({}, {"user_id": "1"}, {"session": ["A1"]}):
        assert not any(item.startswith("BAD") for item in ids(client.recommend(**subject, mode="novel", count=100)))
    history = [{"item_id": "B1", "rating": down}, {"item_id": "A1", "rating": 1}]
    assert "B1" not in ids(client.recommend(history=history, exclude_seen="none", count=100))


def test_one_star_items_do_not_lead_the_fallback(tmp_path):
    liked = tastes().assign(rating=lambda own: 4 + own.index % 2)
    _, client = trained(pd.concat([liked, liked.groupby("user_id").head(1).assign(item_id="BAD", rating=1)]), tmp_path)
    assert "BAD" not in ids(client.recommend())


def test_mc_timesvd_follows_a_historys_ratings(local):
    def listed(topic, rating):
        history = [{"item_id": f"B{60 * topic + item:04}", "rating": rating} for item in range(8)]
        return set(ids(local.recommend("mc-timesvd", history=history, count=10, x=1)))

    assert np.mean([len(listed(topic, 1) & listed(topic, 5)) for topic in range(32)]) <= 4


@pytest.mark.parametrize("bought_at_once", [True, False])
def test_a_funnel_of_view_cart_and_purchase_can_be_validated(tmp_path, bought_at_once):
    views = tastes().assign(event="view")
    chosen = views[views.index % 4 == 3]
    steps = [("cart", 1), ("purchase", 2 if bought_at_once else 1000)]
    events = pd.concat([views, *(chosen.assign(event=kind, timestamp=chosen.timestamp + lag) for kind, lag in steps)])
    release, _ = trained(events, tmp_path)
    assert release.objections == []
    assert release.trained.bundle.manifest.measured.results["x=1"].hit_rate > 0.9


def test_held_out_events_do_not_decide_what_is_live_in_validation(shop_events):
    run = plan(read_dataset(shop_events)[0], "srgnn", epochs=1, retire_after_days=2)
    bundle, fitted = run.finish(run.fit(Compute())).validation.bundle, run.task.log.take(~run.task.held_out)
    recent = {fitted.item_ids[item] for item in fitted.items[fitted.times > fitted.times.max() - 2 * DAY]}
    assert set(np.array(bundle.catalogue.ids)[bundle.catalogue.live]) == recent


@pytest.mark.parametrize("column", ["order_id", "session_id"])
def test_a_model_of_baskets_hides_the_carts_own_items(tmp_path, column):
    events = tastes().rename(columns={"user_id": column})
    events["timestamp"] = events.groupby(column).timestamp.transform("min")
    cart = [f"A{item}" for item in range(5)]
    assert set(cart).isdisjoint(ids(trained(events, tmp_path / "hiding", "srgnn")[1].recommend(session=cart)))
    _, client = trained(events, tmp_path / "told", "srgnn", exclude_seen="last")
    assert set(cart[:4]) < set(ids(client.recommend(session=cart, count=100)))


def test_a_user_model_is_validated_on_whole_later_visits(shop_events):
    task = plan(read_dataset(shop_events)[0], "pnw").task
    by_session = pd.Series(task.held_out).groupby(task.log.sessions).mean()
    assert 0.07 < task.held_out.mean() < 0.14
    assert (by_session == 1).sum() > 4 * by_session.between(0, 1, inclusive="neither").sum()
