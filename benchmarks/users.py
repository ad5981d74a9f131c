"""PNW, TFPGM and MC-TimeSVD against their targets, with implicit and Surprise in the same run."""

import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np

from backlist import LocalClient
from backlist.arrays import Array
from backlist.batches import UNKNOWN, Subjects, last_of
from backlist.bundle import Bundle, rows_in
from backlist.store import Store
from backlist_trainer.comparison import Split, make_splits
from backlist_trainer.compute import Compute
from backlist_trainer.evaluation.holdout import Protocol, evaluate
from backlist_trainer.evaluation.sampled import sampled_trial
from backlist_trainer.evaluation.summary import summarise
from backlist_trainer.methods.fitting import fit
from backlist_trainer.methods.worker import Worker
from backlist_trainer.splits import Cases
from common import parser, peer, rate_of, show
from datasets import citeulike_cases, load, movielens_folds, survival, whole

METHODS = ("pnw", "tfpgm", "mc-timesvd")


def served(bundle: Bundle, name: str) -> LocalClient:
    store = Store(options.store, create=True)
    store.promote(name, store.save(name, bundle))
    return LocalClient(options.store)


def factor_results(users: Array, items: Array) -> tuple[float, float]:
    """Sampled and full HR@10 on CiteULike-a, of any factors in the log's numbering."""
    log = load(options.data, "citeulike-a").log
    cases, negatives = citeulike_cases(
        options.data, Bundle(None, tables={"item_ids": log.item_ids, "user_ids": log.user_ids})
    )
    scores = users @ items.T
    scores[log.users, log.items] = -np.inf
    scores = np.pad(scores[cases.subjects.users], ((0, 0), (0, 1)), constant_values=-np.inf)  # For unknown items.
    targets = np.take_along_axis(scores, cases.targets.values[:, np.newaxis], 1)
    sampled = (np.take_along_axis(scores, negatives, 1) >= targets).sum(1) < 10
    return sampled.mean(), ((scores >= targets).sum(1) <= 10).mean()


def pnw() -> None:
    split = whole(load(options.data, "citeulike-a"))
    bundle = split.train("pnw", {})
    cases, negatives = citeulike_cases(options.data, bundle)
    sampled = summarise(sampled_trial(bundle, cases, negatives), "sampled", count=10, baselines=False)["results"]["x=1"]
    show("pnw, CiteULike-a, 100 negatives: HR@10", sampled["hit_rate"], at_least=0.9)
    show("pnw, CiteULike-a, 100 negatives: NDCG@10", sampled["ndcg"], at_least=0.7)
    full = evaluate(bundle, cases, Protocol(10), "", with_sweep=False).figures["results"]["balanced"]
    show("pnw, CiteULike-a, full catalogue, as served: HR@10", full["hit_rate"], at_least=0.26)
    show("pnw, CiteULike-a, full catalogue, as served: tail share", full["tail_share"], at_least=0.6)
    show(
        f"pnw, CiteULike-a: recall@30 of {bundle.manifest.index.factory}", bundle.manifest.index.recall, at_least=0.995
    )

    log = split.dataset.log
    with TemporaryDirectory() as folder:
        np.savez(pairs := Path(folder, "pairs.npz"), users=log.users, items=log.items)
        theirs = peer("implicit_bpr.py", pairs, saved := Path(folder, "factors.npz"))
        factors = np.load(saved)
        results = {
            name: factor_results(factors[f"{name}-users"], factors[f"{name}-items"]) for name in theirs["seconds"]
        }
    show("implicit ALS: full HR@10", results.pop("als")[1])
    run, ours = split.plan("pnw", {"catch_up": False}), []
    for epochs in (1, 2, 3, 5, 8):
        start = time.perf_counter()
        task = replace(run.task, held_out=np.zeros(len(log), bool), tuned={"epochs": epochs})
        model = fit(run.method, task, run.settings, Worker()).final
        ours.append((time.perf_counter() - start, factor_results(model.arrays["user_vectors"], model.item_vectors)))
    for kind, protocol in enumerate(("sampled", "full")):
        best = max(results, key=lambda name: results[name][kind])
        seconds = next((seconds for seconds, own in ours if own[kind] >= results[best][kind]), np.inf)
        show(f"implicit {best}: best {protocol} HR@10 ({results[best][kind]:.3f}), seconds", theirs["seconds"][best])
        show(f"pnw: time to that {protocol} HR@10, as a share of it", seconds / theirs["seconds"][best], at_most=0.5)

    client, users = served(bundle, "citeulike-a"), bundle.tables["user_ids"]
    rate = rate_of(lambda user: client.recommend("citeulike-a", user_id=user), users, 2)
    show("User lists in process: µs a call", 1e6 / rate)
    show("implicit's `recommend`: µs a call", 1e6 / theirs["lists_per_second"])
    show("User lists in process: over implicit's rate", rate / theirs["lists_per_second"], at_least=2)


def weights() -> None:
    """What the novelty weights alone do, at x = 1, to the default GMF and to the published one."""
    quick = {"variant": "published", "batch_size": 4096, "learning_rate": 0.01, "epochs": 12, "patience": 2}
    for name in ("citeulike-a", "ml-1m"):
        split = next(make_splits(load(options.data, name), "users"))
        for variant, settings in (("default", {}), ("published", quick)):
            base, weighted = (
                split.evaluate(
                    split.train("pnw", {**settings, "weighting": kind, "catch_up": False}), Protocol(10)
                ).figures["results"]["x=1"]
                for kind in ("none", "gamma")
            )
            title = f"pnw {variant}, {name}"
            show(
                f"{title}: hits lost to the base ({base['hit_rate']:.4f}), %",
                100 * (1 - weighted["hit_rate"] / base["hit_rate"]),
                at_most=2,
            )
            goal = min(2 * base["tail_share"], base["tail_share"] + 0.2)
            show(
                f"{title}: tail share (base {base['tail_share']:.3f})", weighted["tail_share"], at_least=round(goal, 3)
            )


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
    with TemporaryDirectory() as folder:
        np.savez(
            path := Path(folder, "ratings.npz"), users=log.users, items=log.items, ratings=log.ratings, test=big.test
        )
        theirs = peer("surprise_svd.py", path)
    show("Surprise SVD, ML-1M: RMSE", theirs["rmse"])
    show("Surprise SVD, ML-1M: seconds to fit", theirs["seconds"])

    def figures(method: str, splits: list[Split]) -> list[dict]:
        return [split.evaluate(split.train(method, {}), Protocol(27)).figures for split in splits]

    for (name, splits), target in zip(folds.items(), (0.912, 0.855, 0.8), strict=True):
        show(f"tfpgm, {name}: RMSE", fmean(own["ratings"]["rmse"] for own in figures("tfpgm", splits)), at_most=target)
    small = figures("mc-timesvd", folds["ML-100K"])
    show("mc-timesvd, ML-100K: MAE", fmean(own["ratings"]["mae"] for own in small), at_most=0.715)
    show(
        "mc-timesvd, ML-100K: Precision@27, as served",
        fmean(own["results"]["balanced"]["precision"] for own in small),
        at_least=0.24,
    )
    show("mc-timesvd, ML-1M: RMSE", figures("mc-timesvd", [big])[0]["ratings"]["rmse"], at_most=theirs["rmse"])
    for method in ("tfpgm", "mc-timesvd"):
        run = big.plan(method, {})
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
        model, popular = (evaluation.figures["results"][name] for name in ("balanced", "popularity"))
        show(
            f"{method}: Recall@20 ({model['recall']:.3f}) over popularity's",
            model["recall"] / popular["recall"],
            at_least=1.5,
        )
        show(f"{method}: tail hits", model["tail_hits"], at_least=popular["tail_hits"] + 1)
        fold_in(method, split, bundle)


def fold_in(method: str, split: Split, bundle: Bundle) -> None:
    """Every user as a stranger with the same history, and the time for one of 20 items."""
    cases, past = split.cases(bundle), split.dataset.log.take(~split.test)
    events = past.user_rows().take(
        rows_in(bundle.tables["user_ids"], {user: row for row, user in enumerate(past.user_ids)})[cases.subjects.users]
    )
    items = replace(events, values=rows_in(past.item_ids, bundle.item_rows)[past.items[events.values]])
    strangers = Subjects(items, last_of(items), np.full(len(items), UNKNOWN), past.ratings[events.values])
    trained, folded = (
        evaluate(bundle, own, Protocol(), "", with_sweep=False).figures["results"]["balanced"]["recall"]
        for own in (cases, Cases(strangers, cases.targets, cases.groups))
    )
    show(f"{method}: folded-in Recall@20 over the trained user's", folded / trained, at_least=0.95)
    client, ids = served(bundle, method), bundle.item_ids
    histories = [
        [{"item_id": ids[(number + 37 * at) % len(ids)], "rating": 1 + at % 5} for at in range(20)]
        for number in range(2000)
    ]
    show(
        f"{method}: a whole list for a 20-item history, ms",
        1000 / rate_of(lambda history: client.recommend(method, history=history), histories),
        at_most=1,
    )


PARTS = {part.__name__: part for part in (pnw, weights, rerankers, ratings, lists)}
arguments = parser(__doc__)
arguments.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
options = arguments.parse_args()
for part in options.parts:
    PARTS[part]()
