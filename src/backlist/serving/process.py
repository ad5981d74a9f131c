"""Runs one server process: its transports, its readiness, a watch on the store and a graceful stop."""

import asyncio
import gc
import logging
import multiprocessing
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import uvloop

from backlist.errors import NotFoundError
from backlist.host.system import stop_other_threads_preempting
from backlist.serving.grpc.server import GrpcServer
from backlist.serving.invoke import Invoker, Service
from backlist.serving.load.admission import Admission
from backlist.serving.model_watcher import ModelWatcher
from backlist.serving.settings import ServerSettings, address

if TYPE_CHECKING:
    from backlist.serving.http.server import HttpServer

logger = logging.getLogger(__name__)

# A stopping server cancels what is left once it has had no work for this long: only stalled callers remain.
DRAIN_SECONDS = 10
_LONGEST_DRAIN_SECONDS = 3600
_READINESS_SECONDS = 0.2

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


async def _serve(services: Sequence[Service], settings: ServerSettings, announce: Announce, problem: Problem) -> None:
    admission = Admission(settings.max_pending)
    invoker, http = Invoker(settings.credentials, admission), None
    grpc = GrpcServer(services, invoker, settings)

    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    if parent := multiprocessing.parent_process():
        # A worker does not outlive its supervisor.
        loop.add_reader(parent.sentinel, stopping.set)

    def report(reason: str | None) -> None:
        if reason:
            logger.error("listening on %s, but not ready: %s", address(settings.host, grpc.port), reason)
        announce(None if reason else grpc.port)

    if settings.http_port is not None:
        from backlist.serving.http.server import HttpServer  # A server without HTTP starts sooner without aiohttp.

        http = HttpServer(services, invoker, settings, _LONGEST_DRAIN_SECONDS)
        logger.info("HTTP on %s", address(settings.host, await http.start(settings.http_port)))
    await grpc.set_ready((reason := problem()) is None)
    await grpc.server.start()
    stop_other_threads_preempting()
    report(reason)
    while not stopping.is_set():
        if reason != (reason := problem()):
            await grpc.set_ready(reason is None)
            report(reason)
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), _READINESS_SECONDS)

    if parent:
        loop.remove_reader(parent.sentinel)
    await grpc.checks.enter_graceful_shutdown()
    if http:
        http.keeps_connections = False
    announce(None)
    await asyncio.sleep(settings.shutdown_delay)
    await _drain(grpc, http, admission)


async def _drain(grpc: GrpcServer, http: HttpServer | None, admission: Admission) -> None:
    """Stops the transports once their calls are answered."""
    await grpc.take_in_queued_calls(admission)
    stopped = asyncio.gather(grpc.server.stop(_LONGEST_DRAIN_SECONDS), *([http.stop()] if http else []))
    while not stopped.done():
        before = admission.slices
        await asyncio.wait([stopped], timeout=DRAIN_SECONDS)
        if admission.slices == before:
            await grpc.server.stop(None)
            if http:
                http.abort()
            await stopped
