"""Facts about this machine, its scheduler and its memory allocator."""

import ctypes
import os
import platform
import re
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from backlist.errors import InputError

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_BACKGROUND_NICENESS = 10
_CGROUP = Path("/sys/fs/cgroup")  # A container sees its own here.


def cores() -> int:
    """Returns the number of cores that this process may use, within its container's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, _quota(_CGROUP) or allowed)


@cache
def _quota(cgroup: Path) -> int | None:
    """Returns a cgroup's limit in whole cores, in either version's files."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError):
            quota, period = " ".join((cgroup / file).read_text() for file in files).split()
            return max(1, int(quota) // int(period)) if quota.isdecimal() else None
    return None


def gpu_number(device: str, gpus: int, advice: str = "") -> int | None:
    """Returns the N of `cuda:N`, 0 for `cuda` or None for `cpu`. It raises unless N is one of the `gpus`."""
    if device == "cpu":
        return None
    if not (found := re.fullmatch(r"cuda(?::([0-9]+))?", device)):
        raise InputError(f"the device is cpu, cuda or cuda:N, not {device!r}")
    if (number := int(found[1] or 0)) >= gpus:
        raise InputError(f"there is no GPU {device!r} on this machine{advice}")
    return number


def stop_other_threads_preempting() -> None:
    """Gives the other threads batch scheduling, or on a shared core gRPC's would keep preempting the event loop."""
    if sys.platform == "linux":
        for thread in {int(task.name) for task in Path("/proc/self/task").iterdir()} - {threading.get_native_id()}:
            with suppress(OSError):  # It has ended, or a sandbox forbids this.
                os.sched_setscheduler(thread, os.SCHED_BATCH, os.sched_param(0))


def lower_this_threads_priority() -> None:
    """Lets other threads have about nine tenths of a core that this one shares with them."""
    if sys.platform == "linux":  # Elsewhere it would apply to the whole process.
        with suppress(OSError):
            os.nice(_BACKGROUND_NICENESS)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Stops glibc from handing each large tensor back to the system. The page faults cost a third of a step."""
    if library := _glibc():
        library.mallopt(_TRIM_THRESHOLD, 2**28)
        library.mallopt(_MMAP_THRESHOLD, 2**25)


def configure_process_for_training() -> None:
    """Sets the allocator and oneDNN's caches for good. Only code that owns its process may call it."""
    keep_freed_memory()
    # Each batch has a new size, and oneDNN would keep a gigabyte of kernels that it never uses again.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "8")


def release_freed_memory() -> None:
    """Hands the memory that glibc holds free back to the system."""
    if library := _glibc():
        library.malloc_trim(0)
