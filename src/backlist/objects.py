"""Named blobs in a folder or under an S3 prefix. Each write is atomic."""

import fcntl
import hashlib
import mmap
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from obstore import Bytes
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from backlist.errors import InputError, NotFoundError, UnavailableError

_CHUNK = 2**24
_COPY_SECONDS = 600


def open_s3(url: str) -> S3Store:
    """Credentials, region and endpoint come from the usual AWS_* variables."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
    return S3Store.from_url(
        url,
        client_options={"allow_http": endpoint.startswith("http://"), "timeout": timedelta(minutes=10)},
        retry_config={"max_retries": 4, "retry_timeout": timedelta(seconds=30)},
    )


@contextmanager
def reaching(location: str) -> Iterator[None]:
    """Turns the storage library's errors into ours."""
    try:
        yield
    except FileNotFoundError:
        raise
    except (BaseError, OSError) as error:
        raise UnavailableError(f"cannot use {location}: {str(error).splitlines()[0]}") from error


class Objects:
    """Reading one that is not there raises FileNotFoundError."""

    def __init__(self, location: str | Path, *, create: bool = False) -> None:
        self.location = str(location)
        self._store: LocalStore | S3Store
        with reaching(self.location):
            if self.location.startswith("s3://"):
                self._store = open_s3(self.location)
            elif "://" in self.location:
                raise InputError(f"a store is a folder or an s3:// URL, not {self.location}")
            elif create or Path(location).is_dir():
                self.location = str(Path(location).resolve())
                self._store = LocalStore(self.location, mkdir=create, automatic_cleanup=True)
            else:
                raise NotFoundError(f"there is no store at {self.location}: `backlist train` makes one")

    def folders(self) -> list[str]:
        with reaching(self.location):
            return sorted(self._store.list_with_delimiter()["common_prefixes"])

    def under(self, folder: str) -> dict[str, datetime]:
        """When each object below a folder was written, by its path from there, in order."""
        with reaching(self.location):
            entries = self._store.list(folder).collect()
        return dict(sorted((entry["path"].removeprefix(f"{folder}/"), entry["last_modified"]) for entry in entries))

    def read(self, path: str) -> memoryview:
        """Writable, so that arrays can use it in place."""
        with reaching(self.location):
            size, chunks = self._chunks(path)
            content = np.empty(size, np.uint8).data  # NumPy asks for huge pages, which are quicker to fill and to use.
            for start, chunk in zip(range(0, size, _CHUNK), chunks, strict=False):
                content[start : start + _CHUNK] = chunk
        return content

    def download(self, path: str, file: Path) -> None:
        with reaching(self.location):
            _, chunks = self._chunks(path)
            with file.open("wb") as target:
                target.writelines(chunks)

    def _chunks(self, path: str) -> tuple[int, Iterable[Bytes]]:
        """With the size. What is small may be replaced at any time, and comes in one request."""
        response = self._store.get(path)
        if (size := response.meta["size"]) <= _CHUNK:
            return size, [response.bytes()]
        # From a folder, ranges come several times as fast as a stream.
        return size, (self._store.get_range(path, start=start, length=_CHUNK) for start in range(0, size, _CHUNK))

    def read_shared(self, path: str, checksum: str, folder: Path) -> memoryview:
        """Maps a private copy, so that every process that reads through this folder uses the same pages."""
        copy = folder / f"{checksum}.part"
        with (folder / "copies.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # A mapping outlives its file, so a copy need stay only until every worker has found it.
            for old in folder.glob("*.part"):
                if old.stat().st_mtime < time.time() - _COPY_SECONDS:
                    old.unlink()
            if not copy.exists():
                self.download(path, unfinished := folder / "download")
                with unfinished.open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                        return memoryview(b"")  # The caller's own check then refuses it.
                unfinished.rename(copy)
            with copy.open("rb") as file:
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))

    def write(self, path: str, content: bytes | Path) -> None:
        with reaching(self.location):
            self._store.put(path, content)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError), reaching(self.location):
            self._store.delete(path)
