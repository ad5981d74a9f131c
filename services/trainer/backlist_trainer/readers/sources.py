"""Opens everything that was given for one kind of file, and assigns its columns' roles from a sample of its rows."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from backlist.core.ids import positions_by_key
from backlist.errors import InputError
from backlist_trainer.readers.columns import Assigner, ColumnChoice, KnownIds
from backlist_trainer.readers.formats import Opener, SourceTable
from backlist_trainer.readers.locations import files_at, partitions
from backlist_trainer.readers.options import ReadOptions, ReadReport
from backlist_trainer.readers.postgres import copied_rows, is_database
from backlist_trainer.readers.roles import FileKind
from backlist_trainer.readers.samples import Column, plain
from backlist_trainer.readers.sql import Workspace, is_missing, literal

# A path, an s3:// or PostgreSQL URL, a pandas, Polars or Arrow frame, or a list of them.
Data = Any

_SAMPLE_ROWS, _SAMPLE_CELLS, _SAMPLE_FILES = 20_000, 400_000, 20
_DATE_PARTS = ["year", "month", "day"]


def open_sources(
    data: Data,
    space: Workspace,
    kind: FileKind,
    options: ReadOptions,
    report: ReadReport,
    known_ids: KnownIds | None = None,
) -> list[SourceTable]:
    """Returns each file or data frame as a table. Those with the same columns get the same roles."""
    choice = ColumnChoice.parse(kind, options.columns)
    sources = open_tables(data, space, choice, options, report)
    if not sources:
        raise InputError("no file was given")
    for rows in positions_by_key(tuple(source.names) for source in sources).values():
        alike, first = [sources[row] for row in rows], sources[rows[0]]
        sample = _sample(alike, space)
        roles = Assigner(choice, sample, first.where, first.preview, report, known_ids).roles()
        for source in alike:
            source.sample, source.roles = sample, dict(roles)
    return sources


def open_tables(
    data: Data, space: Workspace, choice: ColumnChoice, options: ReadOptions, report: ReadReport
) -> list[SourceTable]:
    """Returns each file or data frame as a table without roles."""
    opener = Opener(space, choice, options, report, scratch := (space.folder / f"copy-{number}" for number in count()))
    parts = [
        str(part) if isinstance(part, Path) else part for part in (data if isinstance(data, list | tuple) else [data])
    ]
    locations = [part for part in parts if isinstance(part, str) and not is_database(part)]
    query_option = choice.kind.option.replace("columns", "query")
    if options.query and not any(isinstance(part, str) and is_database(part) for part in parts):
        raise InputError(f"{query_option} needs a postgresql:// URL in place of a file")
    tables: list[SourceTable] = []
    in_folders: list[tuple[SourceTable, str]] = []
    for part in parts:
        if not isinstance(part, str):
            tables.append(opener.frame(part))
        elif is_database(part):
            tables.append(opener.own_csv(copied_rows(part, options.query, query_option, next(scratch)), "a query"))
        else:
            found = [(table, file.where) for file in files_at(part, scratch) for table in opener.file(file)]
            tables, in_folders = tables + [table for table, _ in found], in_folders + found
    for table in tables:
        table.names = choice.rename(table.names, table.where)
    for (table, _), columns in zip(in_folders, partitions([where for _, where in in_folders], locations), strict=True):
        for name, value in columns.items():
            _add_column(table, name, "NULL::VARCHAR" if not value else literal(value))
    for table in tables:
        if all(part in (names := list(map(plain, table.names))) for part in _DATE_PARTS):
            year, month, day = (f"try_cast({table.cells[names.index(part)]} AS INT)" for part in _DATE_PARTS)
            _add_column(table, "year-month-day", f"try(make_date({year}, {month}, {day}))::VARCHAR")
    return tables


def _add_column(table: SourceTable, name: str, cell: str) -> None:
    if name not in table.names:
        table.names, table.cells = [*table.names, name], [*table.cells, cell]


def _sample(sources: Sequence[SourceTable], space: Workspace) -> list[Column]:
    """Returns the columns of the first rows of several of the files."""
    some, names, rows = sources[:: len(sources) // _SAMPLE_FILES + 1], sources[0].names, []
    for source in some:
        limit = min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(names)) // len(some) + 1
        with source.explaining_errors():
            rows += space.run(
                f"""SELECT {", ".join(source.cells)} FROM {source.relation}
                WHERE NOT ({source.is_end_mark} OR {source.is_malformed} OR {source.is_header(0)}) LIMIT {limit}"""
            )
    rows = [row for row in rows if any(row)]
    return [
        Column(name, [row[at] for row in rows], partial(_is_empty, sources, space, at)) for at, name in enumerate(names)
    ]


def _is_empty(sources: Sequence[SourceTable], space: Workspace, at: int) -> bool:
    for source in sources:
        is_value = f"NOT ({is_missing(source.cells[at])} OR {source.is_end_mark} OR {source.is_header(at)})"
        with source.explaining_errors():
            if space.run(f"SELECT 1 FROM {source.relation} WHERE {is_value} LIMIT 1"):
                return False
    return True
