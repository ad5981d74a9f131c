"""Makes private temporary folders that do not outlast their process, however it ends."""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

_LOCK_FILE = ".backlist-lock"
# `read` returns when the pipe closes, which the kernel does even after SIGKILL.
_CLEANER = 'trap "" HUP INT TERM; read -r _; rm -rf -- "$0"'


@contextmanager
def temporary_folder(parent: Path | None = None, prefix: str = "backlist-") -> Iterator[Path]:
    """Yields a new folder, and deletes it afterwards.

    If this process is killed, a waiting shell deletes the folder. If both are, the next caller does.
    """
    with ExitStack() as stack:
        name = stack.enter_context(TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True))
        folder = Path(name).absolute()
        _delete_abandoned(folder.parent, prefix)
        with suppress(OSError):  # The file system has no locks.
            lock = stack.enter_context((folder / "unlocked").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            Path(lock.name).rename(folder / _LOCK_FILE)  # Only now, or another process would take it for abandoned.
        with suppress(OSError):  # The image has no shell.
            cleaner = subprocess.Popen(
                ["/bin/sh", "-c", _CLEANER, folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Out of reach of a signal to the whole process group.
            )
            stack.enter_context(cleaner)
            stack.callback(cleaner.kill)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def _delete_abandoned(parent: Path, prefix: str) -> None:
    """Deletes this account's folders whose lock no process holds."""
    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.geteuid():
                with (folder / _LOCK_FILE).open("r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
