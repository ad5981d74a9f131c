"""How a server is to run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from backlist.errors import InputError
from backlist.serving.auth import ServerCredentials


@dataclass(frozen=True)
class ServerSettings:
    store: str
    models: tuple[str, ...]  # All of the store's, if empty.
    host: str
    port: int
    health_port: int | None
    metrics_port: int | None
    credentials: ServerCredentials
    workers: int
    max_pending: int
    poll_seconds: float
    keep_seconds: float
    shutdown_delay: float
    otlp_endpoint: str | None
    shared_folder: Path | None = None  # Set for one worker of several.


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def bind(add_port: Callable[[str], int], host: str, port: int) -> int:
    try:
        return add_port(address(host, port))
    except RuntimeError as error:
        raise InputError(f"cannot listen on {address(host, port)}: is the port taken?") from error
