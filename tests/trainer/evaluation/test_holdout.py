import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import backlist
from backlist.errors import InputError
from backlist_trainer.evaluation.holdout import cases_for
from backlist_trainer.evaluation.sampled import sample_negatives
from backlist_trainer.readers.dataset import read_dataset
from support import METHODS, command, ids


def cases_in(shop, method):
    """Each subject with its targets, worked out apart from the evaluation's own code."""
    test = pd.read_csv(shop / "test.csv")
    if method != "srgnn":
        return [({"user_id": user}, set(items)) for user, items in test.groupby("user_id").item_id]
    known, cases = set(pd.read_csv(shop / "train.csv").user_id), []
    test["event"] = test.rename(columns={"timestamp": "time"})[["item_id", "time"]].to_dict("records")
    for _, rows in test.groupby("session_id"):
        user, events = rows.user_id.iloc[0], list(rows.event)
        history = list(test.event[(test.user_id == user) & (test.timestamp < rows.timestamp.min())])
        for at in range(0 if history or user in known else 1, len(events)):
            cases.append(({"user_id": user, "history": history, "session": events[:at]}, {events[at]["item_id"]}))
    return cases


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
    assert figures["new_item_targets"] > 0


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


def test_evaluating_on_the_training_log_says_so(shop, store):
    figures = backlist.evaluate(shop / "train.csv", store=store.location, model="pnw")
    assert figures["protocol"].startswith("the training log itself")
