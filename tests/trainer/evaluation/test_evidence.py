import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import backlist
from backlist.errors import InputError
from backlist_trainer.evaluation.holdout import cases_for
from backlist_trainer.evaluation.sampled import sample_negatives
from backlist_trainer.readers.dataset import read_dataset
from support import METHODS, command, ids, program


def cases_in(shop, method):
    """Each subject with its targets, worked out apart from the evaluation's own code."""
    test = pd.read_csv(shop / "test.csv")
    if method != "srgnn":
        return [({"user_id": user}, set(items)) for user, items in test.groupby("user_id").item_id]
    sessions = test.groupby("session_id").item_id.agg(list)
    return [({"session": items[:at]}, {items[at]}) for items in sessions for at in range(1, len(items))]


@pytest.mark.parametrize("method", METHODS)
def test_offline_figures_equal_those_of_the_services_answers(shop, store, client, method):
    figures, cases = backlist.evaluate(shop / "test.csv", store=store.location, model=method), cases_in(shop, method)
    for mode in ("accurate", "balanced", "novel"):
        requests = [backlist.recommend_request(method, mode=mode, **subject) for subject, _ in cases]
        lists = [
            ids(response)
            for at in range(0, len(cases), 1000)
            for response in client.batch_recommend(requests[at : at + 1000])
        ]
        hits = sum(len(targets.intersection(listed)) for (_, targets), listed in zip(cases, lists, strict=True))
        first = [
            next((1 / rank for rank, item in enumerate(listed, 1) if item in targets), 0)
            for (_, targets), listed in zip(cases, lists, strict=True)
        ]
        result = figures["results"][mode]
        assert result["hit_rate"] == pytest.approx(hits / sum(len(targets) for _, targets in cases))
        assert result["mrr"] == pytest.approx(np.mean(first))
        assert result["coverage"] == len(set().union(*lists)) / store.load(method).catalogue.live_count
    assert figures["unknown_targets"] > 0


def test_the_evaluate_command_names_its_protocol_and_changes_no_bundle(shop, store):
    before = {file: file.read_bytes() for file in Path(store.location, "pnw").rglob("*") if file.is_file()}
    where = (shop / "test.csv", "--store", store.location, "--model", "pnw")
    assert re.search(r"(?s)full ranking.*balanced.*popularity.*item-knn", command("evaluate", *where).stdout)
    sampled = json.loads(
        command(
            "evaluate",
            *where,
            "--negatives",
            100,
            "--count",
            10,
            "--x",
            0,
            "--known-items",
            shop / "items.csv",
            "--json",
        ).stdout
    )
    assert (sampled["protocol"], sampled["pool"]) == ("a test log, 100 sampled negatives", 101)
    assert sampled["results"]["x=0"]["unheard_share"] == 0
    assert sampled["results"]["x=1"]["hit_rate"] > 0.5
    assert before == {file: file.read_bytes() for file in before}


def test_sampled_negatives_are_distinct_and_unseen(shop, store):
    bundle = store.load("pnw")
    cases = cases_for(bundle, read_dataset(shop / "test.csv")[0].log)
    events = (
        pd.concat([pd.read_csv(shop / name) for name in ("train.csv", "test.csv")]).groupby("user_id").item_id.agg(set)
    )
    negatives, users = sample_negatives(bundle, cases, 100), cases.subjects.users[cases.targets.row_of_value]
    for row, user in zip(negatives[users >= 0], users[users >= 0], strict=True):
        assert len({bundle.catalogue.ids[item] for item in row} - events[bundle.users.ids[user]]) == 100
    with pytest.raises(InputError, match="not 5000 unseen"):
        sample_negatives(bundle, cases, 5000)


def test_the_report_works_offline_and_keeps_names_as_text(shop, tmp_path):
    items = pd.read_csv(shop / "items.csv")
    items["name"] = "<img src=x onerror=alert(1)></svg>{{7*7}} $x$ " + items["name"]
    page = tmp_path / "report.html"
    backlist.train(
        shop / "train.csv", method="mc-timesvd", items=items, store=tmp_path, report=page, settings={"catch_up": False}
    )
    assert not re.search(r'<(script|link|img|iframe)|href="(?!#)|url\((?!#)', page.read_text())
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags += [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    shown = subprocess.run(
        [program("chromium", "your system's packages"), *flags, "--dump-dom", page.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    assert shown.count("<svg") == 4
    assert "<img" not in shown
    assert "&lt;img src=x onerror=alert(1)&gt;&lt;/svg&gt;{{7*7}} $x$ " in shown
    assert all(text in shown for text in ("latest events held out", "Item-kNN", "Tail items", "Long histories", "RMSE"))


@pytest.mark.parametrize(
    ("options", "names", "protocol"),
    [
        ({}, METHODS, "the latest sessions held out, full ranking"),
        ({"task": "users", "methods": ["srgnn"]}, ["srgnn"], "each user's latest events held out, full ranking"),
        ({"task": "users", "split": "k-fold", "folds": 2, "methods": ["pnw"]}, ["pnw"], "2 random folds, full ranking"),
    ],
)
def test_compare_ranks_the_methods_above_the_bestsellers(shop, options, names, protocol):
    figures = backlist.compare(shop / "train.csv", settings={"epochs": 1, "catch_up": False}, **options)
    ranked = [row["name"] for row in figures["ranking"]]
    assert (sorted(ranked), ranked[-1], figures["protocol"]) == (
        sorted([*names, "item-knn", "popularity"]),
        "popularity",
        protocol,
    )


def test_the_compare_command_says_what_it_skipped(shop):
    arguments = (
        "--columns",
        "rating=",
        "--method=pnw",
        "--method=tfpgm",
        "--split=leave-one-out",
        "--negatives=50",
        "--set=epochs=1",
    )
    assert re.search(
        r"(?s)latest event left out, 50 sampled negatives.*\npnw .*Skipped: tfpgm needs ratings",
        command("compare", shop / "train.csv", *arguments).stdout,
    )


def test_export_writes_the_lists_that_are_served(shop, store, local, tmp_path):
    command(
        "export",
        tmp_path / "users.parquet",
        "--store",
        store.location,
        "--model",
        "tfpgm",
        "--count",
        5,
        "--mode",
        "novel",
    )
    users = pd.read_parquet(tmp_path / "users.parquet")
    expected = local.recommend("tfpgm", user_id="U1", count=5, mode="novel")
    assert len(users) == 5 * len(store.load("tfpgm").users.ids)
    assert users.query("user_id == 'U1'").item_id.tolist() == ids(expected)
    assert users.query("user_id == 'U1'").predicted_rating.tolist() == pytest.approx(
        [item.predicted_rating for item in expected.items]
    )

    sessions = pd.DataFrame({"session": ["=cmd()", "007", "=cmd()", "-5"], "item": ["B0000", "B0060", "B0001", "?"]})
    assert backlist.export(tmp_path / "sessions.csv", store=store.location, model="srgnn", sessions=sessions) == 3
    lists = pd.read_csv(tmp_path / "sessions.csv", dtype=str).groupby("session_id").item_id.agg(list).to_dict()
    subjects = {"'=cmd()": ["B0000", "B0001"], "007": ["B0060"], "-5": []}
    assert lists == {key: ids(local.recommend("srgnn", session=session)) for key, session in subjects.items()}


def test_evaluating_on_the_training_log_says_so(shop, store):
    figures = backlist.evaluate(shop / "train.csv", store=store.location, model="pnw")
    assert figures["protocol"].startswith("the training log itself")


def test_compare_sets_the_stronger_item_knn_as_the_bar(shop):
    def item_knn(*methods):
        figures = backlist.compare(shop / "train.csv", methods=list(methods), settings={"epochs": 1, "catch_up": False})
        return next(row["hit_rate"] for row in figures["ranking"] if row["name"] == "item-knn")

    assert item_knn("srgnn", "pnw") > item_knn("pnw") + 0.05
