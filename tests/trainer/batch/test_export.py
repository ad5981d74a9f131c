import pandas as pd
import pytest

import backlist
from support import command, ids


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
