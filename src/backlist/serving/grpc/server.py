"""Runs one server process: its port, health checks, reflection, a watch on the store and a graceful stop."""

import asyncio
import gc
import logging
import multiprocessing
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import grpc
import uvloop
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from backlist.errors import NotFoundError
from backlist.host.system import stop_other_threads_preempting
from backlist.limits import MAX_REQUEST_BYTES, MAX_RESPONSE_BYTES
from backlist.security import read_pem
from backlist.serving.auth import ServerCredentials
from backlist.serving.grpc.health import health_status
from backlist.serving.grpc.interceptor import add_service
from backlist.serving.invoke import Invoker, Service
from backlist.serving.load.admission import Admission
from backlist.serving.model_watcher import ModelWatcher
from backlist.serving.settings import ServerSettings, address, bind

logger = logging.getLogger(__name__)

# A stopping server cancels what is left once it has had no work for this long: only stalled callers remain.
DRAIN_SECONDS = 10
_LONGEST_DRAIN_SECONDS = 3600
_FLOOD_CALLS = 1024
# Callers look a name up again when a connection ends, and only then find new replicas.
CONNECTION_SECONDS = 120
_READINESS_SECONDS = 0.2
# gRPC's queue counts as empty after this many ticks in a row without an arrival.
_TICK_SECONDS, _QUIET_TICKS, _MOST_TICKS, _HOLD_SECONDS = 0.01, 20, 200, 0.05

# Takes the port whenever the server becomes ready, and None whenever it stops being so.
Announce = Callable[[int | None], None]
# Returns why the server is not ready, or None.
Problem = Callable[[], str | None]


def serve(
    services: Sequence[Service],
    models: ModelWatcher[Any],
    settings: ServerSettings,
    announce: Announce,
    problem: Problem = lambda: None,
) -> None:
    """Serves until SIGTERM or SIGINT, then finishes the calls in progress."""

    def any_problem() -> str | None:
        return problem() if models.complete() else "a model that it should serve has not loaded"

    models.refresh(with_previous=False)
    if not models.loaded():
        raise NotFoundError(f"{settings.store} holds no model that loads: `backlist train` publishes one")
    gc.freeze()  # The id maps are large and lasting: a collection that walked them would stall a call.
    stopped = threading.Event()
    threading.Thread(target=models.watch, args=(settings.poll_seconds, stopped), daemon=True).start()
    try:
        uvloop.run(_serve(services, settings, announce, any_problem))
    finally:
        stopped.set()


def server_options(settings: ServerSettings) -> list[tuple[str, int]]:
    """Returns gRPC's channel arguments for a server."""
    return [
        ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
        ("grpc.max_send_message_length", MAX_RESPONSE_BYTES),
        # Or gRPC would widen its flow-control window, and buffer megabytes of each call that we have not yet read.
        ("grpc.http2.bdp_probe", 0),
        # Only workers share a port. A second server on a taken one must fail, not quietly get half of its calls.
        ("grpc.so_reuseport", int(settings.workers > 1)),
        ("grpc.max_connection_age_ms", 1000 * CONNECTION_SECONDS),
        ("grpc.enable_channelz", 0),  # Counts every call, for a service that is not offered.
        ("grpc.http2.min_ping_interval_without_data_ms", 5000),
        # gRPC queues calls before Python sees them, and cancels a flood there at a fraction of the cost.
        ("grpc.server.max_pending_requests", _FLOOD_CALLS),
        ("grpc.server.max_pending_requests_hard_limit", _FLOOD_CALLS + 1),
    ]


def _tls(credentials: ServerCredentials) -> grpc.ServerCredentials | None:
    key, certificate, authority = map(
        read_pem, (credentials.key_file, credentials.cert_file, credentials.client_ca_file)
    )
    if not (key and certificate):
        return None
    return grpc.ssl_server_credentials([(key, certificate)], authority, bool(authority))


async def _serve(services: Sequence[Service], settings: ServerSettings, announce: Announce, problem: Problem) -> None:
    server, admission = grpc.aio.server(options=server_options(settings)), Admission(settings.max_pending)
    invoker = Invoker(settings.credentials, admission)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for service in services:
        add_service(server, service, invoker)
    names = [service.descriptor.full_name for service in services]
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    credentials = _tls(settings.credentials)
    add_port = server.add_insecure_port if credentials is None else lambda at: server.add_secure_port(at, credentials)
    port = bind(add_port, settings.host, settings.port)

    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    if parent := multiprocessing.parent_process():
        # A worker does not outlive its supervisor.
        loop.add_reader(parent.sentinel, stopping.set)

    async def set_health(reason: str | None) -> None:
        for name in ("", *names):
            await checks.set(name, health_status(reason is None))

    def report(reason: str | None) -> None:
        if reason:
            logger.error("listening on %s, but not ready: %s", address(settings.host, port), reason)
        announce(None if reason else port)

    await set_health(reason := problem())
    await server.start()
    stop_other_threads_preempting()
    report(reason)
    while not stopping.is_set():
        if reason != (reason := problem()):
            await set_health(reason)
            report(reason)
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), _READINESS_SECONDS)

    if parent:
        loop.remove_reader(parent.sentinel)
    await checks.enter_graceful_shutdown()
    announce(None)
    await asyncio.sleep(settings.shutdown_delay)
    await _drain(server, invoker, admission)


async def _drain(server: grpc.aio.Server, invoker: Invoker, admission: Admission) -> None:
    """Stops the server once its calls are answered.

    Stopping cancels the calls in gRPC's own queue, whose length it does not tell, so they are taken in first.
    """
    first, quiet = admission.arrivals, 0
    # In ticks and not in seconds, since nothing arrives while the event loop is busy.
    for _ in range(_MOST_TICKS):
        before = admission.arrivals
        await asyncio.sleep(_TICK_SECONDS)
        quiet = quiet + 1 if admission.arrivals == before else 0
        if quiet == _QUIET_TICKS or admission.arrivals > first + _FLOOD_CALLS:
            break
    # Callers may still be sending. Without work to do, the event loop takes their calls in as fast as they come.
    release = invoker.hold_new_calls()
    await asyncio.sleep(_HOLD_SECONDS)
    asyncio.get_running_loop().call_later(_TICK_SECONDS, release.set)
    stopped = asyncio.create_task(server.stop(_LONGEST_DRAIN_SECONDS))
    while not stopped.done():
        before = admission.slices
        await asyncio.wait([stopped], timeout=DRAIN_SECONDS)
        if admission.slices == before:
            await server.stop(None)
            await stopped
