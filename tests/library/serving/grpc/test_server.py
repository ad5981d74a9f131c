import asyncio
import threading
from pathlib import Path

import grpc
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from backlist import AsyncClient, Client, recommend_request
from backlist.errors import (
    OverloadError,
)
from backlist_cli.processes import running
from support import (
    NOT_SERVING,
    SERVING,
    SESSION,
    command,
    eventually,
    probe,
)


def test_a_server_listens_only_on_loopback_and_calls_nobody(server):
    connections = psutil.Process(server.process.pid).net_connections()
    assert {
        address.ip.removeprefix("::ffff:") for one in connections for address in (one.laddr, one.raddr) if address
    } == {"127.0.0.1"}
    with grpc.insecure_channel(server.address) as channel:
        for service in ("", "backlist.v1.RankerService", "backlist.v1.EncoderService"):
            status = (
                health_pb2_grpc.HealthStub(channel)
                .Check(health_pb2.HealthCheckRequest(service=service), timeout=10)
                .status
            )
            assert status == health_pb2.HealthCheckResponse.SERVING


def test_a_taken_port_and_an_empty_store_are_explained(server, store, tmp_path):
    port = server.address.rpartition(":")[2]
    for workers in (1, 2):
        arguments = ("--workers", workers, "--models", "pnw")
        assert (
            "is the port taken"
            in command("encoder", "--store", store.location, "--port", port, *arguments, status=1).stderr
        )
        assert "holds no model" in command("encoder", "--store", tmp_path, "--port", 0, *arguments, status=1).stderr


def test_a_server_is_not_ready_until_every_model_has_loaded(own_store):
    manifest = Path(own_store.location, "pnw/versions", own_store.resolve("pnw"), "manifest.json")
    hidden = manifest.rename(manifest.with_suffix(".away"))
    with running("serve", "--store", own_store.location, "--health-port=0", "--poll-seconds=0.05") as server:
        assert probe(server) == probe(server.address) == NOT_SERVING
        assert "has not loaded" in "".join(server.log)
        hidden.rename(manifest)
        eventually(lambda: probe(server) == probe(server.address) == SERVING)


def test_overload_fails_fast_with_bounded_threads_while_probes_answer(store):
    with running("serve", "--store", store.location, "--models=srgnn", "--max-pending=32", "--health-port=0") as server:
        process = psutil.Process(server.process.pid)
        before = process.num_threads()

        async def flood():
            async with AsyncClient(server.address, timeout=60) as client:
                slow = [recommend_request("srgnn", session=SESSION, x=0.5, pool=1000)] * 100
                calls = [client.batch_recommend(slow) for _ in range(12)] + [
                    client.recommend("srgnn", session=SESSION, x=0.5, pool=1500) for _ in range(300)
                ]
                outcomes = asyncio.gather(*calls, return_exceptions=True)
                alive = await asyncio.to_thread(probe, server, "liveness")
                return await outcomes, alive, await client.recommend("srgnn", session=SESSION)

        outcomes, alive, afterwards = asyncio.run(flood())
        assert {type(outcome) for outcome in outcomes if isinstance(outcome, Exception)} == {OverloadError}
        assert all("too many calls waiting" in str(outcome) for outcome in outcomes if isinstance(outcome, Exception))
        assert (alive, len(afterwards.items)) == (SERVING, 20)
        assert process.num_threads() < before + 16


def test_sigterm_turns_health_off_finishes_calls_and_exits_cleanly(store):
    arguments = ("--store", store.location, "--models=srgnn", "--health-port=0", "--shutdown-delay=0.5")
    with running("serve", *arguments) as server, Client(server.address, timeout=120) as client:
        answers = []
        slow = threading.Thread(
            target=lambda: answers.extend(
                client.batch_recommend([recommend_request("srgnn", session=SESSION, x=0.5, pool=5000)] * 1000)
            )
        )
        process = psutil.Process(server.process.pid)
        busy = process.cpu_times().user + 0.05
        slow.start()
        eventually(lambda: process.cpu_times().user > busy)
        server.process.terminate()
        eventually(lambda: probe(server) == NOT_SERVING)
        slow.join()
        assert (len(answers), server.process.wait(60)) == (1000, 0)
