"""MC-TimeSVD's five-way comparison on two of ML-100K's five folds, with lists of 27."""

from pathlib import Path
from statistics import fmean

from backlist.bundle.metrics import RELEVANCE_ONLY, Results
from backlist_trainer.evaluation.holdout import Protocol
from datasets import errors_of, movielens_folds
from tables import header, row

PUBLISHED = {"variant": "published", "catch_up": False, "holdout": 0.01}
UNTIMED = {**PUBLISHED, "decay_per_day": None}
VARIANTS = {
    "BiasSVD": {**UNTIMED, "clusters": 1},
    "TimeSVD": {**PUBLISHED, "clusters": 1},
    "K-means SVD": {**UNTIMED, "multi_source": False},
    "Multi-source K-means SVD": UNTIMED,
    "MC-TimeSVD": PUBLISHED,
    "Backlist's default": {},
}


def run(data: Path) -> None:
    header("ml-100k", "MAE", "Precision@27", "Recall@27", "Mean popularity")
    for name, settings in VARIANTS.items():
        folds = [
            split.evaluate(split.train("mc-timesvd", settings), Protocol(27)).results
            for split in movielens_folds(data)[:2]
        ]
        row(name, fmean(errors_of(fold).mae for fold in folds), *_means(folds, RELEVANCE_ONLY))
    row("Popularity", None, *_means(folds, "popularity"))


def _means(folds: list[Results], lists: str) -> list[float]:
    return [
        fmean(getattr(fold.results[lists], metric) for fold in folds)
        for metric in ("precision", "recall", "mean_popularity")
    ]
