"""The commands that run a service. Every option has a BACKLIST_* variable."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from backlist.limits import DEFAULT_STORE, ENCODER_PORT, RANKER_PORT
from backlist_cli.options import StoreOption, with_groups

if TYPE_CHECKING:
    from backlist.serving.settings import ServerSettings

app = typer.Typer()


def _option(name: str, text: str, **limits: Any) -> Any:
    return typer.Option(f"--{name}", envvar=f"BACKLIST_{name.upper().replace('-', '_')}", help=text, **limits)


PortOption = Annotated[int, _option("port", "0 takes a free one.", min=0, max=65535)]
DeviceOption = Annotated[str, _option("device", "Where to search: cpu, cuda or cuda:N.")]
ImpressionsOption = Annotated[Path | None, _option("impression-log", "Append each list served to this file.")]


@dataclass(frozen=True)
class ServerOptions:
    """Groups the options that say what a server serves, where it listens and how it runs."""

    store: StoreOption = DEFAULT_STORE
    models: Annotated[str, _option("models", "Serve only these, as in a,b. By default all of the store's.")] = ""
    host: Annotated[str, _option("host", "Any but loopback needs credentials.")] = "127.0.0.1"
    health_port: Annotated[int | None, _option("health-port", "A plain port for gRPC probes.", min=0, max=65535)] = None
    metrics_port: Annotated[int | None, _option("metrics-port", "A plain port for Prometheus.", min=0, max=65535)] = (
        None
    )
    workers: Annotated[int, _option("workers", "Processes, each of which uses one core.", min=1)] = 1
    max_pending: Annotated[int, _option("max-pending", "Light calls that may wait for a worker.", min=1)] = 256
    poll_seconds: Annotated[float, _option("poll-seconds", "How often to look at the store.", min=0.05)] = 2
    keep_seconds: Annotated[float, _option("keep-seconds", "How long a version outlives its use.", min=0)] = 30
    shutdown_delay: Annotated[float, _option("shutdown-delay", "Seconds to go on serving after SIGTERM.", min=0)] = 0
    otlp_endpoint: Annotated[str | None, _option("otlp-endpoint", "Send OpenTelemetry traces here.")] = None


@dataclass(frozen=True)
class SecurityOptions:
    """Groups the options that say what a server requires of its callers."""

    token: Annotated[str | None, _option("token", "The bearer token that calls need.")] = None
    token_file: Annotated[Path | None, _option("token-file", "Accepted tokens, one on each line.")] = None
    tls_cert: Annotated[Path | None, _option("tls-cert", "This server's certificate.")] = None
    tls_key: Annotated[Path | None, _option("tls-key", "Its key.")] = None
    tls_client_ca: Annotated[Path | None, _option("tls-client-ca", "Require certificates from this authority.")] = None
    allow_unauthenticated: Annotated[
        bool, _option("allow-unauthenticated", "Listen beyond loopback with no credentials.")
    ] = False


@dataclass(frozen=True)
class EncoderOptions:
    """Groups the options that say how the ranker reaches its encoder."""

    encoder: Annotated[str, _option("encoder", "HOST:PORT, or several IP:PORT with commas.")] = (
        f"127.0.0.1:{ENCODER_PORT}"
    )
    encoder_token: Annotated[str | None, _option("encoder-token", "The token to show the encoder.")] = None
    encoder_tls: Annotated[bool, _option("encoder-tls", "Use TLS to it, trusting the public authorities.")] = False
    encoder_ca: Annotated[Path | None, _option("encoder-ca", "Use TLS to it, trusting this authority.")] = None
    encoder_cert: Annotated[Path | None, _option("encoder-cert", "The certificate to show it.")] = None
    encoder_key: Annotated[Path | None, _option("encoder-key", "That certificate's key.")] = None


@dataclass(frozen=True)
class HttpOptions:
    """Groups the options that offer the calls over HTTP too."""

    http_port: Annotated[
        int | None, _option("http-port", "Also answer JSON here, and serve a page to try it.", min=0, max=65535)
    ] = None
    http_origins: Annotated[
        str, _option("http-origins", "Sites whose pages may call it, as in https://a.example,https://b.example.")
    ] = ""


def _names(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def _settings(port: int, server: ServerOptions, security: SecurityOptions, http: HttpOptions) -> ServerSettings:
    from backlist.serving.auth import ServerCredentials, read_tokens
    from backlist.serving.settings import ServerSettings

    tokens = read_tokens(security.token, security.token_file)
    credentials = ServerCredentials(
        tokens, security.tls_cert, security.tls_key, security.tls_client_ca, security.allow_unauthenticated
    )
    given: dict[str, Any] = {**vars(server), "models": _names(server.models), "port": port, "credentials": credentials}
    return ServerSettings(**given, http_port=http.http_port, http_origins=_names(http.http_origins))


@app.command()
@with_groups
def serve(
    *,
    port: PortOption = RANKER_PORT,
    server: ServerOptions,
    security: SecurityOptions,
    http: HttpOptions,
    device: DeviceOption = "cpu",
    impression_log: ImpressionsOption = None,
) -> None:
    """Run the encoder and the ranker in one process."""
    from backlist_local.app import run

    run(_settings(port, server, security, http), device, impression_log)


@app.command()
@with_groups
def encoder(*, port: PortOption = ENCODER_PORT, server: ServerOptions, security: SecurityOptions) -> None:
    """Run the service that turns subjects into query vectors."""
    from backlist_encoder.app import run

    run(_settings(port, server, security, HttpOptions()))


@app.command()
@with_groups
def ranker(
    *,
    port: PortOption = RANKER_PORT,
    remote: EncoderOptions,
    server: ServerOptions,
    security: SecurityOptions,
    http: HttpOptions,
    device: DeviceOption = "cpu",
    impression_log: ImpressionsOption = None,
) -> None:
    """Run the service that retrieves, filters and scores items."""
    from backlist.client.credentials import Credentials
    from backlist_ranker.app import run

    credentials = Credentials(
        remote.encoder_token, remote.encoder_tls, remote.encoder_ca, remote.encoder_cert, remote.encoder_key
    )
    run(_settings(port, server, security, http), remote.encoder, credentials, device, impression_log)
