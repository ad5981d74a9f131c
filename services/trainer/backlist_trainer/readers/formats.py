"""Opens a file of any format, or a data frame, as a table of text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb

from backlist.errors import InputError
from backlist_trainer.readers import archives
from backlist_trainer.readers.columns import ColumnChoice, tidy
from backlist_trainer.readers.json_files import json_relation
from backlist_trainer.readers.locations import File
from backlist_trainer.readers.nested import flattened
from backlist_trainer.readers.options import ReadOptions, ReadReport
from backlist_trainer.readers.samples import Column
from backlist_trainer.readers.sql import Workspace, literal
from backlist_trainer.readers.text import END_MARK, first_bytes, open_text, preview_of, transcode

_PARQUET, _JSON = (".parquet", ".pq"), (".jsonl", ".ndjson", ".json")
_NEED_EXPORT = (".numbers", ".zip", ".7z", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".avro", ".orc")
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_BLANKS = r"'^[\s\x{a0}\x{200b}\x{feff}\x1a]+|[\s\x{a0}\x{200b}\x{feff}\x1a]+$'"


@dataclass
class SourceTable:
    """Holds the SQL by which one file or data frame is read as a table of text."""

    where: str
    names: list[str]
    cells: list[str]  # For each column, SQL for its text, or NULL where it is empty.
    relation: str
    preview: str
    first_line: int = 1  # Of the first row of data.
    has_header: bool = False
    is_end_mark: str = "false"  # SQL for whether a row is the mark that closes a text file's copy.
    is_malformed: str = "false"  # SQL for whether a row has too many cells, or is no JSON.
    lists: set[int] = field(default_factory=set)  # The columns whose cells are typed lists.
    is_sparse: bool = False  # Whether a column may be missing merely because it is empty, as in JSON.
    roles: dict[str, int] = field(default_factory=dict)
    sample: list[Column] = field(default_factory=list)

    def cell(self, role: str) -> str:
        """Returns SQL for the text of the role's column, or for NULL if there is none."""
        return self.cells[self.roles[role]] if role in self.roles else "NULL::VARCHAR"

    def id_cell(self, role: str) -> str:
        """Does as `cell`. Where the ids are whole numbers, 123.0 is 123."""
        cell = self.cell(role)
        return whole_number_id(cell) if role in self.roles and self.sample[self.roles[role]].has_whole_numbers else cell

    def is_header(self, at: int) -> str:
        """Returns SQL for whether a row repeats the header, by this column and another."""
        if not self.has_header or len(self.names) < 2:
            return "false"
        tests = (f"{self.cells[own]} = {literal(self.names[own])}" for own in (at, int(at == 0)))
        return f"coalesce({' AND '.join(tests)}, false)"

    def check_whole(self, end_marks: int) -> None:
        """Raises an `InputError` if the closing mark was not read as a row of its own."""
        if self.is_end_mark != "false" and not end_marks:
            raise InputError(f'{self.where} has a quote (") that opens a cell and is never closed, or is cut short')

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turns DuckDB's errors into an `InputError` that names the user's file and line."""
        with _explaining(self.where, self.first_line - 1 - self.has_header):
            yield


def whole_number_id(cell: str) -> str:
    """Returns SQL for an id without the `.0` that it got as a float."""
    return f"CASE WHEN ends_with({cell}, '.0') THEN regexp_replace({cell}, '^(-?\\d+)\\.0$', '\\1') ELSE {cell} END"


@dataclass
class Opener:
    """Opens the files of one kind. A file's first bytes say what it is, where its name does not."""

    space: Workspace
    choice: ColumnChoice
    options: ReadOptions
    report: ReadReport
    scratch: Iterator[Path]

    def file(self, file: File) -> list[SourceTable]:
        """Returns a file's table, or one for each sheet of a workbook."""
        file = archives.unzipped(file, self.scratch)
        if archives.is_workbook(file):
            return self._sheets(file)
        suffix, start = Path(file.path.name.lower().removesuffix(".gz")).suffix, first_bytes(file)
        if suffix in _NEED_EXPORT:
            raise InputError(f"cannot read {file.where}: save or unpack it as CSV, Parquet or JSON Lines")
        if suffix in _PARQUET or start.startswith(b"PAR1"):
            self.report.files.append(f"{file.where}: Parquet")
            (link := next(self.scratch)).symlink_to(file.path.resolve())  # DuckDB takes `*` in a name for a pattern.
            return [self._typed(f"read_parquet({literal(str(link))}, hive_partitioning = false)", file.where)]
        return [self._json(file) if suffix in _JSON or _JSON_START.match(start) else self._text(file, self.options)]

    def own_csv(self, file: File, origin: str) -> SourceTable:
        """Returns the table of a CSV file that the reader has made itself."""
        return self._text(file, ReadOptions(delimiter=",", encoding="utf-8"), origin)

    def frame(self, frame: Any) -> SourceTable:
        """Returns a data frame's table."""
        name = f"frame{len(self.report.files)}"
        try:
            self.space.connection.register(name, frame)
        except duckdb.Error as error:
            raise InputError(f"a {type(frame).__name__} is neither a path nor a data frame") from error
        self.report.files.append("a data frame")
        return self._typed(name, "the data frame")

    def _sheets(self, file: File) -> list[SourceTable]:
        """Takes the first sheet that has the key column, and the later ones that have the same columns."""
        tables: list[SourceTable] = []
        errors = []
        for sheet in archives.sheets(file, self.scratch):
            try:
                table = self.own_csv(sheet, "a workbook")
            except InputError as error:
                errors.append(error)
                self.report.note(f"{sheet.where} has no {self.choice.kind.key} column, and was skipped")
                continue
            if not tables or table.names == tables[0].names:
                tables.append(table)
            else:
                self.report.files.pop()
                self.report.warn(f"{sheet.where} has other columns than the first, and was skipped: save it on its own")
        if not tables:
            raise errors[0] if errors else InputError(f"{file.where} is empty")
        return tables

    def _text(self, file: File, options: ReadOptions, origin: str = "") -> SourceTable:
        text = open_text(file, next(self.scratch), self.choice, options)
        self.report.files.append(f"{file.where}: {origin or text.description}")
        if text.skipped_lines:
            self.report.note(f"{file.where}: {text.skipped_lines} line(s) above the table were skipped")
        if text.warning:
            self.report.warn(text.warning)
        cells = [_trimmed(f"c{at}") for at in range(len(text.names))]
        first_line, is_end = text.skipped_lines + text.has_header + 1, f"c0 IS NOT DISTINCT FROM {literal(END_MARK)}"
        return SourceTable(
            file.where, text.names, cells, text.query, text.preview, first_line, text.has_header, is_end, text.overflows
        )

    def _json(self, file: File) -> SourceTable:
        self.report.files.append(f"{file.where}: JSON")
        transcode(file, copy := next(self.scratch), self.options)
        with _explaining(file.where):
            relation, is_malformed = json_relation(copy, file.where, self.space)
        table = self._typed(relation, file.where)
        table.is_sparse, table.is_malformed = True, is_malformed
        return table

    def _typed(self, relation: str, where: str) -> SourceTable:
        with _explaining(where):
            relation, fields = flattened(relation, self.choice.is_key, self.space)
            cells = [own.as_text() for own in fields]
            rows = self.space.run(f"SELECT {', '.join(cells)} FROM {relation} LIMIT 4")
        names = tidy([own.name for own in fields])
        preview = preview_of([", ".join(cell or "" for cell in row) for row in [names, *rows]])
        return SourceTable(
            where, names, cells, relation, preview, lists={at for at, own in enumerate(fields) if own.is_list}
        )


def _trimmed(cell: str) -> str:
    # Nearly every cell begins and ends with a printable ASCII character, and is spared the pattern.
    clean = f"{cell} >= '!' AND {cell} < '\x7f' AND {cell}[-1] BETWEEN '!' AND '~'"
    return f"CASE WHEN {clean} THEN {cell} ELSE nullif(regexp_replace({cell}, {_BLANKS}, '', 'g'), '') END"


@contextmanager
def _explaining(where: str, lines_above: int = 0) -> Iterator[None]:
    try:
        yield
    except (
        duckdb.InvalidInputException,
        duckdb.IOException,
        duckdb.ConversionException,
        duckdb.BinderException,
        duckdb.ParserException,
        duckdb.OutOfMemoryException,
    ) as error:
        # The rest of DuckDB's message suggests options of its own.
        lines = re.split(r"\n\s*Possible|\n\s*LINE|\nTry ", str(error).partition(": ")[2])[0].splitlines()
        # DuckDB knows a file only by its scratch copy.
        message = "; ".join(re.sub(r""" in file "[^"]*",?""", "", line)[:200] for line in lines if line)
        message = re.sub(r"CSV Error on Line: (\d+)", lambda match: f"line {int(match[1]) + lines_above}", message)
        raise InputError(f"cannot read {where}: {message}") from error
