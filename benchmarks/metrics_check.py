"""Our metrics beside RecTools's, for the same lists on ML-100K."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from backlist.bundle.metrics import RELEVANCE_ONLY
from backlist_trainer.training.comparison import make_splits
from common import parser, peer, show
from datasets import load

split = next(make_splits(load(parser(__doc__).parse_args().data, "ml-100k"), "users"))
evaluation = split.evaluate(split.train("mc-timesvd", {}))
predictions, ours = evaluation.predictions, evaluation.results.results[RELEVANCE_ONLY].model_dump()
targets, histories = predictions.cases.targets, predictions.histories
with TemporaryDirectory() as folder:
    np.savez(
        file := Path(folder, "lists.npz"),
        lists=next(predictions.lists("long_tail", 20, [1])).items,
        # Unknown items are distinct misses.
        test=np.column_stack(
            [targets.row_of_value, np.where(targets.values < 0, -1 - np.arange(len(targets.values)), targets.values)]
        ),
        training=np.column_stack([histories.row_of_value, histories.values]),
    )
    for name, theirs in peer("rectools_metrics.py", file).items():
        show(f"{name} ({ours[name]:.5f}): relative difference", abs(ours[name] / theirs - 1), at_most=1e-6)
