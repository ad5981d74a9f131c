"""Reads an item file or a user file: an id, perhaps a name, and any attributes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from itertools import takewhile

from backlist.errors import InputError
from backlist_trainer.dataset.events import Table
from backlist_trainer.readers.columns import ColumnChoice, KnownIds
from backlist_trainer.readers.formats import SourceTable, whole_number_id
from backlist_trainer.readers.lists import LIST_SEPARATOR, bracketed_list
from backlist_trainer.readers.options import ReadOptions, ReadReport
from backlist_trainer.readers.roles import ITEMS, FileKind
from backlist_trainer.readers.samples import plain
from backlist_trainer.readers.sources import Data, open_sources, open_tables
from backlist_trainer.readers.sql import Workspace, is_missing, literal, workspace

# A text column with more values than this is prose, links or a second key, unless it groups variants.
MAX_VALUES = 20_000
_SHARED_PARENTS = 0.02
ONE_HOT_ATTRIBUTE = "genres"

_LIST_NAMES = ("genres", "genre", "tags", "categories", "keywords")
_GENRES = re.compile(
    "action|adventure|animation|biography|childrens?|comedy|crime|documentary|drama|family|fantasy|fiction|filmnoir"
    "|history|horror|music|musical|mystery|romance|scifi|sport|thriller|war|western|rock|pop|jazz|classical"
)
_ONE_HOT_NAMES, _FEWEST_GENRES = r"(genres?|category|categories|cat|tags?|topics?)[\W_]|column_\d+$", 3
_STATES = r"^(is|has|on|in)[\W_]|stock|active|availab|publish|featured|visible|enabled|adult"
_FLAGS = {"0": False, "1": True, "false": False, "true": True}
# A number, perhaps with a currency before it or a unit after it: with a decimal point, and with a decimal comma.
_SPELLINGS = {
    mark: re.compile(rf"([$€£¥₹]? ?)(-?(?:[1-9]\d{{0,2}}(?:[{groups} '\u2019]\d{{3}})+|\d+)(?:[{mark}]\d+)?)(\D*)")
    for mark, groups in (".,", ",.")
}

Attribute = dict[str, list[int]]


def read_table(
    data: Data, kind: FileKind, options: ReadOptions, known_ids: KnownIds | None = None
) -> tuple[Table, ReadReport]:
    """Returns an item file or a user file as a table, and a report on how it was read."""
    report = ReadReport()
    rows: dict[str, int] = {}
    names: dict[int, str] = {}
    attributes: dict[str, Attribute] = defaultdict(lambda: defaultdict(list))
    with workspace() as space:
        for source in open_sources(data, space, kind, options, report, known_ids):
            _load(source, kind.key, space, report)
            for (key,) in space.run("SELECT key FROM entries"):
                rows.setdefault(key, len(rows))
            role_of = {at: role for role, at in source.roles.items()}
            for at, column in enumerate(source.names):
                name = re.sub(r":(token|float)(_seq)?$", "", column)
                report.columns[name] = role_of.get(at, "attribute")
                if at not in role_of and source.cells[at] == "NULL::VARCHAR":
                    report.columns[name] = None
                elif role_of.get(at) == "name":
                    names |= {
                        rows[key]: text
                        for key, text in space.run(f"SELECT key, nfc_normalize(v{at}) FROM entries")
                        if text
                    }
                elif at not in role_of:
                    for value, keys in _values(space, source, at):
                        attributes[name][value] += map(rows.__getitem__, keys)
    if (repeats := report.rows - sum(report.dropped.values()) - len(rows)) > 0:
        report.note(f"{repeats:,} rows repeat an id, which then has the values of all its rows")
    kept = _usable({name: dict(values) for name, values in attributes.items()}, report)
    return Table(list(rows), list(map(names.get, range(len(rows)))) if names else None, kept), report


def possible_ids(data: Data, options: ReadOptions) -> set[str]:
    """Returns the values of each column of an item file that could be its key."""
    with workspace() as space:
        choice, ids = ColumnChoice.parse(ITEMS, options.columns), set[str]()
        for source in open_tables(data, space, choice, options, ReadReport()):
            for cell in (cell for name, cell in zip(source.names, source.cells, strict=True) if choice.is_key(name)):
                with source.explaining_errors():
                    ids.update(
                        one for (one,) in space.run(f"SELECT DISTINCT {whole_number_id(cell)} FROM {source.relation}")
                    )
    return ids


def _load(source: SourceTable, key: str, space: Workspace, report: ReadReport) -> None:
    values = ", ".join(f"{cell} AS v{at}" for at, cell in enumerate(source.cells))
    with source.explaining_errors():
        space.run(
            f"""CREATE OR REPLACE TABLE entries AS SELECT {source.id_cell(key)} AS key, {values},
            {source.is_end_mark} AS is_end, {source.is_header(source.roles[key])} AS is_header,
            {source.is_malformed} AS is_malformed FROM {source.relation}"""
        )
    # A row that is dropped here would retire its item.
    if (row := space.one("SELECT min(rowid) FROM entries WHERE is_malformed")) is not None:
        raise InputError(
            f"{source.where}, row {row + source.first_line}: it has more cells than the header, or is no valid JSON"
        )
    source.check_whole(space.one("DELETE FROM entries WHERE is_end"))
    report.rows += space.one("SELECT count(*) FROM entries")
    report.drop("a repeated header", space.one("DELETE FROM entries WHERE is_header"))
    report.drop(f"empty, or no {key}", space.one("DELETE FROM entries WHERE key IS NULL"))


def _values(space: Workspace, source: SourceTable, at: int) -> list[tuple[str, list[str]]]:
    """Returns each value of a column, with the ids that have it. A cell may hold several."""
    name, cell = source.names[at], f"v{at}"
    separators = " " if name.endswith("_seq") else ",;|" if plain(name) in _LIST_NAMES else "|"
    pattern = LIST_SEPARATOR if at in source.lists else f"[{separators}]"
    split = f"unnest({bracketed_list(source.sample[at], cell) or f'string_split_regex({cell}, {literal(pattern)})'})"
    # An accent can be a letter of its own, or part of the letter that it stands on.
    return space.run(
        f"""SELECT nfc_normalize(trim(value)) AS text, list(DISTINCT key)
        FROM (SELECT key, {split} AS value FROM entries)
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
        elif len(values) <= MAX_VALUES or _groups_variants(values):
            kept[name] = values
        else:
            report.columns[name] = None
            report.note(f"{name} has over {MAX_VALUES:,} different texts, and is not kept as an attribute")
    flags = _genres({name: values for name, values in kept.items() if values.keys() <= _FLAGS.keys()})
    if flags and ONE_HOT_ATTRIBUTE not in kept:
        report.note(f"{len(flags)} columns of 0 and 1 are also the values of the attribute {ONE_HOT_ATTRIBUTE!r}")
        kept[ONE_HOT_ATTRIBUTE] = {
            name: [row for value, rows in values.items() if _FLAGS[value] for row in rows]
            for name, values in flags.items()
        }
    return kept


def _groups_variants(values: Attribute) -> bool:
    """Says whether the values look like parents' ids: codes, of which many are shared."""
    shared = sum(len(rows) > 1 for rows in values.values())
    return shared >= _SHARED_PARENTS * len(values) and not any(" " in value or "/" in value for value in values)


def _genres(flags: dict[str, Attribute]) -> dict[str, Attribute]:
    """Returns the columns of yes and no that are one-hot genres, which `in_stock` and its like are not."""
    marked = {name: values for name, values in flags.items() if re.match(_ONE_HOT_NAMES, name, re.IGNORECASE)}
    if sum(bool(_GENRES.fullmatch(plain(name))) for name in flags) >= _FEWEST_GENRES:
        marked |= {name: values for name, values in flags.items() if not re.search(_STATES, name, re.IGNORECASE)}
    return marked if len(marked) >= _FEWEST_GENRES else {}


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
