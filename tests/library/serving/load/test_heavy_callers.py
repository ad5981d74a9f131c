"""Quick versions of benchmarks/heavy_callers.py."""

import signal
import threading
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import grpc
import psutil
import pytest

from backlist import Client, recommend_request
from backlist.v1.encoder_pb2 import EncodeRequest
from backlist.v1.ranker_pb2 import BatchRecommendRequest
from backlist.v1.types_pb2 import Source
from backlist_cli.processes import running
from support import SESSION, eventually, ids, metric, steady_load

BATCH, RECOMMEND, MIB = "RankerService/BatchRecommend", "RankerService/Recommend", 2**20
DEEP = recommend_request("pnw", user_id="U1", x=0.5, pool=5000)
ITEMS = [f"B{item:04}" for item in range(1000)]


def batch(request, size=1000):
    return BatchRecommendRequest(requests=[request]).SerializeToString() * size


@pytest.fixture(scope="module", params=["serve", "split"])
def services(request, store):
    """A ranker and its encoder, which may be one server."""
    where = ("--store", store.location, "--models=pnw", "--metrics-port=0")
    with ExitStack() as stack:
        encoder = stack.enter_context(running("serve" if request.param == "serve" else "encoder", *where))
        hop = ("ranker", *where, "--encoder", encoder.address)
        yield encoder if request.param == "serve" else stack.enter_context(running(*hop)), encoder


def start(channel, method, payload, count):
    """Without `Client`, whose retries would hide a lost call."""
    return [channel.unary_unary(f"/backlist.v1.{method}").future(payload, timeout=200) for _ in range(count)]


def statuses(calls):
    return Counter(call.code().name for call in calls)


def peak_bytes(service):
    return 1024 * int(Path(f"/proc/{service.process.pid}/status").read_text().split("VmHWM:")[1].split()[0])


def beside_a_light_caller(ranker, heavy):
    with (
        Client(ranker.address, timeout=60) as client,
        steady_load(lambda: client.recommend("pnw", user_id="U2"), threads=1) as outcomes,
    ):
        result = heavy()
        calls = len(outcomes)
        eventually(lambda: len(outcomes) > calls)
    assert {getattr(outcome, "source", outcome) for outcome in outcomes} == {Source.MODEL}
    return result


@pytest.mark.parametrize(
    ("method", "payload", "count", "expected"),
    [
        (BATCH, lambda: batch(recommend_request("pnw", session=["x" * 62_000])), 3, {"RESOURCE_EXHAUSTED"}),
        (BATCH, lambda: b"\n\0" * (19 * MIB), 1, {"RESOURCE_EXHAUSTED"}),
        (BATCH, lambda: b"\n\0" * (7 * MIB), 3, {"INVALID_ARGUMENT"}),
        (BATCH, lambda: b"\n\0" * 999_000, 12, {"INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"}),
        (BATCH, lambda: batch(recommend_request("pnw", session=["x" * 15_000])), 50, {"OK", "RESOURCE_EXHAUSTED"}),
        (RECOMMEND, DEEP.SerializeToString, 400, {"OK", "RESOURCE_EXHAUSTED"}),
    ],
    ids=["60 MiB", "38 MiB empty", "14 MiB empty", "empty within the limits", "many large", "many deep"],
)
def test_beside_a_heavy_caller_a_light_one_has_no_error_and_memory_holds(services, method, payload, count, expected):
    with grpc.insecure_channel(services[0].address, [("grpc.max_receive_message_length", -1)]) as channel:
        seen = beside_a_light_caller(services[0], lambda: statuses(start(channel, method, payload(), count)))
    assert seen.keys() <= expected
    assert ("OK" in seen) == ("OK" in expected)
    assert max(map(peak_bytes, services)) < 1e9


def test_abandoned_batches_are_dropped_and_give_their_room_back(services):
    ranker = services[0]

    def batches(status):
        return metric(ranker, "backlist_requests_total", method="BatchRecommend", status=status)

    def abandon():
        # Nothing else here has unknown items, so their metric counts the lists that are made for these batches.
        deep = recommend_request("pnw", session=[*SESSION, "?"], x=0.5, pool=5000, count=100)
        with grpc.insecure_channel(ranker.address) as channel:
            calls = start(channel, BATCH, batch(deep), 8)
            eventually(lambda: sum(call.done() for call in calls) >= 6)
        assert statuses(calls) == {"RESOURCE_EXHAUSTED": 6, "CANCELLED": 2}
        eventually(lambda: batches("CANCELLED") >= cancelled + 2)

    cancelled, unknown = batches("CANCELLED"), metric(ranker, "backlist_unknown_items_total")
    beside_a_light_caller(ranker, abandon)
    with Client(ranker.address, timeout=200) as client:
        # It needs their room. It also takes turns with any abandoned work, which would end before it does.
        assert len(client.batch_recommend([DEEP] * 1000)) == 1000
    assert metric(ranker, "backlist_unknown_items_total") - unknown < 2000


def test_what_real_callers_send_gets_real_lists(services, local):
    requests = [recommend_request("pnw", history=ITEMS[at % 900 :][:100]) for at in range(1000)]
    excluded = [*ITEMS, *(f"{number:036}" for number in range(99_000))]
    with Client(services[0].address, timeout=200) as ranker, Client(services[1].address, timeout=200) as encoder:
        responses = ranker.batch_recommend(requests)
        assert {response.source for response in responses} == {Source.FOLD_IN}
        assert ids(responses[-1]) == ids(local.batch_recommend(requests[-1:])[0])
        longest = [recommend_request("pnw", session=ITEMS * 10)] * 60
        assert {response.source for response in ranker.batch_recommend(longest)} == {Source.FOLD_IN}
        queries = encoder.batch_encode(EncodeRequest(model="pnw", subject=one.subject) for one in requests)
        assert [{*query.seen_item_ids, *query.unknown_item_ids} for query in queries] == [
            {event.item_id for event in request.subject.history} for request in requests
        ]
        expected = ids(local.recommend("pnw", user_id="U1", exclude=excluded))
        assert ids(ranker.recommend("pnw", user_id="U1", exclude=excluded)) == expected
        assert ids(ranker.rank("pnw", encoder.encode("pnw", user_id="U1"), exclude=excluded)) == expected
        assert ids(ranker.similar_items("pnw", "B0000", x=0, pool=5000)) == ids(
            local.similar_items("pnw", "B0000", x=0, pool=5000)
        )


def test_uploads_that_stall_neither_shut_out_a_light_caller_nor_keep_the_server_from_stopping(store):
    release = threading.Event()

    def nothing_yet():
        release.wait(200)
        yield from ()

    with ExitStack() as stack:
        server = stack.enter_context(running("serve", "--store", store.location, "--models=pnw"))
        client = stack.enter_context(Client(server.address, timeout=60))
        own = [("grpc.use_local_subchannel_pool", 1)]
        channels = [stack.enter_context(grpc.insecure_channel(server.address, own)) for _ in range(16)]
        stack.callback(release.set)
        calls = [channel.stream_unary(f"/backlist.v1.{BATCH}").future(nothing_yet()) for channel in channels]
        assert len(client.recommend("pnw", user_id="U1").items) == 20
        assert "too slowly" in eventually(lambda: [call for call in calls if call.done()])[0].details()
        assert len(client.recommend("pnw", user_id="U1").items) == 20
        server.process.terminate()
        assert server.process.wait(120) == 0
    assert "Traceback" not in "".join(server.log)


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_loses_no_call_that_waits_in_grpcs_own_queue(store, workers):
    with (
        running("serve", "--store", store.location, "--models=pnw", f"--workers={workers}") as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        light = recommend_request("pnw", session=SESSION).SerializeToString()
        assert statuses(start(channel, RECOMMEND, light, 1)) == {"OK": 1}
        processes = [supervisor := psutil.Process(server.process.pid), *supervisor.children()]
        # The calls and the signal all wait for a frozen server, so none of the calls has begun when it gets the signal.
        for process in processes:
            process.suspend()
        try:
            calls = start(channel, RECOMMEND, light, 200) + start(channel, BATCH, batch(DEEP, 3), 40)
            server.process.send_signal(signal.SIGTERM)
        finally:
            for process in processes:
                process.resume()
        assert statuses(calls) == {"OK": 240}
        assert server.process.wait(60) == 0
