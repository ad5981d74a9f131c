import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from backlist_cli.processes import running
from project.manual import RELEASED_MANUAL, examples, pointed_at
from support import ROOT, program

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        assert not heading or re.search(rf"(?im)^#+ {heading.replace('-', '.')}$", path.read_text())


def test_the_python_examples_run_and_so_do_the_released_ones(server, shop, tmp_path):
    (tmp_path / "events.csv").symlink_to(shop / "events.csv")
    current, released = (examples(page, "python") for page in (ROOT / "docs/api.md", RELEASED_MANUAL))
    assert len(current) == len(released) == 2
    with chdir(tmp_path):
        for example in dict.fromkeys(current + released):
            exec(pointed_at(server, example), names := {})
            assert len(names["response"].items) == 20


def test_the_recipes_work_as_they_are_written(own_store, tmp_path):
    program("curl", "your system's packages")
    shutil.copytree(f"{own_store.location}/srgnn", f"{own_store.location}/bookshop")
    steps = "\n".join(examples(ROOT / "docs/recipes.md", "sh")[1:])
    names = {"BACKLIST_STORE": own_store.location, "BACKLIST_MODEL": "bookshop"}
    environment = os.environ | names | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with running(
        "serve", "--store", own_store.location, "--models=bookshop", "--http-port=0", "--poll-seconds=0.05"
    ) as server:
        # A placement reaches the server a moment after it is set.
        steps = steps.replace("curl -s", "curl -s --fail --retry 20 --retry-all-errors").replace(
            "127.0.0.1:8080", server.address_of("HTTP")
        )
        finished = subprocess.run(
            ["bash", "-ec", steps], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count('"score"') == 6 + 4 + 12
    assert "bolder has started" in finished.stdout
    assert (tmp_path / "mail.csv").read_text().count("OWN_ITEM") > 1000
