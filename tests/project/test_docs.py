import re
from contextlib import chdir

import pytest

from support import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        assert not heading or re.search(rf"(?im)^#+ {heading.replace('-', '.')}$", path.read_text())


def test_the_python_examples_run(server, shop, tmp_path):
    (tmp_path / "events.csv").symlink_to(shop / "events.csv")
    examples = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/api.md").read_text())
    assert len(examples) == 2
    with chdir(tmp_path):
        for example in examples:
            exec(example.replace("127.0.0.1:50051", server.address).replace('"bookshop"', '"srgnn"'), names := {})
            assert len(names["response"].items) == 20
