import asyncio
import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import grpc
import pytest

from backlist import AsyncClient, Client, recommend_request
from backlist.client.credentials import Credentials
from backlist.errors import BacklistError, DeadlineError, UnavailableError
from backlist.serving.load.admission import Admission, Call
from backlist.serving.model_watcher import ModelWatcher
from backlist.v1.encoder_pb2_grpc import (
    EncoderServiceServicer,
    EncoderServiceStub,
    add_EncoderServiceServicer_to_server,
)
from backlist.v1.types_pb2 import Source, Subject
from backlist_cli.processes import running
from backlist_ranker.api import remote_encoder
from backlist_ranker.api.remote_encoder import EncoderConnection, RemoteEncoder
from backlist_ranker.api.service import RankerService
from backlist_ranker.api.version import LoadedVersion
from backlist_ranker.pipeline import Ranker
from support import eventually, free_ports, ids, metric, steady_load


def test_both_encoders_get_calls_and_the_ranker_outlives_them(store, local):
    where = ("--store", store.location, "--models=pnw", "--metrics-port=0")
    with ExitStack() as stack:
        encoders = [stack.enter_context(running("encoder", *where)) for _ in range(2)]
        ranker = stack.enter_context(running("ranker", *where, "--encoder", ",".join(one.address for one in encoders)))
        client = stack.enter_context(Client(ranker.address))
        with steady_load(lambda: client.recommend("pnw", user_id="U1")) as outcomes:
            eventually(lambda: all(metric(one, "backlist_requests_total", status="OK") > 20 for one in encoders))
            encoders[0].process.kill()
            calls = len(outcomes)
            eventually(lambda: len(outcomes) > calls + 200)
        assert {getattr(outcome, "source", outcome) for outcome in outcomes} == {Source.MODEL}

        def fallback():
            response = client.recommend("pnw", user_id="U1", count=1000)
            assert (response.source, response.encoder_unavailable, len(response.items)) == (Source.FALLBACK, True, 1000)
            assert set(training_items(local)).isdisjoint(ids(response))

        # The other one hangs, comes back, and dies.
        encoders[1].process.send_signal(signal.SIGSTOP)
        try:
            fallback()
        finally:
            encoders[1].process.send_signal(signal.SIGCONT)
        eventually(lambda: client.recommend("pnw", user_id="U1").source == Source.MODEL)
        encoders[1].process.kill()
        fallback()
        assert metric(ranker, "backlist_encoder_failures_total", model="pnw") >= 2


@contextmanager
def slow_encoder(address):
    """Passes calls on to a real encoder while its gate is open. Yields its address, its gate and what it was sent."""
    gate, requests = threading.Event(), []
    gate.set()
    with grpc.insecure_channel(address) as channel:

        def relay(request, context):
            requests.append(request)
            if request.subjects:  # It stays quick with probes, so that the circuit breaker stays closed.
                gate.wait(60)
            return EncoderServiceStub(channel).EncodePacked(request, timeout=60)

        servicer, server = EncoderServiceServicer(), grpc.server(ThreadPoolExecutor(16))
        servicer.EncodePacked = relay
        add_EncoderServiceServicer_to_server(servicer, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}", gate, requests
        finally:
            gate.set()
            server.stop(0).wait()


def test_joined_calls_keep_their_own_deadlines(store, server, tmp_path, monkeypatch):
    # The calls below end by events and not by the clock, however slow the machine is.
    monkeypatch.setattr(remote_encoder, "LONGEST_WAIT_SECONDS", 60)
    monkeypatch.setattr(remote_encoder, "_PROBE_SECONDS", 60)
    with (
        slow_encoder(server.address) as (address, gate, requests),
        closing(EncoderConnection(address, Credentials())) as connection,
    ):
        models = ModelWatcher(
            store, lambda bundle: LoadedVersion(Ranker(bundle), RemoteEncoder(connection, bundle)), ("pnw",)
        )
        models.refresh()
        service = RankerService(models, tmp_path / "log", remote_encoder=True)

        async def ask():
            admission, request = Admission(256), recommend_request("pnw", user_id="U1")
            short, long = (
                asyncio.create_task(
                    service.handlers()["Recommend"](request, Call(admission, time.monotonic() + own, 0))
                )
                for own in (1, 200)
            )
            await short
            gate.set()
            return await short, await long

        gate.clear()
        short, long = asyncio.run(ask())
    assert [len(request.subjects) for request in requests if request.subjects] == [2]
    assert (short.source, short.encoder_unavailable, long.source) == (Source.FALLBACK, True, Source.MODEL)
    logged = [json.loads(line)["request_id"] for line in (tmp_path / "log").read_text().splitlines()]
    assert logged == [short.request_id, long.request_id]


def test_a_heavy_batch_waits_only_once_for_a_hung_encoder(store, server):
    with (
        slow_encoder(server.address) as (address, gate, requests),
        running("ranker", "--store", store.location, "--models=pnw", "--encoder", address) as ranker,
        Client(ranker.address, timeout=120) as client,
    ):
        gate.clear()
        responses = client.batch_recommend([recommend_request("pnw", user_id="U1")] * 1000)
    assert {(response.encoder_unavailable, len(response.items)) for response in responses} == {(True, 20)}
    assert len([request for request in requests if request.subjects]) == 1


def failure(connection, bundle, seconds):
    try:
        connection.encode(bundle, [Subject()], time.monotonic() + seconds)
    except BacklistError as error:
        return error
    return None


def test_short_deadlines_open_the_breaker_for_a_hung_encoder_and_it_closes_again(store):
    bundle = store.load("pnw")
    with (
        running("encoder", "--store", store.location, "--models=pnw") as encoder,
        closing(EncoderConnection(encoder.address, Credentials())) as connection,
    ):
        eventually(lambda: failure(connection, bundle, 60) is None)
        encoder.process.send_signal(signal.SIGSTOP)
        try:
            assert isinstance(eventually(lambda: failure(connection, bundle, 0.05)), DeadlineError)
            eventually(lambda: "hangs" in str(failure(connection, bundle, 0.05)))
            assert connection.problem() is None
        finally:
            encoder.process.send_signal(signal.SIGCONT)
        eventually(lambda: failure(connection, bundle, 60) is None)


def test_deadlines_that_no_encoder_could_meet_leave_the_breaker_closed(store, server, monkeypatch):
    monkeypatch.setattr(remote_encoder, "_PROBE_SECONDS", 60)
    bundle = store.load("pnw")
    with (
        slow_encoder(server.address) as (address, gate, requests),
        closing(EncoderConnection(address, Credentials())) as connection,
    ):
        gate.clear()
        assert {type(failure(connection, bundle, 0.01)) for _ in range(10)} == {DeadlineError}
        eventually(lambda: len([request for request in requests if not request.subjects]) == 2)
        gate.set()
        assert failure(connection, bundle, 60) is None


def test_callers_that_start_before_their_server_have_no_failure_once_it_is_up(store):
    [port], bundle = free_ports(1), store.load("pnw")
    address = f"127.0.0.1:{port}"

    async def scenario():
        with Client(address) as client, closing(EncoderConnection(address, Credentials())) as connection:
            async with AsyncClient(address) as async_client:
                # Enough to use up the channels' retries, and to lengthen their backoff.
                for _ in range(60):
                    with pytest.raises(UnavailableError):
                        client.list_models()
                    with pytest.raises(UnavailableError):
                        await async_client.list_models()
                    assert isinstance(failure(connection, bundle, 60), UnavailableError)
                with running("serve", "--store", store.location, "--models=pnw", f"--port={port}"):
                    for _ in range(20):
                        assert len(client.list_models()) == len(await async_client.list_models()) == 1
                        assert failure(connection, bundle, 60) is None

    asyncio.run(scenario())


def training_items(local):
    bundle = local.models.resolve("pnw")[0].ranker.bundle
    return [bundle.catalogue.ids[item] for item in bundle.users.seen[bundle.users.rows["U1"]]]
