"""Lists from a user's past and their present session: accuracy, buying again, following fresh clicks, and latency."""

import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from backlist import LocalClient, recommend_request
from backlist.bundle import Bundle
from backlist.bundle.metrics import ListFigures
from backlist.core.arrays import Ragged
from backlist.core.choices import ExcludeSeen
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Subjects
from backlist.store import Store
from backlist_cli.processes import running
from backlist_ranker.scoring.relevance import ScoredCandidates
from backlist_trainer.dataset.cases import Cases, Clicks, Numbering, make_cases
from backlist_trainer.dataset.events import DAY
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.publishing.calibration import reachable
from backlist_trainer.readers.dataset import read_dataset
from backlist_trainer.training.comparison import Split
from calls import CONCURRENCY, ONE_CORE
from calls import load as load_server
from common import backlist, one_core, parser, peer, show
from datasets import load, whole

# For each data set: its file, its item file, the targets for HR@10 and NDCG@10, and SASRec's settings.
USUAL = {
    "beauty": (
        "amazon-beauty/events.csv.gz",
        "amazon-beauty/items.csv.gz",
        (0.125, 0.075),
        '{"n_factors": 64, "n_heads": 2, "session_max_len": 20, "dropout_rate": 0.5}',
    ),
    "ml-1m": (
        "ml-1m/sequences.csv.gz",
        None,
        (0.33, 0.19),
        '{"n_factors": 64, "n_heads": 2, "session_max_len": 200, "batch_size": 64, "lr": 0.002}',
    ),
}
# Online Retail has no categories. Items whose names share one of these words stand in for one.
KINDS_OF_GOODS = ("CLOCK", "JUMBO BAG", "LUNCH BAG", "HOT WATER BOTTLE", "DOORMAT", "MUG", "CAKE CASES", "CHRISTMAS")


def figures(bundle: Bundle, cases: Cases, count: int, exclude_seen: ExcludeSeen = "all") -> ListFigures:
    """At x = 1, over the whole catalogue."""
    predictions = Predictions.run(bundle, cases, 30, exclude_seen)
    return predictions.metrics.accuracy(next(predictions.lists("long_tail", count, [1.0])))


def publish(bundle: Bundle, model: str) -> None:
    store = Store(options.store, create=True)
    store.promote(model, store.save(model, bundle))


def later_days() -> None:
    """Beauty through `train` with nothing but its item file. Each user's last purchase is held out."""
    events = pd.read_csv(options.data / USUAL["beauty"][0])
    is_training = events.duplicated("user", keep="last")
    with TemporaryDirectory() as folder:
        events[is_training].to_csv(file := Path(folder) / "events.csv", index=False)
        items = options.data / "amazon-beauty/items.csv.gz"
        training = backlist("train", file, "--items", items, "--store", options.store, "--model", "beauty-days")
    show("Beauty with days: train, seconds", training.seconds)
    test = events[~is_training & (events["timestamp"] > events["timestamp"].shift())]
    client = LocalClient(options.store)
    for name, dial in (("x = 1", {"x": 1.0}), ("BALANCED", {})):
        requests = [recommend_request("beauty-days", user_id=user, count=10, **dial) for user in test["user"]]  # type: ignore[arg-type]
        responses = [
            one for at in range(0, len(test), 1000) for one in client.batch_recommend(requests[at : at + 1000])
        ]
        hits = [item in [own.id for own in one.items] for item, one in zip(test["item"], responses, strict=True)]
        show(f"Beauty by user_id, {len(test):,} later purchases, {name}: HR@10", float(np.mean(hits)), at_least=0.085)


def usual() -> None:
    """The papers' protocol: each user's events in the file's order are one session, of which the last is held out."""
    for name in options.sets:
        file, items, targets, settings = USUAL[name]
        events = pd.read_csv(options.data / file).rename(columns={"user": "session"})[["session", "item"]]
        is_training = events.duplicated("session", keep="last")
        split = whole(read_dataset(events[is_training], items and options.data / items)[0], "sessions")
        seconds, ours = _on_last_events(split, events, {})
        show(f"{name}: train, seconds", seconds)
        show(f"{name}: HR@10", ours.hit_rate, at_least=targets[0])
        show(f"{name}: NDCG@10", ours.ndcg, at_least=targets[1])
        if options.sasrec_seconds:
            _race(name, split, events, settings)


def _on_last_events(split: Split, events: pd.DataFrame, settings: dict[str, int]) -> tuple[float, ListFigures]:
    start = time.perf_counter()
    bundle = split.train("srgnn", settings)
    seconds = time.perf_counter() - start
    rows = events.assign(row=bundle.catalogue.rows_of(events["item"].astype(str))).groupby("session")["row"].agg(list)
    sessions, targets = Ragged.of([own[:-1] for own in rows]), Ragged.of([own[-1:] for own in rows])
    return seconds, figures(bundle, Cases(Subjects.of_sessions(sessions), targets, np.arange(len(rows))), 10)


def _race(name: str, split: Split, events: pd.DataFrame, settings: str) -> None:
    """SASRec gets the epoch that is best on the test events. Our time is a whole `train` with few epochs."""
    with TemporaryDirectory() as folder:
        events.to_csv(file := Path(folder) / "events.csv", index=False)
        curve = peer("rectools_sasrec.py", file, settings, "--seconds", options.sasrec_seconds)
    best = max(curve, key=lambda point: point["ndcg"])
    for metric in ("epochs", "seconds", "hit_rate", "ndcg"):
        show(f"{name}, SASRec at its best{', still rising' * (best is curve[-1])}: {metric}", best[metric])
    for epochs in (1, 2, 4, 8):
        seconds, ours = _on_last_events(split, events, {"epochs": epochs})
        show(f"{name}, {epochs} epochs, {seconds:.0f} s: NDCG@10", ours.ndcg)
        if ours.ndcg >= best["ndcg"]:
            show(f"{name}: time to SASRec's best, over its own", seconds / best["seconds"], at_most=0.2)
            return


@cache
def retail(method: str) -> tuple[Split, Bundle]:
    """Online Retail without its last 14 days."""
    dataset = load(options.data, "online-retail")
    assert dataset.log.times is not None
    split = Split(dataset, dataset.log.times > dataset.log.times.max() - 14 * DAY, "sessions", "the last 14 days")
    start, model = time.perf_counter(), f"retail-{method}"
    if not options.trained:
        publish(split.train(method, {}), model)
        show(f"Online Retail, {method}: train, seconds", time.perf_counter() - start)
    return split, Store(options.store).load(model)


def baskets() -> None:
    """A known customer's next item, given part of a basket. All three ways of asking hide the same items."""
    for method in options.methods:
        split, bundle = retail(method)
        test = split.dataset.log.take(split.test)
        numbering = Numbering.of(test, bundle)
        cases = numbering.cases(Clicks.of(test, numbering.known_users).sample(30_000).cases())
        cases = cases.take(np.flatnonzero((cases.subjects.users != UNKNOWN) & (cases.subjects.session.lengths > 0)))
        for exclude_seen, title in (("all", "new items"), ("none", "repeats allowed")):
            hits = _asked_three_ways(bundle, cases, exclude_seen)  # type: ignore[arg-type]
            for name, rate in hits.items():
                show(f"Online Retail, {method}, {title}, {name}: Hit@20", rate)
            gain = 100 * (hits.pop("both") / max(hits.values()) - 1)
            show(f"Online Retail, {method}, {title}: both over the better one, %", gain, at_least=10)


def _asked_three_ways(bundle: Bundle, cases: Cases, exclude_seen: ExcludeSeen) -> dict[str, float]:
    cases, rates = reachable(bundle, cases, exclude_seen), {}
    both = cases.subjects
    hidden = bundle.histories.seen(both)[0] if exclude_seen == "all" else both.session
    without_session = both.with_session(np.zeros(len(both.session.values), bool))
    for name, subjects in (("history", without_session), ("basket", both.as_strangers()), ("both", both)):
        predictions = Predictions.retrieving(
            bundle,
            replace(cases, subjects=subjects),
            exclude_seen,
            lambda ranker, queries, rows: _hiding(
                ranker.pool(queries, 20 + int(hidden.take(rows).lengths.max()), exclude_seen), hidden.take(rows)
            ),
        )
        rates[name] = float(predictions.metrics.hits(predictions.pools).mean())
    return rates


def _hiding(pools: ScoredCandidates, hidden: Ragged) -> ScoredCandidates:
    candidates = pools.as_candidates()
    return ScoredCandidates.best(
        candidates, np.where(candidates.items.found_in(hidden), -np.inf, pools.logits[pools.filled]), 20
    )


def repeats() -> None:
    """What known customers bought in the last 14 days, asked by `user_id` with repeats allowed."""
    for method in options.methods:
        split, bundle = retail(method)
        test = split.dataset.log.take(split.test)
        cases = Numbering.of(test, bundle).cases(make_cases(test, "users"))
        cases = cases.take(np.flatnonzero(cases.subjects.users != UNKNOWN))
        for title, own, exclude_seen, target in (
            ("repeats hidden", bundle, "all", None),
            ("repeats allowed, without the repeat term", replace(bundle, repeat_term=None), "none", None),
            ("repeats allowed", bundle, "none", 0.18),
        ):
            hit_rate = figures(own, cases, 20, exclude_seen).hit_rate  # type: ignore[arg-type]
            show(f"Online Retail's last 14 days, {method}, {title}: Hit@20", hit_rate, at_least=target)


def fresh_clicks() -> None:
    """Three clicks within a category, by users who have 25 to 200 events and none in it."""
    client, random = LocalClient(options.store), np.random.default_rng(0)
    for method in options.methods:
        bundle = retail(method)[1]
        names, users = np.array([name or "" for name in bundle.catalogue.names or []]), bundle.users
        following, differing = [], []
        for word in KINDS_OF_GOODS:
            is_member = np.char.find(names, word) >= 0
            members = np.flatnonzero(is_member)
            chances = bundle.catalogue.clicks[members] / bundle.catalogue.clicks[members].sum()
            has_none = users.seen.where(is_member[users.seen.values]).lengths == 0
            for user in np.flatnonzero(has_none & (users.seen.lengths >= 25) & (users.seen.lengths <= 200))[:100]:
                clicks = [bundle.catalogue.ids[item] for item in random.choice(members, 3, False, chances)]
                own, strangers = (
                    {
                        item.id
                        for item in client.recommend(f"retail-{method}", session=clicks, user_id=who, count=10).items
                    }
                    for who in (users.ids[user], "")
                )
                following.append(is_member[bundle.catalogue.rows_of(own)].sum())
                differing.append(len(own - strangers))
        show(
            f"Three fresh clicks, {method}: of 10 items, those that follow them", float(np.mean(following)), at_least=4
        )
        show(f"Three fresh clicks, {method}: those that a stranger does not get", float(np.mean(differing)), at_least=2)


def latency() -> None:
    """A known user, 50 events of history with their times, and three clicks. The server has one core."""
    bundle, random = retail("srgnn")[1], np.random.default_rng(0)
    bodies = []
    for user in random.choice(bundle.users.ids, 3000).tolist():
        items = random.choice(bundle.catalogue.ids, 53).tolist()
        history = [{"item_id": item, "time": 1.33e9 + 60 * at} for at, item in enumerate(items[3:])]
        bodies.append(
            recommend_request("retail-srgnn", user_id=user, history=history, session=items[:3]).SerializeToString()
        )
    with one_core(), running("serve", "--store", options.store, "--models", "retail-srgnn", prefix=ONE_CORE) as server:
        capacity = load_server(server.address, bodies, concurrency=CONCURRENCY).rate
        show("With a history: calls a second, 32 at a time", capacity, at_least=1000)
        for rate in (300, 1000) if capacity > 1000 else (300,):
            outcome = load_server(server.address, bodies, 10, rate=rate)
            show(f"With a history, at {rate:,} calls a second: p50, ms", 1000 * outcome.percentile(0.5))
            show(f"With a history, at {rate:,} calls a second: p99, ms", 1000 * outcome.percentile(0.99), at_most=5)


parts = {part.__name__: part for part in (later_days, usual, baskets, repeats, fresh_clicks, latency)}
arguments = parser(__doc__)
arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
arguments.add_argument("--sets", nargs="+", choices=USUAL, default=list(USUAL), help="for `usual`")
arguments.add_argument("--sasrec-seconds", type=float, default=3600, help="how long SASRec may train; 0 leaves it out")
arguments.add_argument("--methods", nargs="+", default=["srgnn", "pnw"], help="for Online Retail")
arguments.add_argument("--trained", action="store_true", help="use the Online Retail models that the store has")
options = arguments.parse_args()
for part in options.parts:
    parts[part]()
