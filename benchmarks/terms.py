"""What the neighbour, content and popularity terms gain, and whether any default model loses to a baseline."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd

from backlist.bundle.metrics import RELEVANCE_ONLY
from backlist.core.choices import Audience
from backlist.core.queries import Subjects
from backlist.store import Store
from backlist_cli.processes import running
from backlist_ranker.selection.options import resolve_options
from backlist_trainer.evaluation.holdout import Protocol, cases_for, evaluate
from backlist_trainer.evaluation.statistics import Z_95, standard_error
from backlist_trainer.methods.registry import all_methods, load_method
from backlist_trainer.methods.suitability import objection
from backlist_trainer.readers.dataset import read_dataset
from backlist_trainer.readers.options import ReadOptions
from backlist_trainer.terms.weights import Weights
from backlist_trainer.training.comparison import make_splits
from calls import CONCURRENCY, ONE_CORE, RECOMMEND, checked_load, empty_server, session_requests
from calls import load as load_server
from common import backlist, one_core, parser, show
from datasets import FILES, events_file, load, show_pool_recalls, whole

SESSION_LOGS = (
    "online-retail",
    "yoochoose-100k",
    "diginetica",
    "yoochoose1_64",
    "diginetica-views",
    "yoochoose-clicks",
)
SMALL = 10_000


def gowalla() -> None:
    """The standard split, through the commands that users run."""
    where = ("--store", options.store, "--model", "gowalla")
    training = backlist("train", events_file(options.data, "gowalla"), "--method", "pnw", *where)
    show("Gowalla: train, seconds", training.seconds, at_most=120)
    show("Gowalla: train, peak GB", training.gigabytes, at_most=3)
    figures = json.loads(backlist("evaluate", options.data / "gowalla/test.tsv.gz", *where, "--json").output)
    results = figures["results"]
    show("Gowalla, x = 1: Recall@20", results["x=1"]["recall"], at_least=0.195)
    show("Gowalla, x = 1: NDCG@20", results["x=1"]["ndcg"], at_least=0.162)
    for name in ("x=1", "balanced", "novel", "item-knn"):
        for metric in ("recall", "hit_rate", "tail_share"):
            show(f"Gowalla, {name}: {metric}", results[name][metric])
    points = [point for point in figures["sweep"]["long_tail"] if point["x"] >= 0]
    x = np.interp(0.4, [point["tail_share"] for point in points], [point["x"] for point in points])
    asked = backlist("evaluate", options.data / "gowalla/test.tsv.gz", *where, "--json", f"--x={x:.2f}")
    dialled = json.loads(asked.output)["results"][f"x={round(x, 2):g}"]
    show(f"Gowalla, at a tail share of {dialled['tail_share']:.1%}: Recall@20", dialled["recall"], at_least=0.18)
    show_pool_recalls("Gowalla", Store(options.store).load("gowalla"), Subjects.of_users(np.arange(0, 29_000, 50)))


def beauty() -> None:
    """`srgnn` with each user's purchases as one session, of which the last is held out."""
    events = pd.read_csv(events_file(options.data, "beauty")).rename(columns={"user": "session"})
    for title, columns in (("in the file's order", ["session", "item"]), ("with its days", list(events.columns))):
        training, hits = events.loc[events.duplicated("session", keep="last"), columns], []
        for items in (None, options.data / "amazon-beauty/items.csv.gz"):
            bundle = whole(read_dataset(training, items)[0], "sessions").train("srgnn", {"exclude_seen": "all"})
            cases = cases_for(bundle, read_dataset(events[["session", "item"]])[0].log)
            cases = cases.take(np.flatnonzero(np.diff(cases.groups, append=-1)))
            best = evaluate(bundle, cases, Protocol(), "").results.results[RELEVANCE_ONLY]
            hits.append(np.array([best.hit_rate, best.tail_hit_rate]))
        for name, before, after, target in zip(("all hits", "hits on tail items"), *hits, (12, 40), strict=True):
            gain = 100 * (after / before - 1)
            show(f"Beauty {title}: {name} from {before:.2%} to {after:.2%}, % up", gain, at_least=target)
        show_pool_recalls(f"Beauty {title}", bundle, cases.sample(1000).subjects)
    store = Store(options.store, create=True)
    store.promote("beauty", store.save("beauty", bundle))


def calls() -> None:
    """Unary calls to the model that `beauty` leaves, which has every term. The server has one core."""
    assert all(Weights.of(Store(options.store).load("beauty"))[:3])
    log = read_dataset(events_file(options.data, "beauty"), options=ReadOptions(columns="session=user"))[0].log
    bodies = [request.SerializeToString() for request in session_requests(log, "beauty")]
    with one_core():
        with empty_server() as address:
            ceiling = checked_load(address, RECOMMEND, bodies, concurrency=CONCURRENCY).rate
        with running("serve", "--store", options.store, "--models", "beauty", prefix=ONE_CORE) as server:
            rate = load_server(server.address, bodies, concurrency=CONCURRENCY).rate
    show(
        f"Every term on: {rate:,.0f} calls a second, over the empty call's {ceiling:,.0f}", rate / ceiling, at_least=0.5
    )


def against_baselines(most_events: int | None) -> None:
    """Sets each method's default mode against the stronger baseline, on `compare`'s split of each log."""
    for name in options.logs:
        dataset, task = load(options.data, name), _task_of(name)
        dataset = replace(dataset, log=dataset.log.take(np.arange(len(dataset.log))[:most_events]))
        split = next(make_splits(dataset, task))
        for method in all_methods():
            if load_method(method).audience != task or objection(dataset.log, load_method(method)):
                continue
            predictions = split.evaluate(split.train(method, {})).predictions
            lists = predictions.served(
                resolve_options(predictions.bundle.manifest, exclude_seen=predictions.exclude_seen)
            )
            ours, *others = (
                predictions.metrics.hits(own).astype(float) for own in (lists, *predictions.baselines(20).values())
            )
            theirs = max(others, key=np.mean)
            chance = Z_95 * standard_error(ours - theirs, predictions.metrics.target_groups)
            title = f"{name}, {len(dataset.log):,} events, {method} {ours.mean():.1%}: lead, points"
            show(title, 100 * (ours - theirs).mean(), at_least=round(-100 * chance, 2))


def _task_of(name: str) -> Audience:
    return "sessions" if name in SESSION_LOGS else "users"


def small() -> None:
    against_baselines(SMALL)


def large() -> None:
    against_baselines(None)


parts = {part.__name__: part for part in (gowalla, beauty, calls, small, large)}
arguments = parser(__doc__)
arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
arguments.add_argument("--logs", nargs="+", choices=FILES, default=list(FILES), help="for `small` and `large`")
options = arguments.parse_args()
for part in options.parts:
    parts[part]()
