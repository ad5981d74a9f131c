import shutil

import numpy as np
import pandas as pd
import pytest

import backlist
from backlist.bundle.metrics import Estimate
from backlist.store import Store
from backlist_trainer.training import run as training
from support import QUICK, command

SETTINGS = {**QUICK["pnw"], "epochs": 2, "catch_up": False}
DAY = 86_400


@pytest.fixture(scope="module")
def events(shop):
    """With ids that are numbers, so that an item's can pass for a user's."""
    events = pd.read_csv(shop / "events.csv")
    return events.assign(item_id=events.item_id.str[1:].astype(int), user_id=events.user_id.str[1:].astype(int))


@pytest.fixture(scope="module")
def items():
    numbers = np.arange(1920)
    shelves = np.array(["Cooking", "Gardening", "Travel", "Science"])[numbers // 480]
    return pd.DataFrame({"item_id": numbers, "shelf": shelves, "in_stock": 1 * (numbers % 9 > 0), "price": numbers / 8})


@pytest.fixture(scope="module")
def yesterday(events, items, tmp_path_factory):
    """A store whose models have not seen the last two days."""
    folder, earlier = tmp_path_factory.mktemp("yesterday"), events[events.timestamp < events.timestamp.max() - 2 * DAY]
    for method in ("pnw", "srgnn"):
        train(earlier, folder, method, items=items)
    return folder


@pytest.fixture
def live(yesterday, tmp_path):
    return Store(shutil.copytree(yesterday, tmp_path / "live"))


def train(events, store, method="pnw", settings=(), **options):
    settings = {**(SETTINGS if method == "pnw" else {**QUICK[method], "catch_up": False}), **dict(settings)}
    return backlist.train(events, **{"method": method, "model": method, **options}, store=store, settings=settings)


def shuffled(events):
    return events.assign(item_id=np.random.default_rng(0).permutation(events.item_id))


def permuted(ids):
    return ids.map(dict(zip(ids.unique(), np.random.default_rng(0).permutation(ids.unique()), strict=True)))


def with_crawler(events):
    """One visitor with 30% of the events, who goes round the same twenty items."""
    clicks = np.arange(len(events) * 3 // 7)
    times = events.timestamp.max() - len(clicks) + clicks
    crawl = pd.DataFrame({"session_id": "bot", "user_id": 9999, "item_id": 40 + clicks % 20, "timestamp": times})
    return pd.concat([events, crawl])


def test_a_week_of_ordinary_nights_passes_every_night(events, items, tmp_path):
    days = (events.timestamp - events.timestamp.min()) // DAY
    for night in range(52, 59):
        today = items.assign(price=items.price + night / 100, updated=f"2026-03-{night - 50:02}")
        release = train(events[days <= night], tmp_path, settings={"catch_up": True}, days=40, items=today)
        assert (release.label, release.objections) == ("stable", [])
        assert Store(tmp_path).resolve("pnw") == release.trained.bundle.version


@pytest.mark.parametrize("method", ["pnw", "srgnn"])
def test_a_window_that_has_moved_on_entirely_passes(events, tmp_path, method):
    first_half = events.timestamp < events.timestamp.median()
    assert [train(part, tmp_path, method).label for part in (events[first_half], events[~first_half])] == ["stable"] * 2


@pytest.mark.parametrize(
    ("method", "damage", "reason"),
    [
        ("pnw", shuffled, "lead over the bestsellers fell"),
        ("srgnn", lambda events: with_crawler(shuffled(events)), "lead over the bestsellers fell"),
        ("pnw", lambda events: events.tail(4000), "distinct events, where the stable version has"),
        ("pnw", lambda events: events.assign(item_id=events.item_id // 10), "items, where the stable version has"),
        ("pnw", lambda events: events.assign(user_id=events.user_id.map("{:06}".format)), "0% of the stable.*users"),
        ("pnw", lambda events: events.assign(user_id=permuted(events.user_id)), "ids or the columns are mixed up"),
        ("pnw", lambda events: events.assign(item_id=permuted(events.item_id)), "ids or the columns are mixed up"),
        ("srgnn", lambda events: events.assign(item_id=permuted(events.item_id)), "ids seem to mean other items"),
        ("pnw", lambda events: events.assign(item_id=events.user_id, user_id=events.item_id), "stable version"),
        ("pnw", lambda events: events.assign(timestamp=events.timestamp - 330 * DAY), "its data is older"),
        ("srgnn", lambda events: pd.concat([events] * 3), "repeat its rows"),
    ],
)
def test_a_broken_export_is_kept_without_the_label(events, items, live, method, damage, reason):
    stable = live.resolve(method)
    release = train(damage(events), live.location, method, items=items)
    assert pd.Series(release.objections, dtype=str).str.contains(reason).any(), release.objections
    assert (release.label, live.resolve(method)) == (None, stable)
    assert live.versions(method) == [stable, release.trained.bundle.version]


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda items: items.rename(columns={"in_stock": "available"}), "lacks the item attributes 'in_stock'"),
        (lambda items: items.assign(in_stock=items.in_stock > 0), "'in_stock' no longer has values like '1'"),
        (lambda items: items.assign(shelf=items.shelf.str.upper()), "'shelf' no longer has values"),
        (lambda items: items.head(600), "is the item file cut off?"),
        (lambda items: None, "lacks the item attributes"),
    ],
)
def test_an_item_file_that_would_break_filters_is_refused(events, items, live, damage, reason):
    release = train(events, live.location, items=damage(items))
    assert release.label is None
    assert reason in "; ".join(release.objections)


def test_item_ids_in_another_spelling_are_refused(events, items, live):
    padded = [table.assign(item_id=table.item_id.map("{:06}".format)) for table in (events, items)]
    [objection] = train(padded[0], live.location, "srgnn", items=padded[1]).objections
    assert "knows only 0% of the stable version's items" in objection


def test_a_method_that_forgets_the_users_is_refused(events, items, live):
    settings = {"epochs": 1, "know_users": False}
    release = backlist.train(events, method="srgnn", store=live.location, model="pnw", items=items, settings=settings)
    assert release.objections == [
        "unlike the stable version it would give every user_id the fallback (pass --method pnw, not srgnn)"
    ]


@pytest.mark.parametrize("method", ["pnw", "srgnn"])
def test_a_clean_log_replaces_a_repeated_one(events, tmp_path, method):
    untimed = events.drop(columns="timestamp")
    train(pd.concat([untimed] * 3), tmp_path, method)
    assert train(untimed, tmp_path, method).objections == []


def test_a_model_that_is_worse_on_the_latest_events_is_refused(events, items, live):
    """Its own score is made to look as good as the stable version's, which is all that the manifests could compare."""
    stable = live.load("pnw")
    lead = {"lead_over_popularity": Estimate(mean=0, error=0.01)}
    stable.amend(metrics=stable.manifest.measured.model_copy(update=lead))
    live.promote("pnw", live.save("pnw", stable))
    release = train(events, live.location, items=items, settings={"dimensions": 3, "terms": False, "catch_up": True})
    assert "events that came after the stable version" in "; ".join(release.objections)


def test_the_refitted_model_is_judged_too(events, items, live, monkeypatch):
    def fit_that_ends_badly(*arguments, fit=training.fit):
        fitted = fit(*arguments)
        fitted.final.parts.items.vectors = fitted.final.parts.items.vectors[::-1]
        fitted.final.neighbours.items.values = fitted.final.neighbours.items.values[::-1]
        return fitted

    monkeypatch.setattr(training, "fit", fit_that_ends_badly)
    release = train(events, live.location, items=items, settings={"catch_up": True})
    assert release.label is None
    assert "the fit on all events went wrong" in release.objections[0]


def test_a_weak_first_version_is_served_with_a_warning(events, tmp_path):
    release = train(shuffled(events), tmp_path)
    assert release.label == "stable"
    assert "no better than showing the bestsellers" in release.objections[0]


def test_a_rollback_holds_against_the_next_night_and_the_command_says_how_to_go_on(events, tmp_path):
    events.to_csv(log := tmp_path / "events.csv", index=False)
    own_store = Store(tmp_path / "store", create=True)
    train(events, own_store.location)
    first = own_store.resolve("pnw")
    train(events, own_store.location)
    own_store.roll_back("pnw")
    settings = [f"--set={name}={value}" for name, value in SETTINGS.items()]
    finished = command("train", log, "--method=pnw", "--model=pnw", "--store", own_store.location, *settings, status=3)
    assert "a rollback holds" in finished.stderr
    assert all(
        name in finished.stdout for name in ("balanced", "popularity", "item-knn", "Events found@20", "Tail share")
    )
    assert own_store.resolve("pnw") == first
    assert train(events, own_store.location, label="canary", share=0.2).label == "canary"
    command(*finished.stderr.split("anyway: backlist ")[1].split())
    assert own_store.resolve("pnw") in finished.stdout
    assert train(events, own_store.location).label == "stable"
