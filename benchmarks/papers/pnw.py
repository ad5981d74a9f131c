"""PNW on three base models, against rerankers and AllRank-Pop: one item left out, 100 negatives, lists of 10."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import baselines
from backlist.core.arrays import Array, Ragged
from backlist.core.queries import Subjects
from backlist_encoder.encoder import Encoder
from backlist_ranker.pipeline import Ranker
from backlist_trainer.evaluation.baselines import Ranked
from backlist_trainer.evaluation.holdout import Protocol
from backlist_trainer.evaluation.metrics import sacrifice_ratio
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.training.comparison import Split, make_splits
from datasets import load, survival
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


def trial_of(split: Split, **settings: object) -> Predictions:
    return split.evaluate(split.train("pnw", QUICK | settings), Protocol(COUNT, negatives=100)).predictions


def figures_of(predictions: Predictions, items: Array | None = None) -> dict[str, float]:
    items = np.ascontiguousarray((predictions.pools.items if items is None else items)[:, :COUNT])
    novelty = predictions.bundle.catalogue.rarities[items].mean()
    return {**predictions.metrics.accuracy(Ranked(items, np.full(len(items), COUNT))), "novelty": novelty}


def report(name: str, own: dict[str, float], base: dict[str, float], kept: float | None = None) -> None:
    row(name, own["hit_rate"], own["ndcg"], own["tail_share"], own["novelty"], sacrifice_ratio(base, own), kept)


def rerankers(predictions: Predictions) -> dict[str, Array]:
    bundle, candidates, scores = predictions.bundle, predictions.pools.items[:, :100], predictions.pools.logits[:, :100]
    popularity, queries = (
        bundle.catalogue.reach.astype(float),
        Encoder(bundle).encode(Subjects.of_users(np.arange(100))),
    )
    everything = Ranker(bundle).pools_among(queries, np.tile(np.arange(len(popularity)), (100, 1)))
    by_5d = baselines.five_d(candidates, scores, np.take_along_axis(everything.logits, everything.items.argsort(), 1))
    return {
        "PRA": baselines.pra(candidates, popularity, predictions.histories, COUNT),
        "5D-Pop": by_5d[0],
        "5D-RR_ACC": by_5d[1],
    }


def allrank(predictions: Predictions) -> Array:
    arrays, candidates = predictions.bundle.arrays, predictions.pools.items
    scores = baselines.allrank_pop(
        Ragged(arrays["seen_items"].astype(np.int64), arrays["seen_offsets"]), arrays["item_reach"].astype(float)
    )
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
