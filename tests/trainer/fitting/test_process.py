"""A notebook's process is left as it was. The command line's own is set up for speed."""

import os

import pytest

from support import python

WATCH_ALLOCATOR = """
import os
from backlist.host import system
calls = []
system.keep_freed_memory = lambda: calls.append("allocator")
"""
NOTEBOOK = """
import pickle, random
import numpy as np, torch, torch._dynamo  # The last sets a variable of torch's own as it loads.
import backlist, backlist.core.onnx  # This one turns ONNX Runtime's telemetry off for good.

def state():
    generators = (torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state()), random.getstate())
    return dict(os.environ), torch.get_num_threads(), generators, list(calls)

torch.set_num_threads(2)
before, threads = state(), set()
progress = lambda stage, done, remark: stage.endswith("Fitting") and threads.add(torch.get_num_threads())
backlist.{}({!r}, threads=1, progress=progress, settings=dict(epochs=1, dimensions=8), **{!r})
for one, other in zip(before, state()):
    assert one == other, set(other.items()) ^ set(one.items()) if isinstance(one, dict) else str(other)[:99]
print(*threads)
"""
COMMAND = """
from contextlib import suppress
from backlist.errors import InputError
from backlist_cli.main import app
with suppress(InputError):
    app([{!r}, "missing.csv"])
print(*calls, os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"], os.environ["LRU_CACHE_CAPACITY"])
"""


@pytest.fixture
def plain(tmp_path):
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "ONEDNN_", "LRU_"))}
    return {"env": variables, "cwd": tmp_path}


@pytest.mark.parametrize(("function", "options"), [("train", {}), ("compare", {"methods": ["pnw"], "task": "users"})])
def test_a_notebook_keeps_its_allocator_environment_threads_and_random_state(shop, plain, function, options):
    code = WATCH_ALLOCATOR + NOTEBOOK.format(function, str(shop / "train.csv"), options)
    assert python(code, **plain).split() == ["1"]


@pytest.mark.parametrize("name", ["train", "compare", "tune"])
def test_a_training_command_sets_its_process_up(plain, name):
    assert python(WATCH_ALLOCATOR + COMMAND.format(name), **plain).split() == ["allocator", "32", "8"]
