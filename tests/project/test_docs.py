import re
from contextlib import chdir

import pytest

from project.manual import RELEASED_MANUAL, examples, pointed_at
from support import ROOT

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
