"""Quick versions of benchmarks/heavy_callers.py, and the parts that make them hold."""

import asyncio
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import grpc
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backlist import Client, limits, recommend_request
from backlist.errors import DeadlineError, InputError, OverloadError
from backlist.rpc import costs
from backlist.rpc.codec import ProtobufCodec
from backlist.serving.load import sharing
from backlist.serving.load.admission import Admission, Call
from backlist.v1.encoder_pb2 import BatchEncodeRequest, EncodePackedRequest, EncodeRequest
from backlist.v1.ranker_pb2 import BatchRecommendRequest, RankRequest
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


def test_rank_takes_the_longest_query_that_encode_gives_and_refuses_longer_ones(client):
    query = client.encode("pnw", user_id="U1", session=["B0000"] * limits.MAX_SUBJECT_EVENTS)
    assert len(query.seen_item_ids) > limits.MAX_SUBJECT_EVENTS
    assert len(client.rank("pnw", query, exclude_seen="none").items) == 20
    for kind in ("seen", "disliked", "unknown"):
        getattr(query := client.encode("pnw", user_id="U1"), f"{kind}_item_ids").extend(["B0000"] * 20_000)
        with pytest.raises(InputError, match=f"{kind} ids are over the limit"):
            client.rank("pnw", query)


def test_a_packed_batch_that_no_ranker_would_send_is_refused(server, client):
    subjects = [recommend_request("pnw", session=ITEMS).subject] * 600
    request = EncodePackedRequest(model="pnw", version=client.recommend("pnw").model_version, subjects=subjects)
    with grpc.insecure_channel(server.address) as channel:
        [call] = start(channel, "EncoderService/EncodePacked", request.SerializeToString(), 1)
        assert "too many events" in call.details()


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


def test_heavy_calls_leave_room_for_smaller_ones_and_take_none_from_light_ones():
    admission = Admission(max_pending=256)

    def admitted(cost):
        with suppress(OverloadError), ExitStack() as refused:
            call = refused.enter_context(closing(Call(admission, time.monotonic() + 200, 0)))
            call.stays_light(cost)
            refused.pop_all()
            return True
        return False

    assert [admitted(10**9) for _ in range(2)] == [True, False]
    assert 0 < sum(admitted(10**6) for _ in range(300)) < 16
    assert 0 < sum(admitted(costs.LIGHT_COST + 1) for _ in range(300)) < 256
    assert sum(admitted(costs.LIGHT_COST) for _ in range(300)) == 256


def test_cost_is_counted_until_its_work_stops_and_a_late_slice_never_starts():
    async def scenario():
        admission, running_, finish, ran = Admission(max_pending=256), threading.Event(), threading.Event(), []
        first, second, late = (Call(admission, time.monotonic() + seconds, 0) for seconds in (200, 200, -1))
        first.reserve_cost(10**9)
        work = asyncio.create_task(first.compute(lambda: running_.set() or finish.wait(200)))
        await asyncio.to_thread(running_.wait)
        work.cancel()
        first.close()
        with pytest.raises(OverloadError):
            second.reserve_cost(10**9)
        finish.set()
        with pytest.raises(DeadlineError):
            await late.compute(ran.append, "late")
        late.close()
        second.reserve_cost(10**9)
        return ran

    assert asyncio.run(scenario()) == []


def test_a_response_is_given_up_as_soon_as_it_passes_the_limit():
    made = []

    async def parts():
        for _ in range(100):
            made.append(MIB)
            yield bytes(MIB)

    with pytest.raises(OverloadError, match="64 MiB"):
        asyncio.run(Call(Admission(256), time.monotonic() + 200, 0).join(parts()))
    assert sum(made) == limits.MAX_RESPONSE_BYTES + MIB


@pytest.mark.parametrize(
    ("kind", "payload", "message"),
    [
        (BatchEncodeRequest, b"\n\0" * 1_000_001, "1,000,001 events and other messages"),
        (BatchRecommendRequest, batch(recommend_request("m", history=[""] * 1000)), "1,002,000 events"),
        (BatchRecommendRequest, batch(recommend_request("m", exclude=[""] * 2000)), "2,001,000 ids"),
        (RankRequest, b"\x12\xff\x7f" + bytes(5000), "no valid RankRequest"),
    ],
    ids=["requests", "events", "ids", "cut short"],
)
def test_too_many_values_are_refused_before_parsing(kind, payload, message):
    with pytest.raises(InputError, match=message):
        ProtobufCodec(kind.DESCRIPTOR).footprint(payload)


@given(st.binary(max_size=40), st.integers(0, 200))
def test_the_scan_accepts_whatever_protobuf_does_and_survives_the_rest(noise, position):
    parser = ProtobufCodec(BatchRecommendRequest.DESCRIPTOR)
    request = recommend_request(
        "m", history=[{"item_id": "a", "rating": 1, "time": 2}], attributes={"a": "b"}, count=-1
    )
    valid = batch(request, 200)
    assert parser.footprint(valid) > len(valid)
    damaged = valid[: len(valid) - position] + noise
    try:
        parser.footprint(damaged)
    except InputError:
        with pytest.raises(InputError):
            parser.parse(damaged)


def test_the_thread_for_heavy_calls_pauses_only_while_light_ones_are_in_progress(monkeypatch):
    clock, pauses, light_calls = [0.0], [], [1]

    def sleep(seconds):
        pauses.append(seconds)
        clock[0] += seconds

    def work():
        clock[0] += 1

    monkeypatch.setattr(sharing, "time", SimpleNamespace(monotonic=lambda: clock[0], sleep=sleep))
    core = sharing.CoreSharing(lambda: (0, light_calls[0]))
    core.run(work)
    core.run(work)
    light_calls[0] = 0
    core.run(work)
    assert sum(pauses) == pytest.approx(1, abs=0.01)
