"""The decorator for compiled loops (kernels), and where their machine code is kept."""

import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite.binding import get_host_cpu_features
from numba.core.caching import UserProvidedCacheLocator

_TOPK_CHECKSUM = zlib.crc32(Path(__file__).with_name("topk.py").read_bytes())


class ReadOnlyLocator(UserProvidedCacheLocator):  # type: ignore[misc]
    """Finds compiled code in a folder that cannot be written to, which numba's own locators pass over."""

    def ensure_cache_path(self) -> None:
        """Makes the folder, if it can."""
        with suppress(OSError):
            super().ensure_cache_path()


def _keep_kernels_in(folder: str) -> None:
    """Keeps code that suits a whole generation of processors, since an image is built on one and runs on others."""
    os.environ.update(
        NUMBA_CACHE_DIR=folder,
        NUMBA_CACHE_LOCATOR_CLASSES=f"{__name__}.{ReadOnlyLocator.__name__}",
        NUMBA_CPU_NAME="x86-64-v3" if get_host_cpu_features().get("avx2") else "generic",
        NUMBA_CPU_FEATURES="",
    )
    numba.config.reload_config()


if _folder := os.environ.get("BACKLIST_KERNELS"):
    _keep_kernels_in(_folder)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiles a loop over arrays. It may call only the kernels of its own file and those of `backlist.core.topk`."""
    # numba's cache watches only the kernel's own file. The name is part of its key, so a change to topk.py counts too.
    function.__qualname__ += f"_{_TOPK_CHECKSUM:x}"
    # Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
    compiled = numba.njit(nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")(function)
    with suppress(RuntimeError):  # A read-only file system: compile at each start.
        compiled.enable_caching()
        # Likewise for a full disk, on which numba would raise as it saves the compiled code.
        compiled._cache._guard_against_spurious_io_errors = lambda: suppress(OSError)
    return cast(Function, compiled)
