"""Takes the examples out of a page of the manual."""

import re
from pathlib import Path

RELEASED_MANUAL = Path(__file__).with_name("released_manual.md")


def examples(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())


def pointed_at(server, example):
    """The example, with the tests' server and model in place of the demo's."""
    return example.replace("127.0.0.1:50051", server.address).replace('"bookshop"', '"srgnn"')
