"""Finds the data files at a path or under an S3 prefix, with the columns that their folders' names hold."""

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from backlist.errors import InputError
from backlist.store.blobs import Blobs, reaching
from backlist.store.s3 import open_s3
from backlist_trainer.readers import delta

_NOT_TABLES = (".md", ".crc", ".html", ".pdf", ".yaml", ".yml")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class File(NamedTuple):
    """Holds a file on this machine."""

    path: Path
    where: str  # The name by which the user knows it.


def files_at(location: str, scratch: Iterator[Path]) -> Iterator[File]:
    """Yields the file that a location names, or the data files below it."""
    if location.startswith("s3://"):
        yield from _from_s3(location, scratch)
    elif (path := Path(location).expanduser()).is_dir():
        names = [file.relative_to(path).as_posix() for file in sorted(path.rglob("*")) if file.is_file()]
        if not (chosen := _data_files(names, path.joinpath, location)):
            raise InputError(f"the folder {location} holds no data files")
        yield from (File(path / name, str(path / name)) for name in chosen)
    elif path.is_file():
        yield File(path, location)
    elif path.exists():  # A pipe can be read only once.
        with path.open("rb") as stream, (copy := next(scratch)).open("wb") as target:
            shutil.copyfileobj(stream, target)
        yield File(copy, location)
    else:
        raise InputError(f"there is no file {re.sub('://.*@', '://', location)}")  # A URL may hold a password.


def partitions(names: Sequence[str], locations: Sequence[str]) -> list[dict[str, str | None]]:
    """Returns each file's folders of the form COLUMN=VALUE. One that holds all the given locations is no column."""
    folders = [Path(name).expanduser().parent.parts for name in names]
    given = [Path(location).expanduser().parts for location in locations]
    shared = len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*folders, *given, strict=False))))
    pairs = ([part.partition("=") for part in own[shared:] if re.match(r"\w+=", part)] for own in folders)
    return [{name: None if value == _NO_VALUE else unquote(value) for name, _, value in own} for own in pairs]


def is_data(name: str) -> bool:
    """Says whether a file, by its path within a folder or an archive, could hold a table."""
    last = (parts := name.lower().split("/"))[-1]
    is_hidden = any(part.startswith((".", "_", "~$")) and "=" not in part for part in parts)
    return not (is_hidden or last.startswith(("readme", "license")) or last.endswith(_NOT_TABLES))


def _data_files(names: list[str], fetch: Callable[[str], Path], where: str) -> list[str]:
    """Leaves out what is no table, and the files that a Delta table has replaced."""
    if any(name.endswith(".metadata.json") or ".hoodie/" in name for name in names):
        raise InputError(f"{where} is an Iceberg or Hudi table, which keeps replaced files: export it as Parquet")
    tables = {name.partition(delta.LOG)[0] for name in names if f"/{delta.LOG}" in f"/{name}"}
    chosen = [name for name in names if is_data(name) and not name.startswith(tuple(tables))]
    for table in sorted(tables):
        log = [name for name in names if name.startswith(table + delta.LOG)]
        current = [table + name for name in delta.current_files(log, fetch, where)]
        if missing := set(current).difference(names):
            raise InputError(f"{where} lacks {min(missing)}, which its {delta.LOG} lists")
        chosen += current
    return chosen


def _from_s3(url: str, scratch: Iterator[Path]) -> Iterator[File]:
    bucket, _, key = url.removeprefix("s3://").rstrip("/").partition("/")
    objects = Blobs(f"s3://{bucket}")

    def download(folder: str, name: str) -> Path:
        copy = Path(f"{next(scratch)}{''.join(PurePosixPath(name).suffixes[-2:])}")
        objects.download(PurePosixPath(folder, name).as_posix(), copy)
        return copy

    try:
        with reaching(url):
            entries = open_s3(objects.location).list(key or None).collect()
        names = sorted(PurePosixPath(entry["path"]).relative_to(key).as_posix() for entry in entries if entry["size"])
        for name in (chosen := _data_files(names, partial(download, key), url)):
            yield File(download(key, name), f"{url.rstrip('/')}/{name}")
        if not chosen:
            yield File(download("", key), url)
    except FileNotFoundError as error:
        if error.filename:  # It is the temporary copy that is gone.
            raise
        raise InputError(f"there is no file {url}") from None
