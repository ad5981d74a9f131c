"""The session paper: x swept under NOVELTY scoring, on the later half of each training set, as it does."""

from dataclasses import replace
from pathlib import Path

from backlist_trainer.evaluation.holdout import cases_for
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.readers.dataset import read_dataset
from datasets import load, whole
from tables import header, row

# Three epochs of larger, faster batches, where the authors run up to thirty.
SETTINGS = {
    "variant": "published",
    "exclude_seen": "none",
    "epochs": 3,
    "batch_size": 256,
    "learning_rate": 0.002,
    "catch_up": False,
    "holdout": 0.02,
}
PUBLISHED_BUDGET_X = {"diginetica": -0.05, "yoochoose1_64": -0.15}


def run(data: Path) -> None:
    for name, chosen in PUBLISHED_BUDGET_X.items():
        dataset = load(data, name)
        half = replace(dataset, log=dataset.log.take(dataset.log.sessions >= len(dataset.log.baskets) // 2))
        bundle = whole(half, "sessions").train("srgnn", SETTINGS)
        cases = cases_for(bundle, read_dataset(data / name / "test.tsv.gz")[0].log)
        # As published, test items that training never saw are dropped.
        predictions = Predictions.run(bundle, cases.take((cases.targets.values >= 0).nonzero()[0]), 30, "none")
        header(name, "Hit@20", "MRR@20", "Novelty")
        for x in (1, 0.5, chosen, -0.5, -1):
            lists = next(predictions.lists("novelty", 20, [x]))
            accuracy = predictions.metrics.accuracy(lists)
            row(f"x = {x}", accuracy.hit_rate, accuracy.mrr, predictions.metrics.min_max_novelty(lists))
