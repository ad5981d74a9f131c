"""New items and `update`: what they find, how soon a server lists them, and what they cost it."""

import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil

from against_release import RELEASE, Side, unpack
from backlist import Client, recommend_request
from backlist.core.arrays import Array
from backlist.store import Store
from backlist.v1.ranker_pb2 import RecommendResponse
from backlist.v1.types_pb2 import Source
from backlist_cli.processes import running
from backlist_trainer.dataset.cases import Clicks, Numbering
from backlist_trainer.dataset.events import DAY
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.evaluation.statistics import standard_error
from calls import ONE_CORE, RECOMMEND, port_of, session_requests
from calls import load as load_server
from common import ROOT, backlist, one_core, parser, show
from datasets import FILES, events_file, load, write_log
from load import run_load
from simulated import simulated_log

# For each data set: its column of times, and on how many days after the week the models are tested.
WEEKS = {"online-retail": ("InvoiceDate", 7), "beauty": ("timestamp", 28)}
# For each number of items: the events, the settings that shorten the fit, and the target in seconds.
SIZES = {
    50_000: (500_000, ("--set=epochs=1",), 10),
    1_000_000: (5_000_000, ("--set=epochs=1", "--set=index_recall=0.98", "--set=catch_up=false"), 60),
}
NEW_ITEMS, UPDATES = 1000, 50


def _beauty() -> tuple[pd.DataFrame, Path]:
    return pd.read_csv(events_file(options.data, "beauty")), options.data / "amazon-beauty/items.csv.gz"


def _lists(side: Side, model: str, subjects: list[dict[str, object]], x: float | None) -> Array:
    with side.serving(model, "serve") as address, Client(address, timeout=60) as client:
        requests = [recommend_request(model, x=x, exclude_seen="all", **one) for one in subjects]  # type: ignore[arg-type]
        answers = [
            one for at in range(0, len(requests), 500) for one in client.batch_recommend(requests[at : at + 500])
        ]
    return np.array([[item.id for item in answer.items] for answer in answers])


def _show_new_items(title: str, lists: Array, targets: Array, new: Array, ratio: float, slots: float | None) -> float:
    hits, is_new = (lists == targets[:, np.newaxis]).any(1), np.isin(targets, new)
    name = f"{title}: Hit@20, new {hits[is_new].mean():.2%} of {is_new.sum():,} over known {hits[~is_new].mean():.2%}"
    show(name, hits[is_new].mean() / hits[~is_new].mean(), at_least=ratio)
    show(f"{title}: new items' share of the slots", pd.Series(lists.ravel()).isin(new).mean(), at_most=slots)
    return float(hits.mean())


def unseen() -> None:
    """Each user's purchases are a session, whose last is held out. A tenth of the items are cut from training."""
    events, items = _beauty()
    events = events.rename(columns={"user": "session"})[["session", "item"]]
    ids = np.sort(events["item"].unique())
    new = np.random.default_rng(options.seed).choice(ids, len(ids) // 10, replace=False)
    is_past = events.duplicated("session", keep="last")
    events[is_past & ~events["item"].isin(new)].to_csv(file := scratch / "unseen.csv", index=False)
    subjects: list[dict[str, object]] = [
        {"session": list(own)} for _, own in events[is_past].groupby("session")["item"]
    ]
    targets = events[~is_past].sort_values("session")["item"].to_numpy(str)
    released, ours = Side(unpack(RELEASE, scratch / RELEASE), scratch / "released"), Side(ROOT, scratch / "ours")
    for side in (released, ours):
        side.backlist("unseen", "train", file, "--items", items, "--method", "srgnn")
    for name, x in (("x = 1", 1.0), ("BALANCED", None)):
        before = (_lists(released, "unseen", subjects, x) == targets[:, np.newaxis]).any(1).mean()
        after = _show_new_items(f"Unseen, {name}", _lists(ours, "unseen", subjects, x), targets, new, 0.85, 0.12)
        show(
            f"Unseen, {name}: all hits from {before:.2%} to {after:.2%}, % up", 100 * (after / before - 1), at_least=15
        )


def by_time() -> None:
    """Trained on the first 90% of the events. Each later one is asked for by its user and their later days' events."""
    events, items = _beauty()
    is_early = events["timestamp"] <= events["timestamp"].quantile(0.9)
    events[is_early].to_csv(file := scratch / "early.csv", index=False)
    (side := Side(ROOT, scratch / "ours")).backlist("by-time", "train", file, "--items", items)
    subjects: list[dict[str, object]] = []
    targets = []
    for user, own in events[~is_early].groupby("user"):
        later = list(zip(own["item"], own["timestamp"].astype(float), strict=True))
        for item, moment in later:
            history = [{"item_id": one, "time": at} for one, at in later if at < moment]
            subjects.append({"user_id": user, "history": history})
            targets.append(item)
    new = np.setdiff1d(events["item"].to_numpy(str), events[is_early]["item"].to_numpy(str))
    for name, x in (("x = 1", 1.0), ("BALANCED", None)):
        _show_new_items(f"By time, {name}", _lists(side, "by-time", subjects, x), np.array(targets), new, 0.5, None)


def week() -> None:
    """A model as it is a week after training, the same after `update`, and one that is trained anew."""
    for name in options.logs:
        (column, days), rows = WEEKS[name], pd.read_csv(events_file(options.data, name), dtype=str)
        moments = (
            rows[column].astype(float) if name == "beauty" else pd.to_datetime(rows[column]).map(pd.Timestamp.timestamp)
        )
        log, store = load(options.data, name).log, Path(f"{options.store}-week")
        assert log.times is not None
        now = log.times.max() - days * DAY
        parts = {
            "old": moments <= now - 7 * DAY,
            "week": moments.between(now - 7 * DAY, now, "right"),
            "all": moments <= now,
        }
        for part, chosen in parts.items():
            rows[chosen].to_csv(scratch / f"{part}.csv", index=False)
        items = ("--items", options.data / file) if (file := FILES[name].items) else ()
        seconds = {}
        for part in ("old", "all"):
            shutil.rmtree(store / f"{name}-{part}", ignore_errors=True)
            where = ("--store", store, "--model", f"{name}-{part}")
            seconds[part] = backlist("train", scratch / f"{part}.csv", *items, *where).seconds
        old, full = (Store(store).load(f"{name}-{part}") for part in ("old", "all"))
        updating = backlist("update", "--events", scratch / "week.csv", "--store", store, "--model", old.model)

        # Every model gets the same cases: the next item that is new to its user, given the test days' earlier events.
        test, past = log.take(log.times > now), log.take(log.times <= now).user_items()
        cases = Clicks.of(test, past.lengths > 0).sample(30_000).cases()
        pasts = past.padded(len(past) + 1).take(cases.subjects.users % (len(past) + 1))
        cases = cases.with_targets(~cases.targets.found_in(pasts.beside(cases.subjects.events)))
        hits = []
        for bundle in (old, Store(store).load(old.model), full):
            predictions = Predictions.run(bundle, Numbering.of(test, bundle).cases(cases), 20, "all")
            hits.append(predictions.metrics.hits(predictions.pools).astype(float))
        stale, updated, retrained = (own.mean() for own in hits)
        error = standard_error(hits[2] - hits[0], cases.groups)
        title = f"{name}: Hit@20 {stale:.2%}, updated {updated:.2%}, retrained {retrained:.2%} ±{error:.2%}"
        show(f"{title}; won back", (updated - stale) / (retrained - stale), at_least=0.5)
        title = f"{name}: `update` {updating.seconds:.1f} s, over `train` {seconds['all']:.0f} s"
        show(title, updating.seconds / seconds["all"], at_most=0.1)


def _catalogue(numbers: Array, topics: Array) -> pd.DataFrame:
    """Items whose names tell their topic, among other words."""
    words = np.random.default_rng(int(numbers[0])).integers(3000, size=(len(numbers), 3))
    names = [f"topic{topic} w{one} w{two} w{three}" for topic, (one, two, three) in zip(topics, words, strict=True)]
    return pd.DataFrame(
        {
            "item_id": [f"i{one}" for one in numbers],
            "name": names,
            "shelf": [f"s{one % 200}" for one in topics],
            "price": numbers % 2000,
        }
    )


def _arrivals(size: int, batch: int) -> pd.DataFrame:
    numbers = size + NEW_ITEMS * batch + np.arange(NEW_ITEMS)
    return _catalogue(numbers, numbers % (size // 100))


@contextmanager
def _shop(size: int) -> Iterator[tuple[tuple[str, ...], pd.DataFrame]]:
    """Yields the options that name a copy of a made-up shop's model, and its item file. The model is trained once."""
    model, items = f"shop-{size}", _catalogue(np.arange(size), np.arange(size) // 100)
    if not Store(options.store, create=True).has_label(model):
        items.to_csv(file := scratch / "items.csv", index=False)
        log = write_log(simulated_log(SIZES[size][0], size), scratch / "events.parquet")
        where = ("--store", options.store, "--model", model)
        show(
            f"{size:,} items: train, seconds", backlist("train", log, "--items", file, *SIZES[size][1], *where).seconds
        )
    shutil.copytree(Path(options.store, model), scratch / "copy" / model)
    yield ("--store", str(scratch / "copy"), "--model", model), items
    shutil.rmtree(scratch / "copy")


def speed() -> None:
    """From the start of `update` until a running server lists a new item. It is given the whole catalogue."""
    for size in options.sizes:
        with _shop(size) as (where, items), running("serve", *where[:2]) as server, Client(server.address) as client:
            pd.concat([items, arrivals := _arrivals(size, 0)]).to_csv(file := scratch / "items.csv", index=False)
            start, new = time.perf_counter(), arrivals["item_id"].tolist()
            finished = backlist("update", "--items", file, *where)
            while not client.recommend(where[-1], session=["i0"], allow=new).items:
                time.sleep(0.05)
            title = f"{size:,} items: `update` ({finished.seconds:.1f} s, {finished.gigabytes:.1f} GB) to a list, s"
            show(title, time.perf_counter() - start, at_most=SIZES[size][2])


def under_load() -> None:
    """A server on one core follows updates, each of 20 new items and 1,000 changed prices, made on the other.

    The calls come at half the rate of a lone caller, so that a slow machine is not overloaded with no update at all.
    """
    size = options.sizes[0]
    with _shop(size) as (where, items), one_core(), running("serve", *where[:2], prefix=ONE_CORE) as server:
        log = simulated_log(100_000, size)
        bodies = [request.SerializeToString() for request in session_requests(log, where[-1])]
        rate = load_server(server.address, bodies).rate / 2
        at_rest = load_server(server.address, bodies, 10, rate=rate).percentile(0.99)
        show(f"At {rate:.0f} calls a second with no update: p99, ms", 1000 * at_rest)
        answers: list[RecommendResponse] = []
        latencies, failures, memory = [], 0, []
        with ThreadPoolExecutor(1) as updater:
            for batch in range(UPDATES):
                changed = items.sample(1000, random_state=batch).assign(price=batch)
                pd.concat([changed, _arrivals(size, batch)[:20]]).to_csv(file := scratch / "changed.csv", index=False)
                updating = updater.submit(backlist, "update", "--changed-items", file, *where)
                while not updating.done():
                    outcome = run_load(port_of(server.address), RECOMMEND, bodies[batch * 500 :][:500], 1, rate=rate)
                    latencies += outcome.latencies
                    answers += map(RecommendResponse.FromString, outcome.answers)
                    failures += outcome.statuses.total() - outcome.statuses["0"]
                updating.result()
                memory.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
        stored = sum(file.stat().st_size for file in Path(where[1]).rglob("*") if file.is_file())
        trained = sum(file.stat().st_size for file in Path(options.store, where[-1]).rglob("*") if file.is_file())
    title = f"{UPDATES} updates of {size:,} items, {len(latencies):,} calls"
    show(f"{title}: versions that answered", len({answer.model_version for answer in answers}))
    broken = sum(len(answer.items) != 20 or answer.source == Source.FALLBACK for answer in answers)
    show(f"{title}: failed, or short or fallback among those read", failures + broken, at_most=0)
    show(f"{title}: p99, ms", 1000 * float(np.quantile(latencies, 0.99)), at_most=20)
    middle, last = np.mean(memory[15:25]), np.mean(memory[-10:])
    show(f"{title}: memory, {last:.0f} MB at the end over {middle:.0f} MB before", float(last / middle), at_most=1.1)
    show(f"{title}: the store's size over the trained version's", stored / trained)


parts = {part.__name__: part for part in (unseen, by_time, week, speed, under_load)}
arguments = parser(__doc__)
arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
arguments.add_argument("--seed", type=int, default=0, help="which items `unseen` cuts")
arguments.add_argument("--logs", nargs="+", choices=WEEKS, default=list(WEEKS), help="for `week`")
arguments.add_argument(
    "--sizes", nargs="+", type=int, choices=SIZES, default=list(SIZES), help="`under_load` takes the first"
)
options = arguments.parse_args()
with TemporaryDirectory() as folder:
    scratch = Path(folder)
    for part in options.parts:
        parts[part]()
