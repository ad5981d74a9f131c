"""Serves health checks and metrics, on plain ports of their own."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import prometheus_client
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from backlist.serving.settings import ServerSettings, address, bind

logger = logging.getLogger(__name__)

LIVENESS = "liveness"


def health_status(ready: bool) -> int:
    """Returns the health protocol's SERVING or NOT_SERVING."""
    status: int = health_pb2.HealthCheckResponse.SERVING if ready else health_pb2.HealthCheckResponse.NOT_SERVING
    return status


class Probes:
    """Answers readiness probes as the service "", and liveness probes as the service `liveness`."""

    def __init__(self) -> None:
        self.servicer = health.HealthServicer()
        self.servicer.set(LIVENESS, health_pb2.HealthCheckResponse.SERVING)
        self.set_ready(False)

    def set_ready(self, ready: bool) -> None:
        """Sets whether calls should be sent to this server."""
        self.servicer.set("", health_status(ready))


@contextmanager
def operations_ports(settings: ServerSettings) -> Iterator[Probes]:
    """Opens the ports that are asked for. They have their own threads, so no queue of calls delays them."""
    probes = Probes()
    with ExitStack() as stack:
        if settings.health_port is not None:
            server = grpc.server(ThreadPoolExecutor(2), options=[("grpc.so_reuseport", 0)], maximum_concurrent_rpcs=64)
            health_pb2_grpc.add_HealthServicer_to_server(probes.servicer, server)
            port = bind(server.add_insecure_port, settings.host, settings.health_port)
            server.start()
            stack.callback(lambda: server.stop(0).wait())
            logger.info("health on %s", address(settings.host, port))
        if settings.metrics_port is not None:
            web, _ = prometheus_client.start_http_server(settings.metrics_port, settings.host)
            stack.callback(web.shutdown)
            logger.info("metrics on %s", address(settings.host, web.server_port))
        yield probes
