"""TFPGM's table 2, on one fold of five: rating errors, and lists of 10 by predicted rating."""

from pathlib import Path

import numpy as np

import baselines
from backlist.bundle.metrics import RELEVANCE_ONLY, ListFigures, RatingErrors
from backlist_trainer.evaluation.baselines import Ranked
from backlist_trainer.evaluation.holdout import Protocol
from backlist_trainer.evaluation.metrics import rating_errors
from backlist_trainer.training.comparison import make_splits
from datasets import load, seen_pairs
from tables import header, row

# The paper's vz and vc.
VARIANCES = {"ml-100k": (0.1, 0.2), "ml-1m": (0.04, 0.5), "filmtrust": (0.4, 0.7)}


def report(name: str, errors: RatingErrors | None, lists: ListFigures) -> None:
    assert errors is not None, f"{name} predicted no ratings"
    row(name, errors.mae, errors.rmse, lists.hit_rate, lists.mean_popularity)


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
            report(title, evaluation.results.ratings, evaluation.results.results[RELEVANCE_ONLY])

        predictions, bundle = evaluation.predictions, evaluation.predictions.bundle
        pairs, ratings = seen_pairs(bundle), bundle.users.ratings
        users, targets = predictions.cases.subjects.users, predictions.cases.targets
        assert predictions.cases.ratings is not None
        assert ratings is not None
        assert bundle.ratings is not None
        for title, baseline in {"PMF": baselines.pmf, "User-kNN": baselines.user_knn}.items():
            scores = baseline(pairs, len(bundle.catalogue), ratings)
            owners = users[targets.row_of_value]
            predicted = np.where((owners >= 0) & (targets.values >= 0), scores[owners, targets.values], ratings.mean())
            scores[pairs.row_of_value, pairs.values] = scores[:, ~bundle.catalogue.live] = -np.inf
            lists = Ranked(np.ascontiguousarray(np.argsort(-scores[users])[:, :10]), np.full(len(users), 10))
            report(
                title,
                rating_errors(predicted.clip(bundle.ratings.lowest, bundle.ratings.highest), predictions.cases.ratings),
                predictions.metrics.everything(lists),
            )
