"""TFPGM's table 2, on one fold of five: rating errors, and lists of 10 by predicted rating."""

from pathlib import Path

import numpy as np

import baselines
from backlist.core.arrays import Ragged
from backlist_trainer.evaluation.baselines import Ranked
from backlist_trainer.evaluation.holdout import Protocol
from backlist_trainer.evaluation.metrics import rating_errors
from backlist_trainer.training.comparison import make_splits
from datasets import load
from tables import header, row

# The paper's vz and vc.
VARIANCES = {"ml-100k": (0.1, 0.2), "ml-1m": (0.04, 0.5), "filmtrust": (0.4, 0.7)}


def report(name: str, errors: dict[str, float], lists: dict[str, float]) -> None:
    row(name, errors["mae"], errors["rmse"], lists["hit_rate"], lists["mean_popularity"])


def run(data: Path) -> None:
    for name, (latent, popularity) in VARIANCES.items():
        split = next(make_splits(load(data, name), "users", "k-fold"))
        paper = {"variant": "published", "latent_variance": latent, "popularity_variance": popularity}
        header(name, "MAE", "RMSE", "Recall@10", "Novelty (mean popularity)")
        variants = {
            "PGMVI": {**paper, "three_factors": False},
            "TFPGM": paper,
            "TFPGM, 10 factors": {**paper, "factors": 10},
            "Backlist's default": {},
        }
        for title, settings in variants.items():
            evaluation = split.evaluate(split.train("tfpgm", settings), Protocol(10))
            report(title, evaluation.figures["ratings"], evaluation.figures["results"]["x=1"])

        predictions, arrays = evaluation.predictions, evaluation.predictions.bundle.arrays
        pairs, users, targets = (
            Ragged(arrays["seen_items"].astype(np.int64), arrays["seen_offsets"]),
            predictions.cases.subjects.users,
            predictions.cases.targets,
        )
        assert predictions.cases.ratings is not None
        for title, baseline in {"PMF": baselines.pmf, "User-kNN": baselines.user_knn}.items():
            scores = baseline(pairs, len(arrays["item_reach"]), arrays["seen_ratings"])
            owners = users[targets.row_of_value]
            predicted = np.where(
                (owners >= 0) & (targets.values >= 0), scores[owners, targets.values], arrays["seen_ratings"].mean()
            )
            scores[pairs.row_of_value, pairs.values] = -np.inf
            lists = Ranked(np.ascontiguousarray(np.argsort(-scores[users])[:, :10]), np.full(len(users), 10))
            report(
                title,
                rating_errors(predicted.clip(*arrays["rating_range"]), predictions.cases.ratings),
                predictions.metrics.everything(lists),
            )
