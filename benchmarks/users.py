"""PNW, TFPGM and MC-TimeSVD against their targets, with implicit and Surprise in the same run."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np

from backlist import LocalClient
from backlist.bundle import Bundle
from backlist.bundle.metrics import RELEVANCE_ONLY, Results
from backlist.core.arrays import Array, Ragged
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Subjects, last_of
from backlist.store import Store
from backlist_trainer.dataset.cases import Numbering, make_cases
from backlist_trainer.evaluation.holdout import Protocol, evaluate
from backlist_trainer.evaluation.sampled import sampled_predictions
from backlist_trainer.evaluation.summary import summarise
from backlist_trainer.fitting.loop import fit
from backlist_trainer.fitting.tuned import Tuned
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.training.comparison import Split, make_splits
from backlist_trainer.training.compute import Compute
from common import afresh, one_core, parser, peer, show
from datasets import citeulike_cases, errors_of, load, movielens_folds, survival, whole
from peers.timing import rate_of

METHODS = ("pnw", "tfpgm", "mc-timesvd")
SAMPLED, FULL = "100 negatives", "whole catalogue"
RECALL, LIST_SECONDS = 0.995, 2
# Each peer's grid of settings, and the iterations at which each fit is judged.
IMPLICIT: dict[str, tuple[list[dict[str, float]], tuple[int, ...]]] = {
    "ALS": (
        [
            {"factors": factors, "regularization": regularization, "alpha": alpha}
            for factors, regularization, alpha in (
                (192, 100, 60),
                (192, 100, 200),
                (384, 30, 60),
                (384, 100, 60),
                (768, 30, 60),
                (768, 100, 60),
            )
        ],
        (2, 4, 8, 15),
    ),
    "BPR": ([{"factors": 128, "learning_rate": 0.05, "regularization": 0.005}], (50, 100, 150, 200, 250, 300)),
}


def publish(bundle: Bundle, name: str) -> None:
    store = Store(options.store, create=True)
    store.promote(name, store.save(name, bundle))


@dataclass(frozen=True)
class Attempt:
    """Factors in the numbering of CiteULike-a's log, and how long they took to fit."""

    name: str
    seconds: float
    users: Array
    items: Array

    @cached_property
    def hit_rates(self) -> dict[str, float]:
        """HR@10 under each of the protocols."""
        log = load(options.data, "citeulike-a").log
        cases, negatives = citeulike_cases(options.data, log.user_ids, log.item_ids)
        scores = self.users @ np.pad(self.items, ((0, 1), (0, 0))).T
        scores[log.users, log.items] = scores[:, UNKNOWN] = -np.inf
        scores = scores[cases.subjects.users]
        targets = np.take_along_axis(scores, cases.targets.values[:, np.newaxis], 1)
        return {
            SAMPLED: float(np.mean((np.take_along_axis(scores, negatives, 1) >= targets).sum(1) < 10)),
            FULL: float(np.mean((scores >= targets).sum(1) <= 10)),
        }


def implicit_bests(pairs: Path, model: str) -> dict[str, Attempt]:
    """For each protocol, the best of the grid. It is chosen on the test cases, in implicit's favour."""
    grid, iterations = IMPLICIT[model]
    bests: dict[str, Attempt] = {}
    for settings in grid:
        for saved in peer("implicit_fit.py", pairs, model, json.dumps(settings), *iterations):
            with np.load(saved["file"]) as factors:
                name = f"{model} {settings}, {saved['iterations']} iterations"
                attempt = Attempt(name, saved["seconds"], factors["users"], factors["items"])
            print(f"{name}: HR@10", *(f"{rate:.4f} ({protocol})" for protocol, rate in attempt.hit_rates.items()))
            for protocol, hit_rate in attempt.hit_rates.items():
                if protocol not in bests or hit_rate > bests[protocol].hit_rates[protocol]:
                    bests[protocol] = attempt
    return bests


def pnw_attempts(split: Split) -> Iterator[Attempt]:
    """The factors alone, from one fit on all the pairs as implicit's is, for each number of epochs."""
    run = split.plan("pnw", {"catch_up": False, "terms": False})
    for epochs in (1, 2, 3, 5, 8):
        start = time.perf_counter()
        task = replace(run.task, held_out=np.zeros(len(run.task.log), bool), tuned=Tuned(epochs=epochs))
        parts = fit(run.method, task, run.settings, Worker()).final.parts
        assert parts.user_vectors is not None
        yield Attempt(f"{epochs} epochs", time.perf_counter() - start, parts.user_vectors.vectors, parts.items.vectors)


def race_to_fit(ours: list[Attempt], theirs: dict[str, dict[str, Attempt]]) -> None:
    for protocol in (SAMPLED, FULL):
        for model, bests in theirs.items():
            print(f"{protocol}, the best: {bests[protocol].name}")
            show(f"implicit {model}, {protocol}: best HR@10", bests[protocol].hit_rates[protocol])
            show(f"implicit {model}, {protocol}: seconds to its best", bests[protocol].seconds)
        best = max((bests[protocol] for bests in theirs.values()), key=lambda one: one.hit_rates[protocol])
        seconds = next((one.seconds for one in ours if one.hit_rates[protocol] >= best.hit_rates[protocol]), np.inf)
        show(f"pnw, {protocol}: seconds to the stronger peer's best", seconds)
        show(f"pnw, {protocol}: as a share of that peer's time", seconds / best.seconds, at_most=0.5)


def list_rate(store: str, model: str, users: list[str]) -> float:
    client = LocalClient(store)
    return rate_of(lambda user: client.recommend(model, user_id=user), users, LIST_SECONDS)


def race_to_list(bundle: Bundle, pairs: Path, theirs: dict[str, dict[str, Attempt]]) -> None:
    """Each peer serves its most accurate factors over the whole catalogue. The fastest way of either is the bar."""
    publish(bundle, "citeulike-a")
    rates: list[float] = []
    for model, bests in theirs.items():
        np.savez(factors := pairs.with_name("best.npz"), users=bests[FULL].users, items=bests[FULL].items)
        for way, rate in peer(
            "implicit_lists.py", pairs, factors, "--recall", RECALL, "--seconds", LIST_SECONDS
        ).items():
            show(f"implicit {model}, {way}: µs a list", 1e6 / rate)
            rates.append(rate)
    ours = afresh(list_rate, options.store, "citeulike-a", bundle.users.ids)
    show("pnw in process: µs a list", 1e6 / ours)
    show("pnw in process: over implicit's fastest rate", ours / max(rates), at_least=2)


def race() -> None:
    """PNW against implicit's ALS and BPR on CiteULike-a."""
    split = whole(load(options.data, "citeulike-a"))
    bundle = split.train("pnw", {})
    cases, negatives = citeulike_cases(options.data, bundle.users.ids, bundle.catalogue.ids)
    sampled = summarise(sampled_predictions(bundle, cases, negatives), "sampled", count=10).results[RELEVANCE_ONLY]
    show(f"pnw, {SAMPLED}: NDCG@10", sampled.ndcg, at_least=0.7)
    full = evaluate(bundle, cases, Protocol(10), "").results.results
    show(f"pnw, {FULL}, x = 1: HR@10", full[RELEVANCE_ONLY].hit_rate)
    for mode, hit_rate, tail_share in (("balanced", 0.31, 0.55), ("novel", 0.285, 0.75)):
        show(f"pnw, {FULL}, {mode}: HR@10", full[mode].hit_rate, at_least=hit_rate)
        show(f"pnw, {FULL}, {mode}: tail share", full[mode].tail_share, at_least=tail_share)
    show(f"pnw: recall@30 of {bundle.manifest.index.factory}", bundle.manifest.index.recall, at_least=RECALL)
    with TemporaryDirectory() as folder:
        np.savez(pairs := Path(folder, "pairs.npz"), users=split.dataset.log.users, items=split.dataset.log.items)
        theirs = {model: implicit_bests(pairs, model) for model in IMPLICIT}
        bar = max(bests[SAMPLED].hit_rates[SAMPLED] for bests in theirs.values())
        show(f"pnw, {SAMPLED}: HR@10", sampled.hit_rate, at_least=round(bar, 4))
        race_to_fit(list(pnw_attempts(split)), theirs)
        with one_core():
            race_to_list(bundle, pairs, theirs)


def weights() -> None:
    """What the novelty weights alone do, at x = 1, to the default GMF and to the published one."""
    quick = {"variant": "published", "batch_size": 4096, "learning_rate": 0.01, "epochs": 12, "patience": 2}
    for name in ("citeulike-a", "ml-1m"):
        split = next(make_splits(load(options.data, name), "users"))
        for variant, settings in (("default", {}), ("published", quick)):
            base, weighted = (
                split.evaluate(
                    split.train("pnw", {**settings, "weighting": kind, "catch_up": False, "terms": False}), Protocol(10)
                ).results.results[RELEVANCE_ONLY]
                for kind in ("none", "gamma")
            )
            title = f"pnw {variant}, {name}"
            show(
                f"{title}: hits lost to the base ({base.hit_rate:.4f}), %",
                100 * (1 - weighted.hit_rate / base.hit_rate),
                at_most=2,
            )
            goal = min(2 * base.tail_share, base.tail_share + 0.2)
            show(f"{title}: tail share (base {base.tail_share:.3f})", weighted.tail_share, at_least=round(goal, 3))


def rerankers() -> None:
    split = next(make_splits(load(options.data, "ml-100k"), "users"))
    for base in ("neumf", "cmn"):
        bundle = split.train("pnw", {"base": base, "epochs": 2, "catch_up": False})
        show(f"pnw on {base}, ML-100K: share of the exact top 20 that survives retrieval", survival(bundle))


def ratings() -> None:
    big = next(make_splits(load(options.data, "ml-1m"), "users", "k-fold"))
    folds = {
        "ML-100K": movielens_folds(options.data),
        "ML-1M": [big],
        "FilmTrust": list(make_splits(load(options.data, "filmtrust"), "users", "k-fold")),
    }
    log = big.dataset.log
    assert log.ratings is not None
    with TemporaryDirectory() as folder:
        np.savez(
            path := Path(folder, "ratings.npz"), users=log.users, items=log.items, ratings=log.ratings, test=big.test
        )
        theirs = peer("surprise_svd.py", path)
    show("Surprise SVD, ML-1M: RMSE", theirs["rmse"])
    show("Surprise SVD, ML-1M: seconds to fit", theirs["seconds"])

    def figures(method: str, splits: list[Split]) -> list[Results]:
        return [split.evaluate(split.train(method, {}), Protocol(27)).results for split in splits]

    for (name, splits), target in zip(folds.items(), (0.912, 0.855, 0.8), strict=True):
        show(f"tfpgm, {name}: RMSE", fmean(errors_of(own).rmse for own in figures("tfpgm", splits)), at_most=target)
    small = figures("mc-timesvd", folds["ML-100K"])
    show("mc-timesvd, ML-100K: MAE", fmean(errors_of(own).mae for own in small), at_most=0.715)
    show(
        "mc-timesvd, ML-100K: Precision@27, as served",
        fmean(own.results["balanced"].precision for own in small),
        at_least=0.24,
    )
    show("mc-timesvd, ML-1M: RMSE", errors_of(figures("mc-timesvd", [big])[0]).rmse, at_most=theirs["rmse"])
    for method in ("tfpgm", "mc-timesvd"):
        run = big.plan(method, {"terms": False})  # Predicted ratings do not use the terms.
        start, fitted = time.perf_counter(), run.fit(Compute())
        whole_fit = time.perf_counter() - start
        # One fit on all training ratings, as Surprise's is, with the number of epochs that validation chose.
        task = replace(run.task, held_out=np.zeros(len(run.task.log), bool), tuned=fitted.tuned)
        start = time.perf_counter()
        fit(method=run.method, task=task, settings=run.settings.model_copy(update={"catch_up": False}), worker=Worker())
        show(
            f"{method}, ML-1M: one fit, times as fast as Surprise",
            theirs["seconds"] / (time.perf_counter() - start),
            at_least=4,
        )
        show(f"{method}, ML-1M: validation and both fits, seconds", whole_fit)


def lists() -> None:
    """On ML-100K, with each user's latest fifth held out."""
    split = next(make_splits(load(options.data, "ml-100k"), "users"))
    for method in METHODS:
        bundle = split.train(method, {})
        evaluation = split.evaluate(bundle)
        model, popular = (evaluation.results.results[name] for name in ("balanced", "popularity"))
        show(
            f"{method}: Recall@20 ({model.recall:.3f}) over popularity's",
            model.recall / popular.recall,
            at_least=1.5,
        )
        show(f"{method}: tail hits", model.tail_hits, at_least=popular.tail_hits + 1)
        fold_in(method, split, bundle)


def fold_in(method: str, split: Split, bundle: Bundle) -> None:
    """Every user as a stranger with the same history, and the time for one of 20 items."""
    log = split.dataset.log
    cases, past, numbering = make_cases(log.take(split.test), "users"), log.take(~split.test), Numbering.of(log, bundle)
    assert past.ratings is not None
    events, nobody = past.user_rows().take(cases.subjects.users), np.full(len(cases), UNKNOWN)
    items = events.renumbered(past.items)
    strangers = Subjects(nobody, items, Ragged.empty(len(cases)), last_of(items), past.ratings[events.values])
    trained, folded = (
        evaluate(bundle, numbering.cases(own), Protocol(), "").results.results["balanced"].recall
        for own in (cases, replace(cases, subjects=strangers))
    )
    show(f"{method}: folded-in Recall@20 over the trained user's", folded / trained, at_least=0.95)
    publish(bundle, method)
    client, ids = LocalClient(options.store), bundle.catalogue.ids
    histories = [
        [{"item_id": ids[(number + 37 * at) % len(ids)], "rating": 1 + at % 5} for at in range(20)]
        for number in range(2000)
    ]
    show(
        f"{method}: a whole list for a 20-item history, ms",
        1000 / rate_of(lambda history: client.recommend(method, history=history), histories),
        at_most=1,
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (race, weights, rerankers, ratings, lists)}
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = arguments.parse_args()
    for part in options.parts:
        parts[part]()
