"""How each method's `train` grows with ten times the events, users and items, on made-up logs."""

from pathlib import Path
from tempfile import TemporaryDirectory

from backlist_trainer.methods.registry import all_methods
from common import backlist, show
from datasets import write_log
from simulated import simulated_log

with TemporaryDirectory() as folder:
    files = [
        write_log(simulated_log(events, events // 20), Path(folder, f"{events}.parquet"))
        for events in (200_000, 2_000_000)
    ]
    for method in all_methods():
        small, large = (
            backlist(
                "train", file, "--method", method, "--store", file.with_suffix(""), "--model", method, "--set=epochs=1"
            )
            for file in files
        )
        for kind, unit in (("seconds", "s"), ("gigabytes", "GB")):
            before, after = getattr(small, kind), getattr(large, kind)
            show(
                f"{method}, ten times the log: growth from {before:.1f} to {after:.1f} {unit}",
                after / before,
                at_most=10,
            )
