"""Whatever a file holds, it is read or refused with a message. `--hypothesis-profile=long` searches for minutes."""

import csv
import io
import json
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

import backlist
from backlist.errors import InputError
from backlist_trainer.readers.roles import EVENTS
from trainer.readers.reading import START, written

KNOWN = sorted({name for rules in EVENTS.rules.values() for rule in rules for name in rule.names.split()[:2]})
ODD = st.text(max_size=8) | st.text("0123456789.,-+eE:/ T'\"%[]{}|()\x00", max_size=22)
NAMES = st.sampled_from([*KNOWN, "year", "month", "a.item", "status"]) | ODD
SAMPLES = [
    START,
    -1,
    0,
    1,
    2.5,
    1e300,
    "1,200",
    "(2)",
    "9.78E+12",
    "nan",
    "inf",
    "",
    None,
    "13/01/2026",
    "01/02/26 8:00",
]
SAMPLES += [
    "2026-01-13",
    "0000-00-00",
    "9999-12-31",
    "08:00",
    "view",
    "refund",
    "dislike",
    "a|b",
    "b|a",
    "[1, 2]",
    "guest",
]
CELLS = st.sampled_from(SAMPLES) | ODD
VALUES = st.recursive(
    CELLS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3), max_leaves=5
)


@st.composite
def files(draw, cells):
    names = draw(st.permutations(["user", "item", *draw(st.lists(NAMES, max_size=4))]))
    usual = draw(st.lists(st.lists(cells, min_size=1, max_size=3), min_size=len(names), max_size=len(names)))
    return names, [[own[row % len(own)] for own in usual] for row in range(draw(st.integers(0, 14)))]


@st.composite
def options(draw, names):
    column = st.sampled_from(names) | ODD
    roles = st.lists(st.tuples(st.sampled_from(list(EVENTS.rules)), column).map("=".join), max_size=2).map(",".join)
    tests = st.tuples(column, st.sampled_from(["=", "!=", "<", ">="]), CELLS.map(str)).map("".join)
    formats = st.sampled_from(["%d/%m/%Y", "%Y"]) | ODD | ODD.map("%{}".format)
    choices = {
        "columns": roles | ODD,
        "where": st.lists(tests | ODD, max_size=2),
        "time_format": formats,
        "days": st.floats(),
    }
    return {name: draw(choices[name]) for name in draw(st.lists(st.sampled_from(list(choices)), max_size=2))}


def check(file, **given):
    with suppress(InputError):
        facts = backlist.inspect(file, **given)
        assert facts["rows"] == facts["events"] + sum(facts["dropped"].values())


@given(st.data(), files(CELLS))
def test_text(tmp_path_factory, data, table):
    csv.writer(content := io.StringIO()).writerows([table[0], *table[1]])
    check(written(tmp_path_factory.getbasetemp(), content.getvalue()), **data.draw(options(table[0])))


@given(st.data(), files(VALUES))
def test_json(tmp_path_factory, data, table):
    content = "".join(json.dumps(dict(zip(table[0], row, strict=True))) + "\n" for row in table[1])
    check(written(tmp_path_factory.getbasetemp(), content, "events.jsonl"), **data.draw(options(table[0])))


@given(files(CELLS))
def test_item_files(tmp_path_factory, table):
    csv.writer(content := io.StringIO()).writerows([table[0], *table[1]])
    folder = tmp_path_factory.getbasetemp()
    check(written(folder, "user,item\nu,1\nu,0\nv,view\n"), items=written(folder, content.getvalue(), "items.csv"))
