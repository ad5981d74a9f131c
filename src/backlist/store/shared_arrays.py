"""Lets the workers of a server map the same pages for a bundle's arrays, through files in a temporary folder."""

import fcntl
import hashlib
import logging
import mmap
import os
import time
from pathlib import Path

from backlist.store.blobs import Blobs

logger = logging.getLogger(__name__)

_COPY_SECONDS = 600


def read_shared(blobs: Blobs, path: str, checksum: str, folder: Path) -> memoryview:
    """Returns a blob as a shared memory map, or as a private copy if the folder cannot be used."""
    try:
        return _map_copy(blobs, path, checksum, folder)
    except OSError as error:
        content = blobs.read(path)  # First, since the missing file may be the store's.
        logger.warning("cannot share %s through %s, so each worker holds its own copy: %s", path, folder, error)
        return content


def _map_copy(blobs: Blobs, path: str, checksum: str, folder: Path) -> memoryview:
    folder.mkdir(0o700, parents=True, exist_ok=True)  # A cleaner of temporary files may have removed it.
    if folder.lstat().st_uid != os.geteuid():
        raise PermissionError("another account has made a folder of that name")
    copy, unfinished = folder / f"{checksum}.part", folder / "download"
    with (folder / "copies.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # A mapping outlives its file, so a copy need stay only until every worker has found it.
        for old in folder.glob("*.part"):
            if old.stat().st_mtime < time.time() - _COPY_SECONDS:
                old.unlink()
        if not copy.exists():
            try:
                blobs.download(path, unfinished)
                with unfinished.open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                        return memoryview(b"")  # The caller's own check then refuses it.
                unfinished.rename(copy)
            finally:
                unfinished.unlink(missing_ok=True)
        with copy.open("rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
