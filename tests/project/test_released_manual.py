"""The released manual's commands still work. Those that need a port, Ray or S3 are only parsed.

test_docs.py runs its Python examples.
"""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

from backlist.limits import DEFAULT_MODEL, DEFAULT_STORE
from backlist.store import Store
from backlist_cli.main import app
from project.manual import RELEASED_MANUAL, examples, pointed_at
from support import ROOT, SESSION, program, save_copy

ONLY_PARSED = {"demo", "serve", "encoder", "ranker", "submit", "tune", "--workers"}
# Some lines are only the reader's options. `inspect` tries each on a file that needs it.
LOGS = {
    "--columns user=Kunde,item=3": "german.csv",
    "--columns user,item,-,time": "u.data",
    "--where Country=France|Spain --where UnitPrice>0": "retail.csv",
    "--days 90": "events.csv",
}


def commands():
    """Each line's words, in the manual's order."""
    for line in "".join(examples(RELEASED_MANUAL, "sh")).replace("\\\n", " ").splitlines():
        words = shlex.split(line.removesuffix("&"), comments=True)
        yield ["backlist", "inspect", LOGS[" ".join(words)], *words] if words[0].startswith("--") else words


MODELS, RUN, PARSED, OTHERS = [], {}, {}, []
for first, *rest in commands():
    if first != "backlist":
        OTHERS.append([first, *rest])
    elif rest[0] == "models":
        MODELS.append(rest)
    else:
        (PARSED if ONLY_PARSED.intersection(rest) else RUN)[" ".join(rest)] = rest


def run(arguments):
    words = [word.replace("ITEM1", SESSION[0]).replace("ITEM2", SESSION[1]) for word in arguments]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def parse(arguments):
    """Raises a usage error where the command line would, and runs nothing."""
    command = get_command(app).commands[arguments[0]]
    return command.make_context(arguments[0], arguments[1:]).params


def copy_model(store, method, location, name):
    shutil.copytree(f"{store.location}/{method}", Path(location, name))


@pytest.fixture
def folder(shop, tmp_path, monkeypatch):
    """The working folder, with a small file for each that the commands name."""
    monkeypatch.chdir(tmp_path)
    events, items = pd.read_csv(shop / "train.csv"), pd.read_csv(shop / "items.csv")
    events = events[events.item_id < "B0240"]
    events.to_csv("events.csv", index=False)
    shutil.copy(shop / "items.csv", "items.csv")
    shutil.copy(shop / "test.csv", "later-events.csv")
    events.assign(Country="France", UnitPrice=2).to_csv("retail.csv", index=False)
    # When the item's column is given by number, only a usual name for that column marks a header.
    events.rename(columns={"user_id": "Kunde"}).to_csv("german.csv", index=False)
    bare = {"index": False, "header": False}
    events[["user_id", "item_id", "rating", "timestamp"]].to_csv("u.data", sep="\t", **bare)
    items[["item_id", "name"]].to_csv("u.item", sep="|", **bare)
    users = events[["user_id"]].drop_duplicates()
    users.assign(age=20 + users.index % 40, gender="F", occupation="writer").to_csv("u.user", sep="|", **bare)
    Path("tuned.yaml").write_text("epochs: 2\n")
    Path("requests.jsonl").write_text('{"subject": {"session": ["B0000"]}}\n')
    return tmp_path


@pytest.mark.parametrize("arguments", RUN.values(), ids=RUN)
def test_a_command_runs(arguments, folder, store):
    if arguments[0] != "train":
        copy_model(store, "srgnn", DEFAULT_STORE, "shop")
        copy_model(store, "srgnn", "store", "bookshop")
        copy_model(store, "pnw", "models", DEFAULT_MODEL)
    printed = run(arguments)
    written = [word for word in arguments if word.startswith(("report.", "lists."))]
    assert all(Path(name).stat().st_size for name in written)
    assert printed or written


def test_the_commands_on_models_run_one_after_another(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copy_model(store, "pnw", "S", "M")
    own = Store("S")
    version = save_copy(own, "M")
    for arguments in MODELS:
        run([version if word == "VERSION" else word for word in arguments])
    assert own.resolve("M") == version
    assert set(own.blocked("M")) == {SESSION[1]}


@pytest.mark.parametrize("arguments", PARSED.values(), ids=PARSED)
def test_a_command_parses(arguments):
    given = parse(arguments)
    if arguments[0] == "submit":
        parse(list(given["command"]))


def test_the_grpcurl_example_runs(server):
    (arguments,) = (words[1:] for words in OTHERS if words[0] == "grpcurl")
    command = [program("grpcurl"), *(pointed_at(server, word) for word in arguments)]
    assert subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.count('"id"') == 20


def test_what_the_other_programs_are_given_exists():
    text = "\n".join(map(" ".join, OTHERS))
    for pattern, file, definition in (
        (r"(?m)^make (\w+)", "Makefile", r"(?m)^([\w-]+):"),
        (r"--target (\w+)", "deploy/Dockerfile", r"(?m)^FROM .* AS (\S+)$"),
    ):
        assert set() < set(re.findall(pattern, text)) <= set(re.findall(definition, (ROOT / file).read_text()))
    paths = re.findall(r"(?:deploy|benchmarks)/\S+", text)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
