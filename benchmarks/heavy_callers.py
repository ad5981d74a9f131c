"""A light caller beside each kind of heavy one, on a made-up model of 20,000 items: errors, memory and SIGTERM.

It runs `serve`, and then the split services. It counts and weighs, and times nothing.
"""

import argparse
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import pandas as pd

from backlist import Client, limits, recommend_request, train
from backlist.errors import BacklistError
from backlist.v1.encoder_pb2 import BatchEncodeRequest, EncodeRequest
from backlist.v1.ranker_pb2 import BatchRecommendRequest, BatchRecommendResponse, RankRequest, RecommendRequest
from backlist.v1.types_pb2 import Query
from backlist_cli.processes import RunningService, running
from common import show
from simulated import simulated_log

ITEMS, MODEL, MIB = 20_000, "shop", 2**20
BATCH, RECOMMEND = "RankerService/BatchRecommend", "RankerService/Recommend"
CONNECTIONS, LIGHT_THREADS, LIGHT_SECONDS, AFTERWARDS_SECONDS = 16, 4, 2, 2


@dataclass(frozen=True)
class HeavyCaller:
    title: str
    method: str
    payload: bytes
    calls: int  # All at once.
    timeout: float = 120


def train_model(store: str) -> None:
    log = simulated_log(400_000, ITEMS)
    events = pd.DataFrame({"user_id": log.users, "item_id": log.items, "time": log.times})
    events["user_id"], events["item_id"] = events.user_id.map("u{}".format), events.item_id.map("i{}".format)
    train(events, method="pnw", store=store, model=MODEL, settings={"epochs": 1, "catch_up": False})


def batch(request: RecommendRequest, size: int = limits.MAX_BATCH) -> bytes:
    return BatchRecommendRequest(requests=[request]).SerializeToString() * size


def deep_request() -> RecommendRequest:
    return recommend_request(MODEL, user_id="u1", x=0.5, pool=limits.MAX_POOL)


def heavy_callers(query: Query) -> Iterator[HeavyCaller]:
    ids = [f"i{item % ITEMS}" for item in range(limits.MAX_FILTER_IDS)]
    unknown = [f"{item:01500}" for item in range(10)]
    yield HeavyCaller("8 batches at pool 5,000, abandoned after 2 s", BATCH, batch(deep_request()), 8, timeout=2)
    yield HeavyCaller("3 batches of 60 MiB", BATCH, batch(recommend_request(MODEL, session=ids[:8_900])), 3)
    for size in (38, 15):
        yield HeavyCaller(f"3 batches of {size} MiB of empty requests", BATCH, b"\n\0" * (size * MIB // 2), 3)
    yield HeavyCaller("40 batches of 999,000 empty requests", BATCH, b"\n\0" * 999_000, 40)
    seen = Query(seen_item_ids=ids * 17)
    seen.MergeFrom(query)
    ranking = RankRequest(model=MODEL, query=seen).SerializeToString()
    yield HeavyCaller("8 Rank calls with 1.7 million seen ids", "RankerService/Rank", ranking, 8)
    yield HeavyCaller("8 batches of 100-event histories", BATCH, batch(recommend_request(MODEL, history=ids[:100])), 8)
    longest = recommend_request(MODEL, history=ids[:990])
    yield HeavyCaller("16 batches of 990,000 events", BATCH, batch(longest), 16)
    echoed = batch(recommend_request(MODEL, session=unknown))
    yield HeavyCaller("100 batches of 15 MB of unknown ids", BATCH, echoed, 100)
    filtered = recommend_request(MODEL, user_id="u1", allow=ids).SerializeToString()
    yield HeavyCaller("300 calls with 100,000 filter ids", RECOMMEND, filtered, 300)
    yield HeavyCaller("600 calls at pool 5,000", RECOMMEND, deep_request().SerializeToString(), 600)
    encoding = BatchEncodeRequest(requests=[EncodeRequest(model=MODEL, subject=longest.subject)] * limits.MAX_BATCH)
    yield HeavyCaller(
        "16 BatchEncode calls of 990,000 events", "EncoderService/BatchEncode", encoding.SerializeToString(), 16
    )


def send(address: str, caller: HeavyCaller, meanwhile: Callable[[], object] = lambda: None) -> Counter[str]:
    """The statuses of its calls, which are never retried."""
    options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
    channels = [grpc.insecure_channel(address, options) for _ in range(CONNECTIONS)]
    methods: list[grpc.UnaryUnaryMultiCallable[bytes, bytes]] = [
        channel.unary_unary(f"/backlist.v1.{caller.method}") for channel in channels
    ]
    for channel in channels:
        grpc.channel_ready_future(channel).result(60)
    calls = [methods[at % CONNECTIONS].future(caller.payload, caller.timeout) for at in range(caller.calls)]
    meanwhile()
    statuses = Counter(status_of(call, caller) for call in calls)
    for channel in channels:
        channel.close()
    return statuses


def status_of(call: grpc.Future[bytes], caller: HeavyCaller) -> str:
    if isinstance(error := call.exception(), grpc.RpcError):
        return str(error.code().name)
    lists = BatchRecommendResponse.FromString(call.result()).responses if caller.method == BATCH else []
    return "FALLBACK" if any(one.encoder_unavailable for one in lists) else "OK"


@contextmanager
def light_caller(address: str) -> Iterator[list[str]]:
    """Calls until a little after the block ends. A fallback for want of the encoder counts as an error."""
    outcomes: list[str] = []
    stop = threading.Event()

    def call() -> None:
        with Client(address, timeout=LIGHT_SECONDS) as client:
            while not stop.wait(0.01):
                try:
                    outcomes.append("FALLBACK" if client.recommend(MODEL, user_id="u2").encoder_unavailable else "OK")
                except BacklistError as error:
                    outcomes.append(error.status)

    threads = [threading.Thread(target=call) for _ in range(LIGHT_THREADS)]
    for thread in threads:
        thread.start()
    try:
        yield outcomes
        stop.wait(AFTERWARDS_SECONDS)
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def peak_megabytes(services: Sequence[RunningService]) -> float:
    """The largest resident size that any of them has had."""
    statuses = [Path(f"/proc/{service.process.pid}/status").read_text() for service in services]
    return max(int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) for status in statuses) * 1024 / 1e6


def measure(title: str, ranker: RunningService, encoder: RunningService) -> None:
    with Client(encoder.address) as client:
        query = client.encode(MODEL, user_id="u1")
    show(f"{title}: MB at rest", peak_megabytes([ranker, encoder]))
    for caller in heavy_callers(query):
        with light_caller(ranker.address) as light:
            statuses = send(encoder.address if "Encode" in caller.method else ranker.address, caller)
        print(f"{title}, {caller.title}: {dict(statuses)}; the light caller: {dict(Counter(light))}")
        show("  the light caller's errors", len(light) - light.count("OK"), at_most=0)
        show("  peak MB so far", peak_megabytes([ranker, encoder]), at_most=1000)

    waiting = HeavyCaller("SIGTERM", BATCH, batch(deep_request(), 10), 91)
    statuses = send(ranker.address, waiting, partial(stop_once_received, ranker))
    print(f"{title}, SIGTERM: {dict(statuses)}")
    show(f"{title}: calls lost to SIGTERM, of {waiting.calls}", waiting.calls - statuses["OK"], at_most=0)


def stop_once_received(service: RunningService) -> None:
    threading.Event().wait(0.05)  # gRPC sends the calls from a thread of its own.
    service.process.terminate()


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--store", type=Path, help="keep the model here, and use it again")
    with TemporaryDirectory() as folder:
        store = arguments.parse_args().store or Path(folder)
        if not (store / MODEL).exists():
            train_model(str(store))
        where = ("--store", str(store), "--models", MODEL)
        with running("serve", *where) as server:
            measure("serve", server, server)
        with running("encoder", *where) as encoder, running("ranker", *where, "--encoder", encoder.address) as ranker:
            measure("split", ranker, encoder)


if __name__ == "__main__":
    main()
