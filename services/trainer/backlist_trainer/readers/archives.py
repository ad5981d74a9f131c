"""Unpacks a zip of one file, and turns a workbook's sheets into CSV."""

import csv
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from backlist.errors import InputError
from backlist_trainer.readers.locations import File, is_data

MAX_UNPACKED_BYTES = 4 * 2**30
# Logs shrink about tenfold. A file above this size that has shrunk this much is no log.
_SMALL_BYTES, MAX_RATIO = 64 * 2**20, 200
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def unzipped(file: File, scratch: Iterator[Path]) -> File:
    """Returns the one data file in a zip, or any other file as it is."""
    if not _is_zip(file) or is_workbook(file):
        return file
    with _checked(file) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and is_data(name)]
        if len(members) != 1:
            listed = ", ".join(members[:5]) or "none"
            raise InputError(f"{file.where} must hold one data file, and has {listed}: unpack it, and name the file")
        copy = Path(f"{next(scratch)}{''.join(PurePosixPath(members[0]).suffixes[-2:])[:20]}")
        with archive.open(members[0]) as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
    inner = File(copy, f"{file.where}: {members[0]}")
    if _is_zip(inner) and not is_workbook(inner):
        raise InputError(f"{inner.where} is a zip in a zip: unpack it")
    return inner


def is_workbook(file: File) -> bool:
    """Says whether a file is a spreadsheet's own."""
    if not _is_zip(file):
        return file.path.suffix.lower() in _WORKBOOKS
    with _checked(file) as archive:
        return not {"xl/workbook.xml", "content.xml"}.isdisjoint(archive.namelist())


def sheets(file: File, scratch: Iterator[Path]) -> Iterator[File]:
    """Yields each visible sheet that has any cells, as a CSV file in UTF-8."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with file.path.open("rb") as content, CalamineWorkbook.from_filelike(content) as workbook:
            for name in (own.name for own in workbook.sheets_metadata if own.visible == SheetVisibleEnum.Visible):
                if (sheet := workbook.get_sheet_by_name(name, load_merged_cells=False)).height:
                    with (copy := next(scratch)).open("w", encoding="utf-8", newline="") as target:
                        csv.writer(target).writerows(map(_text, row) for row in sheet.iter_rows())
                    yield File(copy, f"{file.where}, sheet {name}")
    except CalamineError as error:
        raise InputError(f"cannot read {file.where} as a workbook: {error}") from error


def _text(cell: object) -> object:
    """A workbook keeps every number as a float. One of over 15 digits has lost some, and is written to show that."""
    if isinstance(cell, float) and cell.is_integer():
        return int(cell) if abs(cell) < 1e15 else f"{cell:.14E}"
    return cell


def _is_zip(file: File) -> bool:
    with file.path.open("rb") as stream:
        return stream.read(4) == b"PK\x03\x04"


@contextmanager
def _checked(file: File) -> Iterator[zipfile.ZipFile]:
    """Opens a zip whose stated size is within the limits. `zipfile` never unpacks more than that."""
    try:
        with zipfile.ZipFile(file.path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > min(MAX_UNPACKED_BYTES, max(_SMALL_BYTES, MAX_RATIO * file.path.stat().st_size)):
                raise InputError(
                    f"{file.where} would unpack to {size / 2**20:,.0f} MiB, over the limit of "
                    f"{MAX_UNPACKED_BYTES // 2**30} GiB or {MAX_RATIO} times its size: "
                    "unpack it yourself if you trust it"
                )
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"cannot unpack {file.where}: {error}") from error
