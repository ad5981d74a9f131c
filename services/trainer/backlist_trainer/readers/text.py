"""Delimited text files: libraries settle the encoding and the separator, and DuckDB reads a clean copy."""

import csv
import gzip
import io
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, TextIO, cast

import chardet
import clevercsv

from backlist.errors import InputError
from backlist_trainer.readers.columns import ColumnChoice, tidy
from backlist_trainer.readers.lists import owner_of_lines
from backlist_trainer.readers.locations import File
from backlist_trainer.readers.options import ReadOptions
from backlist_trainer.readers.roles import EVENTS
from backlist_trainer.readers.sql import literal

# Closes the copy. An unclosed quote swallows it, which DuckDB would otherwise let pass.
END_MARK = "\x1eEND\x1e"

_BLOCK = 2**22
_HEAD_LINES = 200
# A row may have this many cells too many and still be counted as one bad row.
_SPARE_COLUMNS = 3
_ENCODINGS = [
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
    "cp1251",
    "gb18030",
    "cp932",
]
# A few accents are too little evidence for a detector, and nearly always Western.
_SURE = 0.1
# CleverCSV takes single characters.
_SEPARATORS = {",": ",", ";": ";", "\t": "\t", "|": "|", "::": "\x1f"}


@dataclass(frozen=True)
class TextFile:
    """Holds a delimited file's layout, and the query that reads its clean copy."""

    names: list[str]
    has_header: bool
    query: str  # Its columns are c0, c1, ...
    description: str
    preview: str
    skipped_lines: int = 0
    overflows: str = "false"  # SQL for whether a row has more cells than the header.
    warning: str = ""


def open_text(file: File, copy: Path, choice: ColumnChoice, options: ReadOptions) -> TextFile:
    """Detects a file's encoding, separator and header, and writes a UTF-8 copy for DuckDB."""
    with _decoded(*file, options) as stream:
        return _copy(stream, file.where, copy, choice, options)


def transcode(file: File, copy: Path, options: ReadOptions) -> None:
    """Writes an unpacked UTF-8 copy of a file."""
    with _decoded(*file, options) as stream, copy.open("w", encoding="utf-8") as target:
        shutil.copyfileobj(stream, target)


def first_bytes(file: File) -> bytes:
    """Returns the start of a file, unpacked."""
    with _decoded(*file, ReadOptions(encoding="latin-1")) as stream:
        return stream.read(200).encode("latin-1")


@contextmanager
def _decoded(path: Path, where: str, options: ReadOptions) -> Iterator[TextIO]:
    encoding = options.encoding
    try:
        encoding = encoding or _encoding(path)
        with io.TextIOWrapper(_open_binary(path), encoding) as stream:
            yield stream
    except UnicodeError as error:
        raise InputError(f"{where} is not {encoding} text: name its encoding with --encoding") from error
    except LookupError as error:
        raise InputError(f"--encoding: {error}") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{where} is a damaged or unfinished gzip file: {error}") from error
    except (csv.Error, OSError) as error:
        raise InputError(f"cannot read {where}: {error}") from error


def _open_binary(path: Path) -> IO[bytes]:
    with path.open("rb") as stream:
        is_packed = stream.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if is_packed else path.open("rb")


def preview_of(lines: list[str]) -> str:
    """Returns the first lines of a file, for a message."""
    return "It begins:\n" + "\n".join("  " + line.rstrip("\n")[:160] for line in lines[:5])


def _encoding(path: Path) -> str:
    """Detects the encoding from the file's start and its lines that are not ASCII, which may come late."""
    with _open_binary(path) as stream:
        sample = stream.readline(_BLOCK)
        while len(sample) < 20_000 and (block := stream.read(_BLOCK) + stream.readline(_BLOCK)):
            if b"\0" in block[:100]:
                sample += block[:20_000]
            elif not block.isascii():
                sample += b"".join(line for line in block.splitlines(keepends=True) if not line.isascii())
    guess = chardet.detect(sample, include_encodings=_ENCODINGS)
    encoding = (guess["encoding"] or "cp1252").lower()
    if encoding.startswith("utf") or guess["confidence"] > _SURE:
        return encoding
    return "utf-8" if sample.isascii() else "cp1252"


def _copy(stream: TextIO, where: str, copy: Path, choice: ColumnChoice, options: ReadOptions) -> TextFile:
    head = [line.lstrip("\ufeff") for line in islice(stream, _HEAD_LINES)]
    filled = [at for at, line in enumerate(head) if line.strip(" ,;|\t\n\x1a")]
    if not filled:
        raise InputError(f"{where} is empty")
    preview = preview_of([head[at] for at in filled])
    # A header stands above the data. Without one, every line is data, and none may be taken for a title.
    candidates = filled[:1] if choice.needs_no_header else filled[:30]
    header = _header(head, candidates, choice, options)
    if header is None and not choice.needs_no_header:
        if (
            choice.kind is EVENTS
            and not choice.by_role
            and (lists := _copy_lists(head[filled[0] :], stream, where, copy, options))
        ):
            return lists
        # An item file's key may be found by its ids, if another column's name shows that this is the header.
        if choice.kind is EVENTS or not any(
            choice.kind.knows(cell, "name") for cell in re.split(r"[,;|\t]", head[filled[0]])
        ):
            raise choice.no_key(where, preview)
        header = filled[0]
    start = filled[0] if header is None else header
    separator = _separator(head[start:], options)
    names = _cells(head[start:], separator)
    if header is None:
        names = [""] * max(len(_cells([head[at]], separator)) for at in filled)

    quotes = False
    with copy.open("w", encoding="utf-8", newline="\n") as target:
        block = "".join(head[start:])
        while block:
            if separator == " ":
                block = re.sub(r"(?m)^ +| +$| (?= )", "", block)
            quotes |= '"' in block
            target.write(block)
            block = stream.read(_BLOCK) + stream.readline()
        target.write(f"\n{END_MARK}\n")
    description = f"{stream.encoding} text separated by {separator!r}, {'no' if header is None else 'with a'} header"
    query = _query(copy, len(names) + _SPARE_COLUMNS, separator, has_header=header is not None, has_quotes=quotes)
    spare = ", ".join(f"c{at}" for at in range(len(names), len(names) + _SPARE_COLUMNS))
    return TextFile(tidy(names), header is not None, query, description, preview, start, f"trim(concat({spare})) <> ''")


def _query(copy: Path, width: int, separator: str, *, has_header: bool, has_quotes: bool) -> str:
    columns = ", ".join(f"'c{at}': 'VARCHAR'" for at in range(width))
    # Short rows are padded, which DuckDB cannot do in parallel where a cell may span lines.
    return (
        f"read_csv({literal(str(copy))}, auto_detect = false, header = {has_header}, columns = {{{columns}}}, "
        f"delim = {literal(separator)}, quote = '\"', escape = '\"', null_padding = true, parallel = {not has_quotes})"
    )


def _copy_lists(head: list[str], stream: TextIO, where: str, copy: Path, options: ReadOptions) -> TextFile | None:
    """Copies a file that has one basket or one user on each line as one row for each event, if it is such a file."""
    separator = _separator([max(head, key=len)], options)[:1]

    def rows(lines: Iterable[str]) -> Iterator[list[str]]:
        cells = ([cell.strip() for cell in row if cell.strip()] for row in csv.reader(lines, delimiter=separator))
        return filter(None, cells)

    if (owner := owner_of_lines(list(rows(head)))) is None:
        return None
    with copy.open("w", encoding="utf-8", newline="") as target:
        writer = csv.writer(target, lineterminator="\n")
        for number, row in enumerate(rows(chain(head, stream)), 1):
            key = row.pop(0) if owner == "user" else f"{where}:{number}"
            writer.writerows((key, item) for item in row)
        target.write(f"{END_MARK}\n")
    layout = "a user's id and then their items" if owner == "user" else "one basket"
    remedy = "if that is wrong, name its columns with --columns"
    warning = f"{where} has no header, and is read as {layout} on each line: {remedy}"
    query = _query(copy, 2, ",", has_header=False, has_quotes=True)
    return TextFile(
        [owner, "item"], False, query, f"{stream.encoding} text with {layout} a line", preview_of(head), warning=warning
    )


def _header(head: list[str], candidates: list[int], choice: ColumnChoice, options: ReadOptions) -> int | None:
    """Returns the first of the widest lines that name the key column, or None."""
    widths = {}
    for at in candidates:
        pieces = re.split(r"[,;|\t]|::", head[at].replace(options.delimiter or ",", ","))
        if choice.names_key(pieces) or choice.names_key(head[at].split()):
            separator = _separator(head[at:], options)
            cells = _cells(head[at:], separator)
            if choice.names_key(cells):
                widths[at] = (separator != " ", sum(map(bool, cells)))
    return max(widths, key=widths.__getitem__) if widths else None


def _separator(lines: list[str], options: ReadOptions) -> str:
    if options.delimiter:
        return {"\\t": "\t", "tab": "\t", "space": " "}.get(options.delimiter, options.delimiter)
    present = {single: separator for separator, single in _SEPARATORS.items() if separator in lines[0]}
    if len(present) < 2:
        return next(iter(present.values()), " ")
    sample = "".join(lines).replace("::", "\x1f").replace("\0", "")  # CleverCSV fails on a NUL.
    dialect = clevercsv.Detector().detect(sample, delimiters=list(present))
    if dialect is None or dialect.delimiter not in present:
        raise InputError(f"cannot tell what separates the columns: pass --delimiter\n{preview_of(lines)}")
    return present[dialect.delimiter]


def _cells(lines: list[str], separator: str) -> list[str]:
    """Returns the cells of the first row."""
    rows = (line.strip(" \n" if separator == " " else "").replace(separator, "\x1f") for line in lines)
    cells = [
        cell.replace("\x1f", separator) for cell in next(csv.reader(rows, delimiter="\x1f", skipinitialspace=True))
    ]
    return list(filter(None, cells)) if separator == " " else cells
