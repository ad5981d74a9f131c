"""Calls a second and latency on Diginetica, with varied sessions. The servers get one core, the load another.

Needs the model that sessions.py trains. Backlist has no response cache. The `in_process` part races RecBole with no
server on either side, and the `grpc` part stands beside the empty call.
"""

import os
import time
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from backlist import export
from backlist.client.requests import SubjectFields
from backlist.store import Store
from backlist_cli.processes import running
from backlist_trainer.readers.dataset import read_dataset
from calls import (
    CONCURRENCY,
    CORES,
    ONE_CORE,
    RECOMMEND,
    SECONDS,
    batch_rate,
    checked_load,
    empty_server,
    load,
    port_of,
    session_requests,
)
from common import afresh, one_core, parser, show
from datasets import session_examples
from load import run_load
from local_rates import local_rates
from recbole_race import recbole_rates

BATCH_SIZES, SESSIONS = (1, 32, 1000), 8000


def overload(title: str, address: str, process: psutil.Process, requests: list[bytes], capacity: float) -> None:
    sizes = []
    for _ in range(2):
        flood = run_load(port_of(address), RECOMMEND, requests, SECONDS, rate=3 * capacity, deadline_ms=1000)
        sizes.append(process.memory_info().rss)
    show(f"{title}: goodput over capacity", flood.rate / capacity, at_least=0.8)
    show(f"{title}: slowest answer, ms", 1000 * flood.percentile(1), at_most=1000)
    show(f"{title}: memory, second flood over first", sizes[1] / sizes[0], at_most=1.05)
    print(f"{title}: statuses {dict(flood.statuses)}")


def in_process(options: Namespace) -> None:
    """Both sides get the same sessions, catalogue, batch sizes and core."""
    log, bundle = read_dataset(options.data / "diginetica/test.tsv.gz")[0].log, Store(options.store).load(options.model)
    sessions = [[log.item_ids[item] for item in example] for example in session_examples(log, SESSIONS)]
    subjects: list[SubjectFields] = [{"session": session[:-1]} for session in sessions]
    ours = afresh(local_rates, options.store, options.model, subjects, BATCH_SIZES, SECONDS)
    theirs = recbole_rates(
        [bundle.catalogue.rows_of(session).tolist() for session in sessions],
        len(bundle.catalogue),
        *("--threads", 1, "--seconds", SECONDS, "--lists", *BATCH_SIZES),
    )
    for size, rate in ours.items():
        title = f"In process, {size:,} at a time"
        show(f"{title}: Backlist, lists a second", rate)
        show(f"{title}: RecBole, lists a second", theirs[str(size)])
        show(f"{title}: ratio", rate / theirs[str(size)], at_least=5)


def grpc(options: Namespace) -> None:
    requests = session_requests(read_dataset(options.data / "diginetica/test.tsv.gz")[0].log, options.model)
    bodies = [request.SerializeToString() for request in requests]
    where = ("--store", options.store, "--models", options.model)

    with empty_server() as address:
        empty = {calls: checked_load(address, RECOMMEND, bodies, concurrency=calls).rate for calls in (1, CONCURRENCY)}
    rates = {}
    with running("serve", *where, prefix=ONE_CORE) as server:
        for calls, ceiling in empty.items():
            rates[calls] = load(server.address, bodies, concurrency=calls).rate
            show(f"{calls} at a time: empty calls a second", ceiling)
            show(f"{calls} at a time: Recommend calls a second", rates[calls], at_least=1500)
            show(
                f"{calls} at a time: share of the empty call's rate",
                rates[calls] / ceiling,
                at_least=0.5 if calls > 1 else None,
            )
        steady = load(server.address, bodies, rate=1000)
        show("1,000 calls a second, open loop: p50, ms", 1000 * steady.percentile(0.5))
        show("1,000 calls a second, open loop: p99, ms", 1000 * steady.percentile(0.99), at_most=5)
        show("BatchRecommend: lists a second", batch_rate(server.address, requests), at_least=8000)
        capacity, process = rates[CONCURRENCY], psutil.Process(server.process.pid)
        show("Resident MB", process.memory_info().rss / 1e6)
        overload("Three times capacity, one core", server.address, process, bodies, capacity)
    with running("serve", *where) as server:
        # gRPC's own threads, which refuse the excess, may now use the load's core too.
        process = psutil.Process(server.process.pid)
        for thread in process.threads():
            os.sched_setaffinity(thread.id, CORES)
        overload("Three times capacity, two cores shared with the load", server.address, process, bodies, capacity)
    start = time.perf_counter()
    with TemporaryDirectory() as folder:
        lists = export(
            Path(folder, "lists.parquet"),
            store=options.store,
            model=options.model,
            sessions=options.data / "diginetica/train.tsv.gz",
        )
    show(
        "Export on one core, reading and loading included: lists a second",
        lists / (time.perf_counter() - start),
        at_least=8000,
    )
    with (
        running("encoder", *where, prefix=ONE_CORE) as encoder,
        running("ranker", *where, "--encoder", encoder.address, prefix=ONE_CORE) as ranker,
    ):
        split = load(ranker.address, bodies, concurrency=CONCURRENCY).rate
        show("Split services on the same one core: share of `serve`", split / capacity, at_least=0.6)


def main() -> None:
    parts = {part.__name__: part for part in (in_process, grpc)}
    arguments = parser(__doc__)
    arguments.add_argument("--model", default="diginetica-0")
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = arguments.parse_args()
    with one_core():
        for part in options.parts:
            parts[part](options)


if __name__ == "__main__":
    main()
