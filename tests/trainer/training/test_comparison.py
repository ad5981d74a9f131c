import re
from itertools import groupby

import pytest

import backlist
from support import METHODS, command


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
        sorted([*names, "item-knn", "neighbours", "popularity"]),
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
        r"(?s)^Finished pnw in .*latest event left out, 50 sampled negatives.*\npnw .*Skipped: tfpgm needs ratings",
        command("compare", shop / "train.csv", *arguments).stdout,
    )


def test_compare_sets_the_stronger_item_knn_as_the_bar(shop):
    def item_knn(*methods):
        figures = backlist.compare(shop / "train.csv", methods=list(methods), settings={"epochs": 1, "catch_up": False})
        return next(row["hit_rate"] for row in figures["ranking"] if row["name"] == "item-knn")

    assert item_knn("srgnn", "pnw") > item_knn("pnw") + 0.05


def test_compare_reports_each_method_before_it_trains_the_next(shop):
    heard = []
    figures = backlist.compare(
        shop / "train.csv",
        methods=["tfpgm", "pnw"],
        settings={"epochs": 1, "catch_up": False},
        progress=lambda stage, *_: heard.append(stage.partition(":")[0]),
        on_result=lambda row, _: heard.append(row),
    )
    rows = {row["name"]: row for row in figures["ranking"]}
    assert [one for one, _ in groupby(heard)] == ["tfpgm", rows["tfpgm"], "pnw", rows["pnw"]]
