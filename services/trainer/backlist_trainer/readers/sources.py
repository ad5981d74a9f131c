"""Files, folders, S3 prefixes and data frames, each opened as a table of text."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

import duckdb

from backlist.errors import InputError
from backlist.store.blobs import Blobs, reaching
from backlist.store.s3 import open_s3
from backlist_trainer.readers.options import ReadOptions, ReadReport
from backlist_trainer.readers.roles import ColumnChoice, tidy
from backlist_trainer.readers.sql import Workspace, identifier, literal
from backlist_trainer.readers.text import END_MARK, open_text, preview_of, transcode

# A path, an s3:// URL, a pandas, Polars or Arrow frame, or a list of them.
Data = Any

# Joins the values of a list in one cell.
LIST_SEPARATOR = "|"

_PARQUET = (".parquet", ".pq")
_JSON = (".jsonl", ".ndjson", ".json")
_NOT_TABLES = (".md", ".crc", ".html", ".pdf", ".yaml", ".yml")
_NEED_EXPORT = (".xlsx", ".xls", ".ods", ".numbers", ".zip", ".7z", ".tar", ".tgz", ".bz2", ".xz", ".zst")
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
    has_end_mark: bool = False
    roles: dict[str, int] = field(default_factory=dict)

    def cell(self, role: str) -> str:
        """Returns SQL for the text of the role's column, or for NULL if there is none."""
        return self.cells[self.roles[role]] if role in self.roles else "NULL::VARCHAR"

    @property
    def is_end_mark(self) -> str:
        """SQL for whether a row is the mark that closes a text file's copy."""
        return f"c0 IS NOT DISTINCT FROM {literal(END_MARK)}" if self.has_end_mark else "false"

    def is_header(self, role: str) -> str:
        """Returns SQL for whether a row repeats the header, as in files that were joined end to end."""
        if not self.has_header or len(self.names) < 2:
            return "false"
        columns = (self.roles[role], int(self.roles[role] == 0))
        return (
            "coalesce(" + " AND ".join(f"{self.cells[at]} = {literal(self.names[at])}" for at in columns) + ", false)"
        )

    def check_whole(self, end_marks: int) -> None:
        """Raises an `InputError` if the closing mark was not read as a row of its own."""
        if self.has_end_mark and not end_marks:
            raise InputError(f'{self.where} has a quote (") that opens a cell and is never closed, or is cut short')

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turns DuckDB's errors into an `InputError` that names the user's file and line."""
        with _explaining(self.where, self.first_line - 1 - self.has_header):
            yield


def open_sources(
    data: Data, space: Workspace, choice: ColumnChoice, options: ReadOptions, report: ReadReport
) -> Iterator[SourceTable]:
    """Yields each file or data frame as a table, with its columns' roles assigned."""
    scratch = (space.folder / f"{choice.kind.option}-{number}" for number in count())
    for part in data if isinstance(data, list | tuple) else [data]:
        if isinstance(part, str | Path):
            sources = (
                _open_file(path, where, next(scratch), space, choice, options, report)
                for path, where in _files(str(part), scratch)
            )
        else:
            sources = (_open_frame(frame, space, report) for frame in [part])
        for source in sources:
            source.names = choice.rename(source.names, source.where)
            source.roles = choice.assign(source.names, source.where, source.preview)
            yield source
    if not report.files:
        raise InputError("no file was given")


def _files(location: str, scratch: Iterator[Path]) -> Iterator[tuple[Path, str]]:
    """Yields each file's local path, and the name by which the user knows it."""
    if location.startswith("s3://"):
        yield from _download(location, scratch)
    elif (path := Path(location).expanduser()).is_dir():
        files = [file for file in sorted(path.rglob("*")) if file.is_file() and _is_data(file.relative_to(path).parts)]
        if not files:
            raise InputError(f"the folder {location} holds no data files")
        yield from ((file, str(file)) for file in files)
    elif path.is_file():
        yield path, location
    elif path.exists():  # A pipe can be read only once.
        with path.open("rb") as stream, (copy := next(scratch)).open("wb") as target:
            shutil.copyfileobj(stream, target)
        yield copy, location
    else:
        raise InputError(f"there is no file {location}")


def _is_data(parts: Sequence[str]) -> bool:
    name = parts[-1].lower()
    hidden = any(part.startswith((".", "_")) for part in parts)
    return not (hidden or name.startswith(("readme", "license")) or name.endswith(_NOT_TABLES))


def _download(url: str, scratch: Iterator[Path]) -> Iterator[tuple[Path, str]]:
    bucket, _, key = url.removeprefix("s3://").rstrip("/").partition("/")
    objects = Blobs(f"s3://{bucket}")
    try:
        with reaching(url):
            entries = open_s3(objects.location).list(key or None).collect()
        listed = sorted(entry["path"] for entry in entries if entry["size"])
        for path in [path for path in listed if _is_data(PurePosixPath(path).relative_to(key).parts)] or [key]:
            copy = Path(f"{next(scratch)}{''.join(PurePosixPath(path).suffixes[-2:])}")
            objects.download(path, copy)
            yield copy, f"s3://{bucket}/{path}"
            copy.unlink()
    except FileNotFoundError as error:
        if error.filename:  # It is the temporary copy that is gone.
            raise
        raise InputError(f"there is no file {url}") from None


def _open_file(
    path: Path, where: str, copy: Path, space: Workspace, choice: ColumnChoice, options: ReadOptions, report: ReadReport
) -> SourceTable:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _NEED_EXPORT:
        raise InputError(f"cannot read {where}: save or unpack it as CSV, Parquet or JSON Lines")
    if suffix in _PARQUET:
        report.files.append(f"{where}: Parquet")
        copy.symlink_to(path.resolve())  # DuckDB would take `*` or `[` in a name for a pattern.
        return _open_typed(f"read_parquet({literal(str(copy))})", where, space)
    if suffix in _JSON:
        report.files.append(f"{where}: JSON")
        return _open_json(path, where, copy, space, options)
    text = open_text(path, where, copy, choice, options)
    report.files.append(f"{where}: {text.description}")
    if text.skipped_lines:
        report.note(f"{where}: {text.skipped_lines} line(s) above the table were skipped")
    cells = [_trimmed(f"c{at}") for at in range(len(text.names))]
    first_line = text.skipped_lines + text.has_header + 1
    return SourceTable(
        where, text.names, cells, text.query, text.preview, first_line, text.has_header, has_end_mark=True
    )


def _trimmed(cell: str) -> str:
    # Nearly every cell begins and ends with a printable ASCII character, and is spared the pattern.
    clean = f"{cell} >= '!' AND {cell} < '\x7f' AND {cell}[-1] BETWEEN '!' AND '~'"
    return f"CASE WHEN {clean} THEN {cell} ELSE nullif(regexp_replace({cell}, {_BLANKS}, '', 'g'), '') END"


def _open_json(path: Path, where: str, copy: Path, space: Workspace, options: ReadOptions) -> SourceTable:
    transcode(path, where, copy, options)
    if not copy.stat().st_size:
        raise InputError(f"{where} is empty")
    file = literal(str(copy))
    with _explaining(where):
        found = space.run(f"DESCRIBE FROM read_json({file}, sample_size = -1, map_inference_threshold = -1)")
    # All as text, or DuckDB would take ids for dates and numbers. Lists stay lists.
    kinds = ", ".join(f"{literal(name)}: 'VARCHAR{'[]' * kind.endswith('[]')}'" for name, kind, *_ in found)
    return _open_typed(f"read_json({file}, columns = {{{kinds}}})", where, space)


def _open_frame(frame: Any, space: Workspace, report: ReadReport) -> SourceTable:
    try:
        space.connection.register("frame", frame)
    except duckdb.Error as error:
        raise InputError(f"a {type(frame).__name__} is neither a path nor a data frame") from error
    report.files.append("a data frame")
    return _open_typed("frame", "the data frame", space)


def _open_typed(relation: str, where: str, space: Workspace) -> SourceTable:
    with _explaining(where):
        columns = space.run(f"DESCRIBE FROM {relation}")
        cells = [f"nullif({_as_text(identifier(name), kind)}, '')" for name, kind, *_ in columns]
        rows = space.run(f"SELECT {', '.join(cells)} FROM {relation} LIMIT 4")
    names = tidy([name for name, *_ in columns])
    preview = preview_of([", ".join(cell or "" for cell in row) for row in [names, *rows]])
    return SourceTable(where, names, cells, relation, preview)


def _as_text(column: str, kind: str) -> str:
    if kind.endswith("[]"):
        return f"array_to_string({column}, {literal(LIST_SEPARATOR)})"
    if kind in ("DOUBLE", "FLOAT"):
        # Whole numbers become floats in a column with gaps, but user 17850 is not "17850.0".
        return f"CASE WHEN NOT isnan({column}) THEN regexp_replace({column}::VARCHAR, '\\.0$', '') END"
    return f"{column}::VARCHAR"


@contextmanager
def _explaining(where: str, lines_above: int = 0) -> Iterator[None]:
    try:
        yield
    except (
        duckdb.InvalidInputException,
        duckdb.IOException,
        duckdb.ConversionException,
        duckdb.BinderException,
    ) as error:
        # The rest of DuckDB's message suggests options of its own.
        lines = re.split(r"\n\s*Possible|\n\s*LINE|\nTry ", str(error).partition(": ")[2])[0].splitlines()
        # DuckDB knows a file only by its scratch copy.
        message = "; ".join(re.sub(r""" in file "[^"]*",?""", "", line)[:200] for line in lines if line)
        message = re.sub(r"CSV Error on Line: (\d+)", lambda match: f"line {int(match[1]) + lines_above}", message)
        raise InputError(f"cannot read {where}: {message}") from error
