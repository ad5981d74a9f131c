"""Reads and writes named blobs in a folder or under an S3 prefix. Each write is atomic."""

import random
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import numpy as np
from obstore import Bytes
from obstore.exceptions import BaseError

from backlist.errors import InputError, NotFoundError, UnavailableError
from backlist.store.folder import Folder
from backlist.store.s3 import Bucket, describe_error

_CHUNK = 2**24
_CONTENTION_SECONDS = 60


@contextmanager
def reaching(location: str, *, missing_ok: bool = True) -> Iterator[None]:
    """Turns the storage library's errors into ours. With `missing_ok`, FileNotFoundError is left to the caller."""
    try:
        yield
    except (BaseError, OSError) as error:
        if missing_ok and isinstance(error, FileNotFoundError) and "<Code>NoSuchBucket<" not in str(error):
            raise
        advice = "; docs/store.md says how to grant access" * ("Permission denied" in str(error))
        # Without the cause, whose text can hold secrets.
        raise UnavailableError(f"cannot use {location}: {describe_error(error)}{advice}") from None


class Blobs:
    """Gives access to the blobs at one location, by path. Reading one that is not there raises FileNotFoundError."""

    def __init__(self, location: str | Path, *, create: bool = False) -> None:
        self.location = str(location)
        self._backend: Folder | Bucket
        with reaching(self.location):
            if self.location.startswith("s3://"):
                self._backend = Bucket(self.location)
            elif "://" in self.location:
                raise InputError(f"a store is a folder or an s3:// URL, not {self.location}")
            elif create or Path(location).is_dir():
                self.location = str(Path(location).resolve())
                self._backend = Folder(Path(self.location), create)
            else:
                raise NotFoundError(f"there is no store at {self.location}: `backlist train` makes one")
        self._store = self._backend.store

    def folders(self) -> list[str]:
        """Returns the names of the top-level folders, in order."""
        with reaching(self.location):
            return sorted(self._store.list_with_delimiter()["common_prefixes"])

    def under(self, folder: str) -> dict[str, datetime]:
        """Returns when each blob below a folder was written, by its path from there, in order."""
        with reaching(self.location):
            entries = self._store.list(folder).collect()
        return dict(sorted((entry["path"].removeprefix(f"{folder}/"), entry["last_modified"]) for entry in entries))

    def find(self, path: str) -> bytes | None:
        """Returns a small blob's content, or None if there is no such blob."""
        return self._tagged(path)[0]

    def _tagged(self, path: str) -> tuple[bytes | None, str | None]:
        with suppress(FileNotFoundError), reaching(self.location):
            response = self._store.get(path)
            e_tag = response.meta["e_tag"]
            return bytes(response.bytes()), e_tag
        return None, None

    def read(self, path: str) -> memoryview:
        """Returns a blob's content in writable memory, so that arrays can use it in place."""
        size, chunks = self._chunks(path)
        content = np.empty(size, np.uint8)  # NumPy asks for huge pages, and lets other threads run while it copies.
        for start, chunk in zip(range(0, size, _CHUNK), chunks, strict=False):
            content[start : start + _CHUNK] = np.frombuffer(chunk, np.uint8)
        return content.data

    def download(self, path: str, file: Path) -> None:
        """Copies a blob to a file. A failure to write the file is no fault of the store, and stays an OSError."""
        _, chunks = self._chunks(path)
        with file.open("wb") as target:
            target.writelines(chunks)

    def _chunks(self, path: str) -> tuple[int, Iterable[Bytes]]:
        """Returns a blob's size and its chunks. A small one may be replaced at any time, so it is one request."""
        with reaching(self.location):
            response = self._store.get(path)
            if (size := response.meta["size"]) <= _CHUNK:
                return size, [response.bytes()]
            e_tag = response.meta["e_tag"]
        # Each range has its own timeout. From a folder, ranges also come several times as fast as a stream.
        return size, (self._range(path, e_tag, start, min(start + _CHUNK, size)) for start in range(0, size, _CHUNK))

    def _range(self, path: str, e_tag: str | None, start: int, end: int) -> Bytes:
        with reaching(self.location):
            if isinstance(self._backend, Folder):
                return self._store.get_range(path, start=start, end=end)
            # A log has no checksum that would show two uploads mixed.
            return self._store.get(path, options={"range": (start, end), "if_match": e_tag}).bytes()

    def write(self, path: str, content: bytes | Path, *, private: bool = True) -> None:
        """Creates or replaces a blob. In a folder, only the owner and the group can read a `private` one."""
        with reaching(self.location, missing_ok=False):
            self._backend.write(path, content, private)

    def update(self, path: str, change: Callable[[bytes | None], bytes | None], *, private: bool = False) -> None:
        """Changes a small blob by optimistic concurrency: after a conflict it calls `change` again.

        None stands for no blob, so `change` can create and delete.
        """
        deadline = time.monotonic() + _CONTENTION_SECONDS
        while time.monotonic() < deadline:
            before, e_tag = self._tagged(path)
            after = change(before)
            with reaching(self.location, missing_ok=False):
                if after == before or self._backend.swap(path, before, e_tag, after, private):
                    return
            time.sleep(random.uniform(0, 0.05))
        raise UnavailableError(f"cannot change {path} in {self.location}: another process keeps it busy")

    def delete(self, path: str) -> None:
        """Deletes a blob, if it exists."""
        with suppress(FileNotFoundError), reaching(self.location):
            self._store.delete(path)
