"""Small made-up exports in the layouts of real shops and data sets. Each folder has its arguments and its result."""

import json
from contextlib import chdir
from pathlib import Path

import pytest
from typer.testing import CliRunner

from backlist.errors import InputError
from backlist_cli.main import app

CASES = sorted(Path(__file__).with_name("cases").iterdir())


def check(facts, right):
    for name, expected in right.items():
        match name:
            case "roles":
                assert {column: facts["columns"][column] for column in expected} == expected
            case "note" | "warning":
                assert any(expected in text for text in facts[f"{name}s"])
            case "item_file" | "attribute_values":
                check(facts[name], expected)
            case _:
                assert facts[name] == expected


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_an_export_is_read_rightly(folder):
    expected = json.loads((folder / "expected.json").read_text())
    with chdir(folder):
        result = CliRunner().invoke(app, ["inspect", *expected["args"], "--json"])
    if message := expected["right"].get("message_names"):
        assert isinstance(result.exception, InputError)
        assert message in str(result.exception)
    else:
        assert result.exception is None
        check(json.loads(result.stdout), expected["right"])
