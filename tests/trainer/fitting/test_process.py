"""A notebook's process is left as it was. The command line's own is set up for speed."""

import os
import re

import pytest
import torch

from backlist.host import system
from backlist_trainer.training.compute import Compute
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
import backlist, backlist.core.onnx, backlist_trainer  # These set ONNX Runtime's telemetry and OpenMP's spinning.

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
    inherited = ("RAY_", "ONEDNN_", "LRU_", "GOMP_")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(inherited)}
    return {"env": variables, "cwd": tmp_path}


@pytest.mark.parametrize(("function", "options"), [("train", {}), ("compare", {"methods": ["pnw"], "task": "users"})])
def test_a_notebook_keeps_its_allocator_environment_threads_and_random_state(shop, plain, function, options):
    code = WATCH_ALLOCATOR + NOTEBOOK.format(function, str(shop / "train.csv"), options)
    assert python(code, **plain).split() == ["1"]


@pytest.mark.parametrize("name", ["train", "compare", "tune"])
def test_a_training_command_sets_its_process_up(plain, name):
    assert python(WATCH_ALLOCATOR + COMMAND.format(name), **plain).split() == ["allocator", "32", "8"]


@pytest.mark.parametrize(("given", "spins"), [({}, "300"), ({"GOMP_SPINCOUNT": "7"}, "7")])
def test_every_openmp_that_training_loads_spins_only_briefly(plain, given, spins):
    code = "import os, backlist; os.dup2(1, 2); backlist.train; import backlist_trainer.training.release"
    shown = python(code, env=plain["env"] | given | {"OMP_DISPLAY_ENV": "verbose"})
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", shown)) == {spins}


@pytest.mark.parametrize(
    ("files", "job", "threads"),
    [
        ({"cpu.max": "max 100000\n"}, None, 4),
        ({"cpu.max": "250000 100000\n"}, None, 2),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, None, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, "{}", 8),
        ({}, '{"runtime_env": {"env_vars": {"OMP_NUM_THREADS": "4"}}}', 4),
    ],
)
def test_threads_follow_a_containers_quota_and_not_a_ray_supervisors(tmp_path, monkeypatch, files, job, threads):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(system, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", job or "")
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        with Compute().torch_threads():
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
