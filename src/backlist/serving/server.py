"""One server process: its port, health checks, reflection, a watch on the store and a clean stop."""

import asyncio
import gc
import logging
import multiprocessing
import signal
import threading
from collections.abc import Callable, Sequence
from typing import Any

import grpc
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from backlist.errors import NotFoundError
from backlist.limits import MESSAGE_SIZE_OPTIONS
from backlist.serving import metrics
from backlist.serving.calls import Gate, Service
from backlist.serving.settings import ServerSettings, bind
from backlist.serving.watching import WatchedModels
from backlist.system import stop_other_threads_preempting

logger = logging.getLogger(__name__)

DRAIN_SECONDS = 20
_FLOOD_CALLS = 1024
# Callers look a name up again when a connection ends, and only then find new replicas.
CONNECTION_SECONDS = 120

# Takes the port once the server listens, and None as it begins to stop.
Announce = Callable[[int | None], None]


def serve(
    services: Sequence[Service], models: WatchedModels[Any], settings: ServerSettings, announce: Announce
) -> None:
    """Serves until SIGTERM or SIGINT, then finishes the calls in progress."""
    models.refresh(with_previous=False)
    if not models.loaded():
        raise NotFoundError(f"{settings.store} holds no model that loads: `backlist train` publishes one")
    gc.freeze()  # The id maps are large and lasting: a collection that walked them would stall a call.
    stopped = threading.Event()
    threading.Thread(target=_watch, args=(models, settings.poll_seconds, stopped), daemon=True).start()
    try:
        uvloop.run(_serve(services, settings, announce))
    finally:
        stopped.set()


def server_options(settings: ServerSettings) -> list[tuple[str, int]]:
    return [
        *MESSAGE_SIZE_OPTIONS,
        # Only workers share a port. A second server on a taken one must fail, not quietly get half of its calls.
        ("grpc.so_reuseport", int(settings.workers > 1)),
        ("grpc.max_connection_age_ms", 1000 * CONNECTION_SECONDS),
        ("grpc.enable_channelz", 0),  # Counts every call, for a service that is not offered.
        ("grpc.http2.min_ping_interval_without_data_ms", 5000),
        # gRPC queues calls before Python sees them, and cancels a flood there at a fraction of the cost.
        ("grpc.server.max_pending_requests", _FLOOD_CALLS),
        ("grpc.server.max_pending_requests_hard_limit", _FLOOD_CALLS + 1),
    ]


async def _serve(services: Sequence[Service], settings: ServerSettings, announce: Announce) -> None:
    server, gate = (grpc.aio.server(options=server_options(settings)), Gate(settings.protection, settings.max_pending))
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for service in services:
        gate.attach(service, server)
        await checks.set(service.descriptor.full_name, health_pb2.HealthCheckResponse.SERVING)
    names = [*(service.descriptor.full_name for service in services), health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)
    credentials = settings.protection.for_port()
    add_port = server.add_insecure_port if credentials is None else lambda at: server.add_secure_port(at, credentials)
    port = bind(add_port, settings.host, settings.port)

    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    if parent := multiprocessing.parent_process():
        # A worker does not outlive its supervisor.
        loop.add_reader(parent.sentinel, stopping.set)
    await server.start()
    stop_other_threads_preempting()
    announce(port)

    await stopping.wait()
    if parent:
        loop.remove_reader(parent.sentinel)
    await checks.enter_graceful_shutdown()
    announce(None)
    await asyncio.sleep(settings.shutdown_delay)
    await server.stop(DRAIN_SECONDS)


def _watch(models: WatchedModels[Any], seconds: float, stopped: threading.Event) -> None:
    while True:
        try:
            models.refresh()
        except Exception as error:
            metrics.STORE_FAILURES.inc()
            logger.error("cannot follow the store: %s", error)
        if stopped.wait(seconds):
            return
