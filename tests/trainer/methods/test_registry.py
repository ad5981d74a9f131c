"""The one list of methods, and the manual's recipe for adding to it."""

import json
import os
import re
import tomllib

import pytest

import backlist
from backlist_cli.processes import running
from backlist_trainer.methods.registry import all_methods, default_method
from support import METHODS, ROOT, SESSION, command, python


def block(language):
    recipe = (ROOT / "docs/methods.md").read_text().partition("## Adding a method")[2]
    return re.search(rf"(?s)```{language}\n(.*?)```", recipe)[1]


def install(folder, monkeypatch, groups):
    """Leaves what pip would for a package with these entry points, where the commands will find it."""
    (info := folder / "added-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: added\nVersion: 1.0\n")
    with (info / "entry_points.txt").open("w") as file:
        for group, entries in groups.items():
            print(f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()), sep="\n", file=file)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def test_the_shared_suite_covers_every_method():
    assert tuple(all_methods()) == METHODS
    assert (default_method("sessions").name, default_method("users").name) == ("srgnn", "pnw")


def test_the_manuals_toy_method_is_trained_and_served(shop, tmp_path, monkeypatch):
    (tmp_path / "backlist_svd.py").write_text(block("python"))
    install(tmp_path, monkeypatch, tomllib.loads(block("toml"))["project"]["entry-points"])
    events, store = shop / "train.csv", str(tmp_path / "store")
    assert json.loads(command("inspect", events, "--json").stdout)["methods"] == [*METHODS, "svd"]
    assert "(svd) as stable" in command("train", events, "--method=svd", "--set=rank=48", "--store", store).stdout
    compared = json.loads(command("compare", events, "--method=svd", "--task=users", "--json").stdout)
    hit_rates = {row["name"]: row["hit_rate"] for row in compared["ranking"]}
    assert hit_rates["svd"] > 2 * hit_rates["popularity"]

    (tmp_path / "backlist_svd.py").unlink()  # A server needs only the bundle.
    with running("serve", "--store", store) as server, backlist.Client(server.address) as client:
        assert len(command("recommend", "--target", server.address, "--user=U1").stdout.splitlines()) == 21
        assert client.recommend("default", session=SESSION, x=1).items[0].id < "B0060"  # The session's own topic.


def test_a_faulty_entry_point_is_named_and_stops_nothing(shop, tmp_path, monkeypatch):
    (tmp_path / "rival.py").write_text(
        "import dataclasses\nfrom backlist_trainer.methods import pnw\nMETHOD = dataclasses.replace(pnw.METHOD)"
    )
    entries = {"gone": "no_such_module:METHOD", "odd": "json:loads", "other": "rival:METHOD", "pnw": "rival:METHOD"}
    install(tmp_path, monkeypatch, {"backlist.methods": entries})
    finished = command("inspect", shop / "train.csv", "--json")
    assert json.loads(finished.stdout)["methods"] == list(METHODS)
    assert re.findall(r"the method (\w+) .*is skipped", finished.stderr) == list(entries)


@pytest.mark.parametrize("name", ["train", "compare", "tune"])
def test_an_unknown_method_is_refused_before_the_log_is_read(name):
    message = command(name, "missing.csv", "--method=als", status=1).stderr
    assert f"there is no method 'als'; there are: {', '.join(METHODS)}" in message


@pytest.mark.parametrize(("arguments", "unwanted"), [(["--help"], {"torch", "numpy"}), (["inspect"], {"torch", "ray"})])
def test_quick_commands_load_no_heavy_library(shop, arguments, unwanted):
    arguments = [*arguments, str(shop / "train.csv")]
    code = f"import sys, backlist_cli.main as cli; cli.app({arguments}, standalone_mode=False); print(*sys.modules)"
    modules = set(python(code).splitlines()[-1].split())
    assert "typer" in modules
    assert not modules & unwanted
