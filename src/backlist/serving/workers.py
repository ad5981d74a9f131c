"""Runs a server on one core, or as several processes that share a port and the bundles' memory."""

import logging
import multiprocessing
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection, wait

from backlist.errors import BacklistError
from backlist.host.temporary import temporary_folder
from backlist.serving.auth import is_loopback
from backlist.serving.grpc.health import Probes, operations_ports
from backlist.serving.process import Announce
from backlist.serving.settings import ServerSettings, address, port_taken
from backlist.serving.telemetry.logs import log_as_json
from backlist.serving.telemetry.traces import send_traces
from backlist.serving.telemetry.worker_metrics import answer_supervisor, export_workers

logger = logging.getLogger(__name__)

# Builds the services and serves them. It must be a module's function, or a `partial` of one.
Serve = Callable[[ServerSettings, Announce], None]


def run(name: str, serve: Serve, settings: ServerSettings) -> None:
    """Runs `serve` in each worker until the server is stopped. `name` names the service in traces."""
    serve = partial(_serve_with_traces, name, serve)
    settings.credentials.check(settings.host)
    log_as_json()
    if settings.credentials.tokens and not settings.credentials.cert_file and not is_loopback(settings.host):
        logger.warning("tokens travel in the clear: set --tls-cert and --tls-key, unless a proxy adds TLS")
    # As a container's first process, Python would ignore it while the models load.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if settings.workers == 1:
        with operations_ports(settings) as probes:
            serve(settings, lambda port: _announce(probes, settings.host, port))
        return
    with _reserved(settings.host, settings.port) as reservation, ExitStack() as stack:
        if settings.http_port is not None:
            for_http = stack.enter_context(_reserved(settings.host, settings.http_port))
            settings = replace(settings, http_port=for_http.getsockname()[1])
        try:
            settings = replace(settings, shared_folder=stack.enter_context(temporary_folder()))
        except OSError as error:
            logger.warning("cannot make a temporary folder, so each worker holds its own copy of the models: %s", error)
        _supervise(serve, replace(settings, port=reservation.getsockname()[1]))


def _serve_with_traces(name: str, serve: Serve, settings: ServerSettings, announce: Announce) -> None:
    if settings.otlp_endpoint:
        send_traces(settings.otlp_endpoint, name)
    serve(settings, announce)


def _announce(probes: Probes, host: str, port: int | None) -> None:
    probes.set_ready(port is not None)
    logger.info("not ready for calls" if port is None else f"listening on {address(host, port)}")


def _reserved(host: str, port: int) -> socket.socket:
    """Returns a socket that holds the port. It is bound before it is shared, so that a taken port is refused."""
    reservation = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        reservation.bind((host, port))
    except OSError as error:
        reservation.close()
        raise port_taken(host, port) from error
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return reservation


def _supervise(serve: Serve, settings: ServerSettings) -> None:
    """Runs the workers. If one ends, so do all: whatever restarts the server then gets a whole one."""
    spawn = multiprocessing.get_context("spawn")  # gRPC does not survive a fork.
    pipes = [spawn.Pipe(duplex=False) for _ in range(settings.workers)]
    metric_pipes = [spawn.Pipe() for _ in pipes]
    workers = [
        spawn.Process(target=_work, args=(serve, settings, sender, theirs))
        for (_, sender), (_, theirs) in zip(pipes, metric_pipes, strict=True)
    ]
    export_workers([ours for ours, _ in metric_pipes])
    with operations_ports(settings) as probes:
        try:
            for worker, (_, sender) in zip(workers, pipes, strict=True):
                worker.start()
                sender.close()
            with suppress(KeyboardInterrupt):
                _follow([receiver for receiver, _ in pipes], lambda port: _announce(probes, settings.host, port))
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            _announce(probes, settings.host, None)
            started = [worker for worker in workers if worker.pid]
            for worker in started:
                worker.terminate()
            for worker in started:
                worker.join()
    if any(worker.exitcode for worker in workers):
        raise BacklistError("a worker ended unexpectedly")


def _follow(receivers: list[Connection], announce: Announce) -> None:
    """Announces the server as ready while every worker is. Returns when one has ended."""
    ports: dict[Connection, int | None] = dict.fromkeys(receivers)
    announced = None
    with suppress(EOFError):
        while True:
            sent = wait(receivers)
            for receiver in (receiver for receiver in receivers if receiver in sent):
                if isinstance(message := receiver.recv(), BacklistError):
                    raise message
                ports[receiver] = message
            if announced != (announced := ports[receivers[0]] if all(ports.values()) else None):
                announce(announced)


def _work(serve: Serve, settings: ServerSettings, sender: Connection, metric_pipe: Connection) -> None:
    log_as_json()
    answer_supervisor(metric_pipe)
    try:
        serve(settings, partial(_tell, sender))
    except BacklistError as error:
        _tell(sender, error)


def _tell(sender: Connection, message: int | BacklistError | None) -> None:
    with suppress(BrokenPipeError):  # The supervisor was killed, and the worker still has calls to finish.
        sender.send(message)
