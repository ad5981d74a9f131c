"""An image's kernels are compiled once, and found on a read-only file system."""

import os
import subprocess
import sys

CALL = """
import numpy as np
from backlist.core.topk import dot
assert dot(ones := np.ones((1, 3), np.float32), 0, ones, 0) == 3
print("compiled" if dot.stats.cache_misses else "loaded", dot.targetctx.codegen().magic_tuple()[1:])
"""
# Root may write anywhere, unless it gives that right up.
AS_OWNER = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)


def call(folder):
    environment = os.environ | {"BACKLIST_KERNELS": str(folder)}
    return subprocess.check_output([*AS_OWNER, sys.executable, "-c", CALL], env=environment, text=True).strip()


def set_mode(folder, mode):
    for path in (folder, *folder.rglob("*")):
        path.chmod(mode)


def test_kernels_for_a_generation_of_processors_load_from_a_folder_that_cannot_be_written(tmp_path):
    set_mode(tmp_path, 0o555)
    assert call(tmp_path) in ("compiled ('x86-64-v3', '')", "compiled ('generic', '')")
    assert list(tmp_path.iterdir()) == []
    set_mode(tmp_path, 0o755)
    assert call(tmp_path).startswith("compiled")
    set_mode(tmp_path, 0o555)
    assert call(tmp_path).startswith("loaded")
