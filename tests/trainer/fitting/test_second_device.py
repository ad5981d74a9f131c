"""Every method's fit keeps CUDA's rules, which a simulated device checks."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pandas as pd
import pytest

from support import ROOT, started


@pytest.mark.parametrize("size", [1, 2])
def test_every_fit_keeps_cudas_rules(shop, tmp_path, size):
    pd.read_csv(shop / "train.csv")[:5000].to_csv(log := tmp_path / "events.csv", index=False)
    line = (sys.executable, "-m", "trainer.fitting.on_second_device", log)
    options = {"cwd": ROOT / "tests", "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}}
    with ExitStack() as stack:
        workers = [
            stack.enter_context(
                started(*line, rank, size, tmp_path / "group", stdout=subprocess.PIPE, stderr=None, **options)
            )
            for rank in range(size)
        ]
        fits, *others = (json.loads(worker.communicate(timeout=600)[0]) for worker in workers)
    assert fits.pop("missed") == []
    for name, counted in fits.items() if size == 1 else ():
        assert counted["loss"] == pytest.approx(counted["on_cpu"], 0.02), name
    for name in ("srgnn", "pnw"):
        few, many = fits[name], fits[f"{name}, more steps"]
        steps, uploads, syncs = (many[kind] - few[kind] for kind in ("steps", "upload", "sync"))
        assert uploads == steps > 16, name
        # A step waits for the device only when workers exchange their rows.
        assert syncs <= (size > 1) * steps / 4, name
        assert all(other[f"{name}, more steps"]["items"] == many["items"] for other in others), name
