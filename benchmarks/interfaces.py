"""Every feature of every method through every interface, on small and large inputs.

Each figure stands beside a ceiling or a peer from the same run. The worst ratios are listed last.
"""

import asyncio
import json
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow.parquet
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message

from backlist import AsyncClient, Client, LocalClient
from backlist.bundle import Bundle
from backlist.store import Store
from backlist.v1.encoder_pb2 import EncodeRequest
from backlist.v1.ranker_pb2 import RankRequest, RecommendRequest, SimilarItemsRequest
from backlist_cli.processes import running
from backlist_trainer.methods.registry import all_methods
from backlist_trainer.readers.dataset import read_dataset
from backlist_trainer.readers.options import ReadOptions
from calls import (
    CONCURRENCY,
    ONE_CORE,
    RECOMMEND,
    Pace,
    batch_rate,
    checked_load,
    empty_server,
    load,
    session_requests,
    subjects_of,
    user_requests,
)
from common import Finished, backlist, measured, one_core, parser, show
from datasets import write_log
from peers.timing import rate_of
from simulated import simulated_log

SMALL_RATINGS = ("filmtrust/ratings.txt", "user,item,rating")
LARGE_RATINGS = ("ml-1m/ratings-users-1-2999.dat.gz", "user,item,rating,time")
FILES: dict[str, dict[str, tuple[str | Path, str | None]]] = {
    "small": {
        "srgnn": ("raw/yoochoose-100k.tsv.gz", None),
        "pnw": SMALL_RATINGS,
        "tfpgm": SMALL_RATINGS,
        "mc-timesvd": SMALL_RATINGS,
    },
    "large": {
        "srgnn": ("raw/online-retail.csv.gz", None),
        "pnw": ("pinterest/pairs.tsv.gz", None),
        "tfpgm": LARGE_RATINGS,
        "mc-timesvd": LARGE_RATINGS,
    },
}
# One epoch needs as much memory as ten, and takes minutes where they would take hours.
MILLION_SETTINGS = ("--set=epochs=1", "--set=index_recall=0.98")
SECONDS, SUBJECTS, LATER_EVENTS = 0.7, 5000, 20_000
READ_WITH_DUCKDB = "import duckdb, sys; duckdb.execute(f'SUMMARIZE FROM {sys.argv[2]}(?)', sys.argv[1:2]).fetchall()"
RANKER, ENCODER = "/backlist.v1.RankerService", "/backlist.v1.EncoderService"


@dataclass
class Case:
    method: str
    size: str
    file: Path
    columns: str | None

    @property
    def model(self) -> str:
        return f"{self.method}-{self.size}"

    @property
    def where(self) -> tuple[str, ...]:
        return ("--store", store, "--model", self.model)

    @property
    def data(self) -> tuple[object, ...]:
        return (self.file, "--columns", self.columns) if self.columns else (self.file,)

    def limit(self, value: float) -> float | None:
        """A target that holds for the million items."""
        return value if self.size == "million" else None

    def compare(self, feature: str, ours: float, reference: str, theirs: float) -> None:
        """Of two rates."""
        ratios.append((ours / theirs, f"{self.model}: {feature}, over {reference}"))
        show(f"{self.model}: {feature}, a second ({ours / theirs:.2f} of {reference})", ours)

    def compare_seconds(self, feature: str, ours: float, reference: str, theirs: float, **target: float) -> None:
        ratios.append((theirs / ours, f"{self.model}: {feature}, over {reference}"))
        show(f"{self.model}: {feature}, seconds ({reference}: {theirs:.2f})", ours, **target)


def python_seconds(code: str, *arguments: object) -> float:
    return measured(sys.executable, "-c", code, *arguments).seconds


def training(case: Case) -> None:
    settings = MILLION_SETTINGS if case.size == "million" else ()
    shutil.rmtree(Path(store, case.model), ignore_errors=True)  # A server would load an earlier run's version too.
    finished = backlist("train", *case.data, "--method", case.method, *case.where, *settings)
    curve = Store(store).manifest(case.model, Store(store).resolve(case.model)).measured.curve
    epochs = [epoch.seconds for epoch in curve]
    catch_up = epochs[: 1 + np.argmax([epoch.validation for epoch in curve])]
    least = python_seconds("import duckdb, faiss, numba, torch") + sum(epochs) + sum(catch_up)
    case.compare_seconds("`train`", finished.seconds, "imports and epochs", least)
    show(f"{case.model}: `train`, peak GB", finished.gigabytes, at_most=case.limit(8))


def commands(case: Case, requests: list[RecommendRequest], later: Path, list_rate: float) -> None:
    """The least that a command could take is to load its libraries, and make its lists at Python's batch rate."""
    reading = python_seconds(READ_WITH_DUCKDB, case.file, "read_parquet" if case.size == "million" else "read_csv")
    case.compare_seconds("`inspect`", backlist("inspect", *case.data).seconds, "DuckDB's summary", reading)
    imports = python_seconds("import faiss, grpc, numba; numba.njit(lambda: 0)()")
    user, session = requests[0].subject.user_id, requests[0].subject.session
    one = backlist("recommend", *case.where, *(("--user", user) if user else ("--session", session[0])), "--json")
    target = {} if case.size == "million" else {"at_most": 2}
    case.compare_seconds("`recommend --store`", one.seconds, "imports", imports, **target)

    def compare(name: str, finished: Finished, lists: int) -> None:
        case.compare_seconds(
            f"{name}, {lists:,} lists", finished.seconds, "imports and lists", imports + lists / list_rate
        )

    lines, exported = later.with_name("requests.jsonl"), later.with_name("lists.parquet")
    lines.write_text("".join(MessageToJson(request, indent=None) + "\n" for request in requests))
    compare("`recommend --input`", backlist("recommend", *case.where, "--input", lines), len(requests))
    finished = backlist("export", exported, *case.where, *(() if user else ("--sessions", later)))
    compare("`export`", finished, pyarrow.parquet.read_metadata(exported).num_rows // 20)
    finished = backlist("evaluate", later, *case.where, "--json", "--report", later.with_name("report.html"))
    compare("`evaluate --report`", finished, json.loads(finished.output)["cases"])


def in_process(case: Case, bundle: Bundle, requests: list[RecommendRequest]) -> float:
    """Beside a plain top 20 in NumPy, which is handed its vector. Returns the rate of lists in batches."""
    client, model, random = LocalClient(store), case.model, np.random.default_rng(0)
    vectors, live = bundle.items.vectors, np.flatnonzero(bundle.catalogue.live)
    plain = rate_of(lambda item: np.argpartition(vectors @ vectors[item], -20), list(random.choice(live, size=1000)))
    subjects = subjects_of(requests)
    ids = [[bundle.catalogue.ids[item] for item in row] for row in random.choice(live, size=(200, 200))]
    histories = [[{"item_id": item_id, "rating": 4} for item_id in row[:20]] for row in ids]

    def compare[Argument](feature: str, call: Callable[[Argument], object], arguments: Sequence[Argument]) -> None:
        case.compare(f"Python, {feature}", rate_of(call, arguments, SECONDS / 2), "NumPy", plain)

    compare("recommend", lambda subject: client.recommend(model, **subject), subjects)
    compare("personalized", lambda subject: client.recommend(model, **subject, scoring="personalized"), subjects)
    compare("a history of 20", lambda history: client.recommend(model, history=history), histories)
    compare("200 excluded", lambda row: client.recommend(model, **subjects[0], exclude=row), ids)
    compare("200 allowed", lambda row: client.recommend(model, **subjects[0], allow=row), ids)
    compare("fallback", lambda _: client.recommend(model), ids)
    compare("similar_items", lambda row: client.similar_items(model, row[0]), ids)
    batched = 1000 * rate_of(client.batch_recommend, [requests[:1000]], SECONDS)
    case.compare("Python, lists in batches", batched, "NumPy", plain)
    return batched


def client_rates(address: str, requests: list[RecommendRequest]) -> dict[str, float]:
    model, subjects = requests[0].model, subjects_of(requests)

    async def concurrently() -> float:
        async with AsyncClient(address) as client:
            start, rounds = time.perf_counter(), 30
            for at in range(rounds):
                await asyncio.gather(*(client.recommend(model, **one) for one in subjects[at::rounds][:CONCURRENCY]))
            return rounds * CONCURRENCY / (time.perf_counter() - start)

    with Client(address) as client:
        blocking = rate_of(lambda subject: client.recommend(model, **subject), subjects, SECONDS)
    return {"`Client`": blocking, "`AsyncClient`": asyncio.run(concurrently())}


def over_grpc(case: Case, bundle: Bundle, requests: list[RecommendRequest]) -> None:
    bodies, model = [request.SerializeToString() for request in requests], case.model
    where, busy = ("--store", store, "--models", model), Pace(concurrency=CONCURRENCY)
    with empty_server() as address:
        empty, lone = (checked_load(address, RECOMMEND, bodies, SECONDS, **how).rate for how in (busy, Pace()))
        empty_clients = client_rates(address, requests)

    def recommend(name: str, address: str) -> None:
        case.compare(f"{name}, Recommend", load(address, bodies, SECONDS, **busy).rate, "the empty call", empty)
        case.compare(f"{name}, one at a time", load(address, bodies, SECONDS).rate, "the empty call", lone)
        case.compare(f"{name}, lists in batches", batch_rate(address, requests, SECONDS), "the empty call", empty)

    start = time.perf_counter()
    with running("serve", *where, prefix=ONE_CORE) as server, Client(server.address) as client:
        show(f"{model}: serve, ready after, seconds", time.perf_counter() - start, at_most=case.limit(10))
        steady = load(server.address, bodies, 2, rate=200)
        show(f"{model}: serve, p99 at 200 calls a second, ms", 1000 * steady.percentile(0.99), at_most=case.limit(10))
        recommend("serve", server.address)
        for name, rate in client_rates(server.address, requests).items():
            case.compare(f"serve, {name}", rate, "its empty call", empty_clients[name])
        encodes = [EncodeRequest(model=model, subject=one.subject) for one in requests[:1000]]
        calls: dict[str, Sequence[Message]] = {
            f"{ENCODER}/Encode": encodes,
            f"{RANKER}/Rank": [RankRequest(model=model, query=query) for query in client.batch_encode(encodes)],
            f"{RANKER}/SimilarItems": [
                SimilarItemsRequest(model=model, item_id=bundle.catalogue.ids[item])
                for item in np.flatnonzero(bundle.catalogue.live)[:1000]
            ],
        }
        for method, messages in calls.items():
            outcome = checked_load(
                server.address, method, [one.SerializeToString() for one in messages], SECONDS, **busy
            )
            case.compare(f"serve, {method.rpartition('/')[2]}", outcome.rate, "the empty call", empty)
        resident = psutil.Process(server.process.pid).memory_info().rss / 1e9
        show(f"{model}: serve, resident GB", resident, at_most=case.limit(1.5))
    with (
        running("encoder", *where, prefix=ONE_CORE) as encoder,
        running("ranker", *where, "--encoder", encoder.address, prefix=ONE_CORE) as ranker,
    ):
        recommend("split", ranker.address)


def measure(case: Case, folder: Path) -> None:
    bundle = Store(store).load(case.model, to_serve=True)
    results, index = bundle.manifest.measured.results, bundle.manifest.index
    hit_rates = ", ".join(f"{name} {100 * results[name].hit_rate:.1f}" for name in ("x=1", "item-knn", "popularity"))
    metric = "Hit@20" if case.method == "srgnn" else "Events found@20"
    print(f"{case.model}: {bundle.catalogue.live_count:,} items; validation {metric} of {hit_rates}")
    show(f"{case.model}: recall@30 of {index.factory}", index.recall, at_least=case.limit(0.98))
    log = read_dataset(case.file, options=ReadOptions(columns=case.columns))[0].log
    log = log.take(np.arange(len(log))[-LATER_EVENTS:])
    if case.method == "srgnn":
        requests = session_requests(log, case.model)[:SUBJECTS]
    else:
        requests = user_requests(bundle.users.ids, case.model, SUBJECTS)
    with one_core():
        list_rate = in_process(case, bundle, requests)
        over_grpc(case, bundle, requests)
    commands(case, requests, write_log(log, folder / "later.parquet"), list_rate)


def searches(case: Case, folder: Path) -> None:
    """The commands that train many times, beside that many runs of `train`."""
    once = backlist("train", *case.data, "--method", case.method, "--store", folder / "store").seconds
    seconds = backlist("compare", *case.data, "--method", case.method, "--split=k-fold", "--folds=4").seconds
    case.compare_seconds("`compare`, 4 folds", seconds, "4 of `train`", 4 * once)
    seconds = backlist("tune", *case.data, "--method", case.method, "--trials=4", "--output", folder / "tuned").seconds
    case.compare_seconds("`tune`, 4 trials", seconds, "4 of `train`", 4 * once)


arguments = parser(__doc__)
arguments.add_argument("--sizes", nargs="+", choices=[*FILES, "million"], default=[*FILES, "million"])
arguments.add_argument("--methods", nargs="+", choices=all_methods(), default=list(all_methods()))
arguments.add_argument("--trained", action="store_true", help="use the models that the store already has")
options = arguments.parse_args()
store = f"{options.store}-interfaces"
ratios: list[tuple[float, str]] = []
show("`backlist --help`, seconds", min(backlist("--help").seconds for _ in range(3)), at_most=0.3)
with TemporaryDirectory() as name:
    scratch = Path(name)
    if "million" in options.sizes:
        million = write_log(simulated_log(10_000_000, 1_000_000), scratch / "million.parquet")
        FILES["million"] = dict.fromkeys(all_methods(), (million, None))
    for size, method in product(options.sizes, options.methods):
        file, columns = FILES[size][method]
        case = Case(method, size, options.data / file, columns)
        if not options.trained:
            training(case)
            if case.model == "pnw-small":
                searches(case, scratch)
        measure(case, scratch)
print("The worst ratios:")
for ratio, title in sorted(ratios)[:15]:
    show(f"  {title}", ratio)
