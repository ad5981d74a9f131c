"""Runs a gRPC server: its port, its services, health checks and reflection."""

import asyncio
from collections.abc import Sequence

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from backlist.limits import MAX_REQUEST_BYTES, MAX_RESPONSE_BYTES
from backlist.security import read_pem
from backlist.serving.auth import ServerCredentials
from backlist.serving.grpc.health import health_status
from backlist.serving.grpc.interceptor import add_service
from backlist.serving.invoke import Invoker, Service
from backlist.serving.load.admission import Admission
from backlist.serving.settings import ServerSettings, bind

_FLOOD_CALLS = 1024
# Callers look a name up again when a connection ends, and only then find new replicas.
CONNECTION_SECONDS = 120
# gRPC's queue counts as empty after this many ticks in a row without an arrival.
_TICK_SECONDS, _QUIET_TICKS, _MOST_TICKS, _HOLD_SECONDS = 0.01, 20, 200, 0.05


class GrpcServer:
    """Offers services by way of an invoker. Make it inside the event loop."""

    def __init__(self, services: Sequence[Service], invoker: Invoker, settings: ServerSettings) -> None:
        self.server = server = grpc.aio.server(options=server_options(settings))
        self.checks, self._invoker = health.aio.HealthServicer(), invoker
        health_pb2_grpc.add_HealthServicer_to_server(self.checks, server)
        for service in services:
            add_service(server, service, invoker)
        self._names = [service.descriptor.full_name for service in services]
        reflection.enable_server_reflection([*self._names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        tls = _tls(settings.credentials)
        add_port = server.add_insecure_port if tls is None else lambda at: server.add_secure_port(at, tls)
        self.port = bind(add_port, settings.host, settings.port)

    async def set_ready(self, ready: bool) -> None:
        """Sets what the health check says of each service."""
        for name in ("", *self._names):
            await self.checks.set(name, health_status(ready))

    async def take_in_queued_calls(self, admission: Admission) -> None:
        """Empties gRPC's own queue, whose calls a stop would cancel, and whose length it does not tell."""
        first, quiet = admission.arrivals, 0
        # In ticks and not in seconds, since nothing arrives while the event loop is busy.
        for _ in range(_MOST_TICKS):
            before = admission.arrivals
            await asyncio.sleep(_TICK_SECONDS)
            quiet = quiet + 1 if admission.arrivals == before else 0
            if quiet == _QUIET_TICKS or admission.arrivals > first + _FLOOD_CALLS:
                break
        # Callers may still be sending. Without work to do, the event loop takes their calls in as fast as they come.
        release = self._invoker.hold_new_calls()
        await asyncio.sleep(_HOLD_SECONDS)
        asyncio.get_running_loop().call_later(_TICK_SECONDS, release.set)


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
