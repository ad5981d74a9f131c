"""What `update` does with events."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import backlist
from backlist.bundle.format import pack
from backlist.errors import InputError
from backlist.v1.types_pb2 import FALLBACK, MODEL
from backlist_trainer.publishing.users import with_dislikes
from backlist_trainer.updating.journal import as_log
from support import METHODS, SESSION, command, ids


def visits(shop, *items, count=1, name="V"):
    """Sessions of these items, each by a new user."""
    start = shop.later.timestamp.max()
    rows = [
        {"session_id": f"{name}{at}", "user_id": f"{name}{at}", "item_id": item, "timestamp": start + 100 * at + step}
        for at in range(count)
        for step, item in enumerate(items)
    ]
    return pd.DataFrame(rows).assign(rating=5)


def files(bundle):
    return {name: content for name, content in pack(bundle)[1].items() if not name.startswith(("manifest", "journal"))}


@pytest.mark.parametrize("method", METHODS)
def test_events_reach_histories_and_bring_new_users(copy, method):
    shop = copy(method)
    known = shop.trained.users.ids[0]
    first = ids(shop.recommend(user_id=known, exclude_seen="all"))[0]
    assert shop.recommend(user_id="V0").source == FALLBACK
    update = shop.update(events=[visits(shop, *SESSION), visits(shop, first, name="W").assign(user_id=known)])
    assert (update.events, update.added_users) == (4, 1)
    assert first not in ids(shop.recommend(user_id=known, exclude_seen="all"))
    newcomers = shop.recommend(user_id="V0", count=10, exclude_seen="all")
    assert newcomers.source == MODEL
    assert sum(item < "B0060" and item not in SESSION for item in ids(newcomers)) >= 7


@pytest.mark.parametrize("method", ["srgnn", "tfpgm"])
def test_the_same_events_count_once_however_they_are_cut(copy, method):
    events = (shop := copy(method)).later.sort_values("timestamp")
    whole = shop.update(events=events).bundle
    assert whole.catalogue.clicks.sum() == shop.trained.catalogue.clicks.sum() + len(events)
    again = shop.update(events=[shop.trained_on, events])
    assert (again.is_new, again.events, again.bundle.version) == (False, 0, whole.version)
    shop.store.promote(method, shop.trained.version)
    for part in (events[:700], events[500:1100], events[1000:]):
        in_parts = shop.update(events=part).bundle
    assert files(in_parts) == files(whole)


def test_a_rush_moves_the_bestsellers_and_the_neighbours(copy):
    shop = copy("srgnn")
    assert "B1859" not in ids(shop.recommend(x=1)) + ids(shop.recommend(session=["B0059"], x=1))
    shop.update(events=visits(shop, "B0059", "B1859", count=150))
    assert set(ids(shop.recommend(x=1, count=2))) == {"B0059", "B1859"}


def test_events_link_items_in_the_neighbour_table(copy):
    shop = copy("tfpgm")
    assert shop.trained.neighbour_term
    assert "B1859" not in ids(shop.recommend(session=["B0059"], x=1, count=70))
    shop.update(events=visits(shop, "B0059", "B1859", count=40))
    assert "B1859" in ids(shop.recommend(session=["B0059"], x=1, count=70))


def test_an_item_that_only_events_know_is_listed_unless_an_item_file_rules(copy, tmp_path):
    shop = copy()
    events = visits(shop, *SESSION, "FRESH", count=5)
    shop.update(events=events)
    assert not shop.recommend(session=["FRESH"]).unknown_item_ids
    assert not shop.recommend(session=SESSION, allow=["FRESH"]).items
    where = {"store": tmp_path, "model": "bare"}
    backlist.train(shop.trained_on, method="pnw", settings={"epochs": 2, "dimensions": 32}, **where)
    assert backlist.update(events=events, **where).added_items == 1
    assert "FRESH" in ids(backlist.LocalClient(tmp_path).recommend("bare", session=SESSION, count=60))


@pytest.mark.parametrize("method", ["srgnn", "pnw"])
def test_a_few_events_lift_a_new_item_for_the_visitors_who_want_it(copy, method):
    shop, new = copy(method), [f"NEW{number}" for number in range(5)]

    def places():
        client = backlist.LocalClient(shop.store.location)
        lists = [ids(client.recommend(method, session=[f"B{at:04}"], count=200, x=1)) for at in range(len(new))]
        return np.mean([[*own, item].index(item) for own, item in zip(lists, new, strict=True)])

    shop.update(changed_items=shop.books(*new))
    before = places()
    shop.update(events=[visits(shop, f"B{at:04}", item, count=2, name=item) for at, item in enumerate(new)])
    assert places() <= before < 100


def test_a_dislike_keeps_its_item_out(copy):
    shop = copy()
    user = shop.trained.users.ids[0]
    first, second = ids(shop.recommend(user_id=user))[:2]
    shop.update(events=visits(shop, first, second).assign(user_id=user, event=["dislike", "view"]))
    assert first not in ids(shop.recommend(user_id=user, exclude_seen="none", count=100))


def test_a_later_purchase_takes_a_dislike_back_whichever_run_brought_it(copy):
    shop = copy()
    user, (first, second) = shop.trained.users.ids[0], shop.trained.catalogue.ids[:2]
    bundle = replace(shop.trained, users=with_dislikes(shop.trained, [(user, first)]))
    shop.store.promote(shop.model, shop.store.save(shop.model, bundle))

    def listed():
        return set(ids(shop.recommend(user_id=user, exclude_seen="none", allow=[first, second])))

    disliking = visits(shop, second, first).drop(columns="rating").assign(user_id=user, event=["dislike", "view"])
    shop.update(events=disliking)
    assert listed() == set()
    shop.update(events=disliking.assign(event="purchase", timestamp=disliking.timestamp + 100))
    assert listed() == {first, second}
    shop.update(events=disliking)
    assert listed() == {first, second}
    shop.update(events=disliking.assign(timestamp=disliking.timestamp + 200))
    assert listed() == {first}


def test_sessions_are_cut_at_the_gap_that_is_asked_for(copy):
    shop = copy("srgnn")
    events = visits(shop, "B0000", "B0060").drop(columns="session_id").assign(user_id="U1")
    events["timestamp"] += [0, 3600]
    assert len(as_log(shop.update(events=events, idle_minutes=90).bundle.journal, shop.trained).baskets) == 1
    later = shop.update(events=events[:1].assign(timestamp=events.timestamp.max() + 3600))
    assert len(as_log(later.bundle.journal, shop.trained).baskets) == 3


def test_a_quiet_spell_is_no_error_and_the_wrong_log_is_one(copy, tmp_path):
    shop = copy()
    for name, part in (("empty", shop.later[:0]), ("one", shop.later[:5]), ("two", shop.later[5:9])):
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    update = ("update", "--store", tmp_path, "--model", "pnw", "--events")
    assert "Nothing has changed" in command(*update, tmp_path / "empty.csv").stdout
    assert "9 events added" in command(*update, tmp_path / "one.csv", tmp_path / "two.csv").stdout
    with pytest.raises(InputError, match="only 0% of the events are on items that the model knows"):
        shop.update(events=shop.later.assign(item_id=shop.later.item_id.str[1:]))
    with pytest.raises(InputError, match="need a time column"):
        shop.update(events=shop.later.drop(columns="timestamp"))


def test_a_log_without_times_or_users_can_be_updated(copy, tmp_path):
    shop, where = copy(), {"store": tmp_path, "model": "clicks"}
    columns = ["session_id", "item_id"]
    backlist.train(shop.trained_on[columns], settings={"epochs": 1, "dimensions": 16, "catch_up": False}, **where)
    assert backlist.update(events=shop.later[columns], **where).events == len(shop.later)
    assert not backlist.update(events=shop.later[columns], **where).is_new


def test_a_model_that_knows_no_users_gains_none_of_their_ids(copy, tmp_path):
    shop, where = copy(), {"store": tmp_path, "model": "private"}
    logs = [own.drop(columns=["session_id", "rating"]).assign(event="view") for own in (shop.trained_on, shop.later)]
    for log in logs:
        log["user_id"] = "secret" + log.user_id
        log.iloc[0, [1, 3]] = ["UNSOLD", "dislike"]
    settings = {"epochs": 1, "dimensions": 16, "catch_up": False, "know_users": False}
    backlist.train(logs[0], method="srgnn", settings=settings, **where)
    assert backlist.update(events=logs[1], **where).events == len(logs[1]) - 1
    assert not backlist.update(events=logs[1], **where).is_new
    assert not any(b"secret" in file.read_bytes() for file in (tmp_path / "private").rglob("*") if file.is_file())
