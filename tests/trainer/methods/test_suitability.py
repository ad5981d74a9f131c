"""Logs and settings that a method refuses."""

import pandas as pd
import pytest

import backlist
from backlist.errors import InputError
from support import command


@pytest.mark.parametrize(
    ("columns", "method", "settings", "message"),
    [
        (["user_id", "item_id"], "tfpgm", {}, "needs ratings.*--method pnw"),
        (["user_id", "item_id"], "srgnn", {}, "needs a session column.*--method pnw"),
        (["session_id", "item_id"], "mc-timesvd", {}, "needs a user column.*--method srgnn"),
        (["user_id", "item_id"], "pnw", {"dimension": 3}, "no setting 'dimension'.*dimensions"),
        (["user_id", "item_id"], "pnw", {"budgets.novel.points": -1}, "budgets.novel.points cannot be -1"),
        (["user_id", "item_id"], "pnw", {"retire_after_days": 5}, "needs a time column"),
        (["user_id", "item_id"], "pnw", {"min_item_events": 10_000}, "too little data"),
    ],
)
def test_data_or_settings_that_do_not_suit_are_explained(shop, tmp_path, columns, method, settings, message):
    with pytest.raises(InputError, match=message):
        backlist.train(
            pd.read_csv(shop / "train.csv")[columns], method=method, store=tmp_path / "store", settings=settings
        )
    assert not (tmp_path / "store").exists()


def test_the_command_fails_with_one_message(tmp_path):
    (tmp_path / "few.csv").write_text("session,item\n1,a\n1,b\n")
    assert (
        command("train", tmp_path / "few.csv", "--store", tmp_path, status=1)
        .stderr.splitlines()[-1]
        .startswith("error: too little data")
    )
