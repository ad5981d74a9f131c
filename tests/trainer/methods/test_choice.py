import pandas as pd
import pytest

import backlist
from backlist.v1.types_pb2 import MODEL
from backlist_trainer import api
from support import QUICK, command, ids


@pytest.fixture(scope="module")
def events(shop):
    return pd.read_csv(shop / "train.csv").drop(columns="rating")


@pytest.mark.parametrize(
    ("change", "settings", "method", "exclude_seen", "reason"),
    [
        (lambda events: events, {}, "srgnn", "last", "has sessions"),
        (lambda events: events.drop(columns="session_id"), {}, "srgnn", "all", "users and times"),
        (lambda events: events.drop(columns="session_id"), {"base": "neumf"}, "pnw", "all", "these settings"),
        (lambda events: events.drop(columns="session_id"), {"variant": "published"}, "pnw", "all", "these settings"),
        (lambda events: events[["user_id", "item_id"]], {}, "pnw", "all", "no times"),
        (lambda events: events[["user_id", "item_id"]].assign(time="2026-05-01"), {}, "pnw", "all", "no times"),
    ],
)
def test_the_logs_shape_chooses_the_method(events, change, settings, method, exclude_seen, reason):
    choices = []
    run = api.plan_run(change(events), None, None, None, settings, None, {}, on_choice=choices.append)
    assert (run.method.name, run.settings.exclude_seen) == (method, exclude_seen)
    assert reason in choices[0].reason


def test_a_model_keeps_the_method_of_its_stable_version(shop, own_store):
    finished = command(
        "train",
        shop / "train.csv",
        "--items",
        shop / "items.csv",
        "--store",
        own_store.location,
        "--model",
        "pnw",
        "--set=epochs=3",
    )
    assert "Training pnw, because the model's stable version has it" in finished.stderr
    assert "(pnw) as stable" in finished.stdout
    assert "a user and a session" in finished.stdout


def test_a_log_of_lone_purchases_gives_each_customer_a_list_of_new_items(events, tmp_path):
    purchases = events[["user_id", "item_id"]].assign(time=1_700_000_000 + 3600 * events.index)
    release = backlist.train(purchases, store=tmp_path, settings=QUICK["srgnn"])
    assert (release.trained.bundle.manifest.method, release.objections) == ("srgnn", [])
    response = backlist.LocalClient(tmp_path).recommend(user_id="U1")
    assert response.source == MODEL
    assert not set(ids(response)) & set(purchases.item_id[purchases.user_id == "U1"])
    assert backlist.export(tmp_path / "lists.csv", store=tmp_path) == purchases.user_id.nunique()
