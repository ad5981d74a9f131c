"""Keeps blobs in a folder, with durable atomic writes, file permissions and conditional writes."""

import fcntl
import logging
import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from obstore.store import LocalStore

logger = logging.getLogger(__name__)

_LOCK_FILE = ".lock"
_ATTEMPTS = 3


class Folder:
    """Writes blobs to a local or mounted file system."""

    def __init__(self, root: Path, create: bool) -> None:
        self._root, self.store = root, LocalStore(root, mkdir=create, automatic_cleanup=True)

    def write(self, path: str, content: bytes | Path, private: bool) -> None:
        """Replaces a file. A `private` one is closed to all but its owner and its group, whatever the umask."""
        for _ in range(_ATTEMPTS - 1):
            with suppress(FileNotFoundError):  # Another process found the folder empty and removed it.
                return _replace(self._root / path, content, private)
        return _replace(self._root / path, content, private)

    def swap(self, path: str, before: bytes | None, e_tag: str | None, after: bytes | None, private: bool) -> bool:
        """Does a compare-and-swap under the store's lock, and returns whether it won. None stands for no file."""
        file, lock = self._root / path, self._open_lock()
        try:
            if not self._acquire(lock) or (file.read_bytes() if file.exists() else None) != before:
                return False
            file.unlink() if after is None else self.write(path, after, private)
        finally:
            os.close(lock)
        return True

    def _acquire(self, lock: int) -> bool:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            logger.warning("cannot lock %s, so of two changes at once one can be lost: %s", self._root, error)
        return True

    def _open_lock(self) -> int:
        file = self._root / _LOCK_FILE
        try:
            lock = os.open(file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except PermissionError:
            if not file.exists():
                raise
            return os.open(file, os.O_RDONLY)  # Another account made it. Only NFS needs it open for writing.
        _inherit_owners(file)
        return lock


def _replace(file: Path, content: bytes | Path, private: bool) -> None:
    _make_folder(file.parent)
    unfinished, mode = file.with_name(f".{file.name}.{secrets.token_hex(4)}.part"), 0o660 if private else 0o666
    try:
        with open(unfinished, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as target:
            _inherit_owners(unfinished)
            if isinstance(content, Path):
                with content.open("rb") as source:
                    shutil.copyfileobj(source, target, 2**20)
            else:
                target.write(content)
            target.flush()
            os.fsync(target.fileno())  # Or a power cut could leave the new name with no content.
        unfinished.replace(file)
    finally:
        unfinished.unlink(missing_ok=True)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _inherit_owners(folder)


def _inherit_owners(path: Path) -> None:
    """Takes the parent's group, so that a grant lasts. What root writes also goes to the parent's owner."""
    with suppress(OSError):  # The writer is not in that group, or the file system has no owners.
        parent = path.parent.stat()
        os.chown(path, -1 if os.geteuid() else parent.st_uid, parent.st_gid, follow_symlinks=False)
