"""Says how a server is to run and where it listens."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from backlist.errors import InputError
from backlist.serving.auth import ServerCredentials


@dataclass(frozen=True)
class ServerSettings:
    """Holds the options that `serve`, `encoder` and `ranker` have in common."""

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
    http_port: int | None = None
    http_origins: tuple[str, ...] = ()  # The sites whose pages may call it from a browser.
    shared_folder: Path | None = None  # Set for one worker of several.


def address(host: str, port: int) -> str:
    """Returns HOST:PORT, with brackets around an IPv6 host."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def bind(add_port: Callable[[str], int], host: str, port: int) -> int:
    """Listens by calling `add_port`, and returns the port that it got. A taken one raises InputError."""
    try:
        return add_port(address(host, port))
    except RuntimeError as error:
        raise port_taken(host, port) from error


def port_taken(host: str, port: int) -> InputError:
    """Returns the error for a port that cannot be opened."""
    return InputError(f"cannot listen on {address(host, port)}: is the port taken?")
