"""PNW on three base models, against rerankers and AllRank-Pop: one item left out, 100 negatives, lists of 10."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import baselines
from backlist.bundle.metrics import ListFigures
from backlist.core.arrays import Array
from backlist.core.queries import Subjects
from backlist_encoder.encoder import Encoder
from backlist_ranker.pipeline import Ranker
from backlist_trainer.evaluation.baselines import Ranked
from backlist_trainer.evaluation.holdout import Protocol
from backlist_trainer.evaluation.metrics import sacrifice_ratio
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.training.comparison import Split, make_splits
from datasets import load, seen_pairs, survival
from tables import header, row

COUNT = 10
# Few epochs of large batches, where the authors run thirty of small ones.
QUICK = {
    "variant": "published",
    "batch_size": 4096,
    "learning_rate": 0.01,
    "epochs": 8,
    "catch_up": False,
    "holdout": 0.02,
    "neighbours": 6,
    "index_recall": 0.9,
}
# One user in how many, the paper's width, power and gamma, and the base models to run.
DATA_SETS = {
    "citeulike-a": (1, 1.5, 7, 40, ("gmf", "neumf", "cmn")),
    "ml-1m": (8, 2.5, 2, 40, ("gmf", "neumf", "cmn")),
    "pinterest": (6, 2.5, 2, 25, ("gmf",)),
}


class Figures(NamedTuple):
    """Holds the metrics of some lists, and the paper's Nov: their items' mean rarity."""

    lists: ListFigures
    novelty: float


def trial_of(split: Split, **settings: object) -> Predictions:
    return split.evaluate(split.train("pnw", QUICK | settings), Protocol(COUNT, negatives=100)).predictions


def figures_of(predictions: Predictions, items: Array | None = None) -> Figures:
    items = np.ascontiguousarray((predictions.pools.items if items is None else items)[:, :COUNT])
    novelty = predictions.bundle.catalogue.rarities[items].mean()
    return Figures(predictions.metrics.accuracy(Ranked(items, np.full(len(items), COUNT))), float(novelty))


def report(name: str, own: Figures, base: Figures, kept: float | None = None) -> None:
    lists = own.lists
    row(name, lists.hit_rate, lists.ndcg, lists.tail_share, own.novelty, sacrifice_ratio(base.lists, lists), kept)


def rerankers(predictions: Predictions) -> dict[str, Array]:
    bundle, candidates, scores = predictions.bundle, predictions.pools.items[:, :100], predictions.pools.logits[:, :100]
    popularity, queries = (
        bundle.catalogue.reach.astype(float),
        Encoder(bundle).encode(Subjects.of_users(np.arange(100))),
    )
    live = np.flatnonzero(bundle.catalogue.live)
    everything = Ranker(bundle).pool_among(queries, np.tile(live, (100, 1)))
    sample = np.take_along_axis(everything.logits, everything.items.argsort(), 1)
    by_5d = [live[places] for places in baselines.five_d(np.searchsorted(live, candidates), scores, sample)]
    return {
        "PRA": baselines.pra(candidates, popularity, predictions.histories, COUNT),
        "5D-Pop": by_5d[0],
        "5D-RR_ACC": by_5d[1],
    }


def allrank(predictions: Predictions) -> Array:
    bundle, candidates = predictions.bundle, predictions.pools.items
    scores = baselines.allrank_pop(seen_pairs(bundle), bundle.catalogue.reach.astype(float))
    return np.take_along_axis(candidates, np.argsort(-scores[predictions.cases.subjects.users[:, None], candidates]), 1)


def run(data: Path) -> None:
    for name, (one_in, width, power, gamma, bases) in DATA_SETS.items():
        dataset = load(data, name)
        split = next(
            make_splits(
                replace(dataset, log=dataset.log.take(dataset.log.users % one_in == 0)), "users", "leave-one-out"
            )
        )
        paper = {"width": width, "power": power, "gamma": gamma}
        header(name, "HR@10", "NDCG@10", "L_Tail", "Nov", "Sacrifice ratio", "Exact top 20 kept")
        for base in bases:
            plain = trial_of(split, base=base, weighting="none")
            own, title = figures_of(plain), base.upper()
            report(title, own, own, None if base == "gmf" else survival(plain.bundle))
            for reranker, items in {
                **rerankers(plain),
                **({"AllRank-Pop": allrank(plain)} if base == "gmf" else {}),
            }.items():
                report(
                    reranker if reranker == "AllRank-Pop" else f"{title} + {reranker}", figures_of(plain, items), own
                )
            studies: dict[str, dict[str, object]] = {"PNW-G": {}, "PNW-BN": {"weighting": "batch"}}
            if (name, base) == ("citeulike-a", "gmf"):
                studies |= {f"PNW-G, {part} only": {"parts": part} for part in ("matching", "scaling")}
                studies |= {f"PNW-G, {count} negative(s)": {"negatives": count} for count in (1, 10)}
                studies |= {f"PNW-G, power {exponent}": {"power": exponent} for exponent in (3, 9)}
            for study, settings in studies.items():
                predictions = trial_of(split, base=base, **paper | settings)
                report(
                    f"{title} + {study}",
                    figures_of(predictions),
                    own,
                    None if base == "gmf" else survival(predictions.bundle),
                )
