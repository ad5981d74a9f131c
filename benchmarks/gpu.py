"""Checks each method on CUDA against the CPU, and times an epoch of Diginetica's size.

It needs torch, NumPy, numba and pydantic, and no install of Backlist: python benchmarks/gpu.py
"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

sys.path += [str(Path(__file__).resolve().parent.parent / folder) for folder in ("src", "services/trainer")]

from backlist.bundle.metrics import Epoch
from backlist_trainer.dataset.events import EventLog
from backlist_trainer.dataset.splits import hold_out
from backlist_trainer.fitting.devices import choose_device
from backlist_trainer.fitting.loop import fit
from backlist_trainer.fitting.method import Task
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.registry import load_method
from common import show
from simulated import simulated_log

VARIANTS = [
    *(
        (method, {"variant": variant})
        for method in ("srgnn", "pnw", "tfpgm", "mc-timesvd")
        for variant in ("default", "published")
    ),
    *(("pnw", {"base": base}) for base in ("neumf", "cmn")),
]


def last_epoch(log: EventLog, name: str, given: Mapping[str, object], device: str) -> Epoch:
    method = load_method(name)
    settings = method.settings.parse({"epochs": 2, "catch_up": False, **given})
    task = Task(log, hold_out(log, method.audience, settings.holdout, 0))
    return fit(method, task, settings, Worker(choose_device(device))).curve[-1]


arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("--device", default="cuda", help="`cpu` checks this script itself")
arguments.add_argument("--no-timing", action="store_true")
options = arguments.parse_args()
small = simulated_log(30_000, 2000)
for name, given in VARIANTS:
    alike = given | ({"batch_size": 256} if name == "srgnn" else {})  # By default a GPU gets a larger batch.
    there, here = (last_epoch(small, name, alike, device).loss for device in (options.device, "cpu"))
    show(f"{name} {given}: relative difference in the loss", abs(there / here - 1), at_most=0.02)
if not options.no_timing:
    show(
        "srgnn, 720,000 examples and 43,000 items: seconds an epoch",
        last_epoch(simulated_log(980_000, 43_000), "srgnn", {}, options.device).seconds,
        at_most=2,
    )
