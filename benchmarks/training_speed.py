"""Training examples a second on Diginetica, beside RecBole's SRGNN with the same threads."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from backlist_trainer.compute import Compute
from backlist_trainer.data.dataset import read_dataset
from backlist_trainer.events import EventLog
from backlist_trainer.methods import load_method
from backlist_trainer.splits import next_clicks
from backlist_trainer.training import Run
from common import parser, peer, show

RECBOLE_LENGTH = 50
# RecBole's defaults, and the paper's.
RECBOLE_SETTINGS = [("--batch", 2048, "--dimensions", 64), ("--batch", 100, "--dimensions", 100)]


def recbole(log: EventLog, threads: int) -> dict[str, float]:
    """Its best rates, of training and of answering, under either settings."""
    sessions, _ = log.session_rows()
    positions, rows = next_clicks(sessions)
    chosen = np.random.default_rng(0).permutation(len(positions))[:20_000]
    positions, lengths = (
        positions[chosen],
        np.minimum(positions[chosen] - sessions.offsets[rows[chosen]], RECBOLE_LENGTH),
    )
    prefixes = np.zeros((len(positions), RECBOLE_LENGTH), np.int64)
    for prefix, position, length in zip(prefixes, positions, lengths, strict=True):
        prefix[:length] = sessions.values[position - length : position] + 1
    with TemporaryDirectory() as folder:
        path = Path(folder, "examples.npz")
        np.savez(
            path, prefixes=prefixes, lengths=lengths, targets=sessions.values[positions] + 1, items=len(log.item_ids)
        )
        runs = [peer("recbole_srgnn.py", path, "--threads", threads, "--seconds", 5, *own) for own in RECBOLE_SETTINGS]
    return {name: max(run[name] for run in runs) for name in runs[0]}


def ours(run: Run, compute: Compute) -> float:
    """Over a whole epoch, batch building included."""
    examples = len(next_clicks(run.task.log.take(~run.task.held_out).session_rows()[0])[0])
    return examples / run.fit(compute).curve[0]["seconds"]


def main() -> None:
    dataset, _ = read_dataset(parser(__doc__).parse_args().data / "diginetica/train.tsv.gz")
    method = load_method("srgnn")
    run = Run.plan(dataset, method, method.settings.parse({"epochs": 1, "catch_up": False}))
    for threads in (2, 1):
        rate, theirs = ours(run, Compute(threads=threads)), recbole(dataset.log, threads)["examples_per_second"]
        show(f"{threads} thread(s): Backlist, examples a second", rate)
        show(f"{threads} thread(s): RecBole, examples a second", theirs)
        show(f"{threads} thread(s): ratio", rate / theirs, at_least=25)


if __name__ == "__main__":
    main()
