"""Reads an item file or a user file: an id, perhaps a name, and any attributes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from itertools import takewhile

from backlist_trainer.dataset.events import Table
from backlist_trainer.readers.options import ReadOptions, ReadReport
from backlist_trainer.readers.roles import ColumnChoice, FileKind, plain
from backlist_trainer.readers.sources import LIST_SEPARATOR, Data, SourceTable, open_sources
from backlist_trainer.readers.sql import Workspace, is_missing, literal, workspace

# A text column with more values than this is prose or links, not something to filter by.
MAX_VALUES = 20_000
ONE_HOT_ATTRIBUTE = "genres"

_LIST_NAMES = ("genres", "genre", "tags", "categories", "keywords")
_FLAGS = {"0": False, "1": True, "false": False, "true": True}
# A number, perhaps with a currency before it or a unit after it: with a decimal point, and with a decimal comma.
_SPELLINGS = {
    mark: re.compile(rf"([$€£¥₹]? ?)(-?(?:[1-9]\d{{0,2}}(?:[{groups} '\u2019]\d{{3}})+|\d+)(?:[{mark}]\d+)?)(\D*)")
    for mark, groups in (".,", ",.")
}

Attribute = dict[str, list[int]]


def read_table(data: Data, kind: FileKind, columns: str | None, options: ReadOptions) -> tuple[Table, ReadReport]:
    """Returns an item file or a user file as a table, and a report on how it was read."""
    report = ReadReport()
    rows: dict[str, int] = {}
    names: dict[int, str] = {}
    attributes: dict[str, Attribute] = defaultdict(lambda: defaultdict(list))
    with workspace() as space:
        for source in open_sources(data, space, ColumnChoice.parse(kind, columns), options, report):
            _load(source, kind.key, space, report)
            for (key,) in space.run("SELECT key FROM entries"):
                rows.setdefault(key, len(rows))
            role_of = {at: role for role, at in source.roles.items()}
            for at, column in enumerate(source.names):
                name = re.sub(r":(token|float)(_seq)?$", "", column)
                report.columns[name] = role_of.get(at, "attribute")
                if role_of.get(at) == "name":
                    names |= {rows[key]: text for key, text in space.run(f"SELECT key, v{at} FROM entries") if text}
                elif at not in role_of:
                    for value, keys in _values(space, f"v{at}", column):
                        attributes[name][value] += map(rows.__getitem__, keys)
    if (repeats := report.rows - sum(report.dropped.values()) - len(rows)) > 0:
        report.note(f"{repeats:,} rows repeat an id, which then has the values of all its rows")
    kept = _usable({name: dict(values) for name, values in attributes.items()}, report)
    return Table(list(rows), list(map(names.get, range(len(rows)))) if names else None, kept), report


def _load(source: SourceTable, key: str, space: Workspace, report: ReadReport) -> None:
    values = ", ".join(f"{cell} AS v{at}" for at, cell in enumerate(source.cells))
    with source.explaining_errors():
        space.run(
            f"""CREATE OR REPLACE TABLE entries AS SELECT {source.cell(key)} AS key, {values},
            {source.is_end_mark} AS is_end, {source.is_header(key)} AS is_header FROM {source.relation}"""
        )
    source.check_whole(space.one("DELETE FROM entries WHERE is_end"))
    report.rows += space.one("SELECT count(*) FROM entries")
    report.drop("a repeated header", space.one("DELETE FROM entries WHERE is_header"))
    report.drop(f"empty, or no {key}", space.one("DELETE FROM entries WHERE key IS NULL"))


def _values(space: Workspace, cell: str, column: str) -> list[tuple[str, list[str]]]:
    """Returns each value of a column, with the ids that have it. A cell may hold several."""
    separators = " " if column.endswith("_seq") else ",;|" if plain(column) in _LIST_NAMES else LIST_SEPARATOR
    split = f"unnest(string_split_regex({cell}, {literal(f'[{separators}]')}))"
    return space.run(
        f"""SELECT trim(value) AS text, list(DISTINCT key) FROM (SELECT key, {split} AS value FROM entries)
        WHERE text <> '' AND NOT {is_missing("text")} GROUP BY ALL ORDER BY 1"""
    )


def _usable(attributes: dict[str, Attribute], report: ReadReport) -> dict[str, Attribute]:
    kept = {}
    for name, values in attributes.items():
        if numbers := _plain_numbers(list(values)):
            kept[name] = _merged(values, numbers.__getitem__)
            if example := next((value for value, number in numbers.items() if number != value), None):
                report.note(f"{name} holds numbers: {example} is read as {numbers[example]}")
        elif all(value.lower() in _FLAGS for value in values):
            kept[name] = _merged(values, str.lower)
        elif len(values) <= MAX_VALUES:
            kept[name] = values
        else:
            report.columns[name] = None
            report.note(f"{name} has over {MAX_VALUES:,} different texts, and is not kept as an attribute")
    flags = {name: values for name, values in kept.items() if values.keys() <= _FLAGS.keys()}
    if len(flags) >= 3 and ONE_HOT_ATTRIBUTE not in kept:
        report.note(f"{len(flags)} columns of 0 and 1 are also the values of the attribute {ONE_HOT_ATTRIBUTE!r}")
        kept[ONE_HOT_ATTRIBUTE] = {
            name: [row for value, rows in values.items() if _FLAGS[value] for row in rows]
            for name, values in flags.items()
        }
    return kept


def _plain_numbers(values: list[str]) -> dict[str, str]:
    """Returns each value with a decimal point and no thousands marks, if all are numbers of one spelling."""
    for mark, pattern in _SPELLINGS.items():
        matches = list(takewhile(bool, (pattern.fullmatch(unicodedata.normalize("NFKC", value)) for value in values)))
        if len(matches) == len(values):
            parts = (match.groups() for match in matches if match)
            return {
                value: before + re.sub(rf"[^-\d{mark}]", "", number).replace(",", ".") + after
                for value, (before, number, after) in zip(values, parts, strict=True)
            }
    return {}


def _merged(values: Attribute, spelling: Callable[[str], str]) -> Attribute:
    merged: Attribute = {}
    for value, rows in values.items():
        merged.setdefault(spelling(value), []).extend(rows)
    return merged
