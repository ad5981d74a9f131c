"""Gives our sessions to RecBole's SRGNN, and takes its best rates under its own default settings and the paper's."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from common import peer

LONGEST_PREFIX = 50
SETTINGS = [("--batch", 2048, "--dimensions", 64), ("--batch", 100, "--dimensions", 100)]


def recbole_rates(examples: Sequence[Sequence[int]], items: int, *arguments: object) -> dict[str, float]:
    """An example is a session's items, of which the last is the target. `arguments` are those of the peer."""
    prefixes = np.zeros((len(examples), LONGEST_PREFIX), np.int64)
    for prefix, example in zip(prefixes, examples, strict=True):
        latest = example[:-1][-LONGEST_PREFIX:]
        prefix[: len(latest)] = np.add(latest, 1)
    with TemporaryDirectory() as folder:
        path = Path(folder, "examples.npz")
        np.savez(path, prefixes=prefixes, targets=[example[-1] + 1 for example in examples], items=items)
        runs = [peer("recbole_srgnn.py", path, *own, *arguments) for own in SETTINGS]
    return {name: max(run[name] for run in runs) for name in runs[0]}
