"""Delimited text files: libraries settle the encoding and the separator, and DuckDB reads a clean copy."""

import csv
import gzip
import io
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, TextIO, cast

import chardet
import clevercsv

from backlist.errors import InputError
from backlist_trainer.readers.options import ReadOptions
from backlist_trainer.readers.roles import ColumnChoice, tidy
from backlist_trainer.readers.sql import literal

# Closes the copy. An unclosed quote swallows it, which DuckDB would otherwise let pass.
END_MARK = "\x1eEND\x1e"

_BLOCK = 2**22
_HEAD_LINES = 200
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
    skipped_lines: int


def open_text(path: Path, where: str, copy: Path, choice: ColumnChoice, options: ReadOptions) -> TextFile:
    """Detects a file's encoding, separator and header, and writes a UTF-8 copy for DuckDB."""
    with _decoded(path, where, options) as stream:
        return _copy(stream, where, copy, choice, options)


def transcode(path: Path, where: str, copy: Path, options: ReadOptions) -> None:
    """Writes an unpacked UTF-8 copy of a file."""
    with _decoded(path, where, options) as stream, copy.open("w", encoding="utf-8") as target:
        shutil.copyfileobj(stream, target)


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
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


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
        raise choice.no_key(where, preview)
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
    columns = ", ".join(f"'c{at}': 'VARCHAR'" for at in range(len(names)))
    # Short rows are padded, which DuckDB cannot do in parallel where a cell may span lines.
    query = (
        f"read_csv({literal(str(copy))}, auto_detect = false, header = {header is not None}, columns = {{{columns}}}, "
        f"delim = {literal(separator)}, quote = '\"', escape = '\"', null_padding = true, parallel = {not quotes})"
    )
    description = f"{stream.encoding} text separated by {separator!r}, {'no' if header is None else 'with a'} header"
    return TextFile(tidy(names), header is not None, query, description, preview, start)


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
    dialect = clevercsv.Detector().detect("".join(lines).replace("::", "\x1f"), delimiters=list(present))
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
