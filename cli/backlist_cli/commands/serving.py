"""The commands that run a service. Every option has a BACKLIST_* variable."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from backlist.limits import DEFAULT_STORE, ENCODER_PORT, RANKER_PORT
from backlist_cli.options import StoreOption, with_groups

app = typer.Typer()


def _option(name: str, text: str, **limits: Any) -> Any:
    return typer.Option(f"--{name}", envvar=f"BACKLIST_{name.upper().replace('-', '_')}", help=text, **limits)


PortOption = Annotated[int, _option("port", "0 takes a free one.", min=0, max=65535)]
DeviceOption = Annotated[str, _option("device", "Where to search: cpu, cuda or cuda:N.")]
ImpressionsOption = Annotated[Path | None, _option("impression-log", "Append each list served to this file.")]


@dataclass(frozen=True)
class Running:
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
class Securing:
    token: Annotated[str | None, _option("token", "The bearer token that calls need.")] = None
    token_file: Annotated[Path | None, _option("token-file", "Accepted tokens, one on each line.")] = None
    tls_cert: Annotated[Path | None, _option("tls-cert", "This server's certificate.")] = None
    tls_key: Annotated[Path | None, _option("tls-key", "Its key.")] = None
    tls_client_ca: Annotated[Path | None, _option("tls-client-ca", "Require certificates from this authority.")] = None
    allow_unauthenticated: Annotated[
        bool, _option("allow-unauthenticated", "Listen beyond loopback with no credentials.")
    ] = False


@dataclass(frozen=True)
class EncoderHop:
    encoder: Annotated[str, _option("encoder", "HOST:PORT, or several IP:PORT with commas.")] = (
        f"127.0.0.1:{ENCODER_PORT}"
    )
    encoder_token: Annotated[str | None, _option("encoder-token", "The token to show the encoder.")] = None
    encoder_tls: Annotated[bool, _option("encoder-tls", "Use TLS to it, trusting the public authorities.")] = False
    encoder_ca: Annotated[Path | None, _option("encoder-ca", "Use TLS to it, trusting this authority.")] = None
    encoder_cert: Annotated[Path | None, _option("encoder-cert", "The certificate to show it.")] = None
    encoder_key: Annotated[Path | None, _option("encoder-key", "That certificate's key.")] = None


def _run(serve: Callable[..., None], port: int, running: Running, securing: Securing) -> None:
    from backlist.client.credentials import ServerCredentials, read_tokens
    from backlist.serving import workers
    from backlist.serving.settings import ServerSettings

    tokens = read_tokens(securing.token, securing.token_file)
    protection = ServerCredentials(
        tokens, securing.tls_cert, securing.tls_key, securing.tls_client_ca, securing.allow_unauthenticated
    )
    names = tuple(filter(None, map(str.strip, running.models.split(","))))
    given: dict[str, Any] = {**vars(running), "models": names, "port": port, "protection": protection}
    workers.run(serve, ServerSettings(**given))


@app.command()
@with_groups
def serve(
    *,
    port: PortOption = RANKER_PORT,
    running: Running,
    securing: Securing,
    device: DeviceOption = "cpu",
    impression_log: ImpressionsOption = None,
) -> None:
    """Run the encoder and the ranker in one process."""
    from backlist_cli.servers import serve_both

    _run(partial(serve_both, device, impression_log), port, running, securing)


@app.command()
@with_groups
def encoder(*, port: PortOption = ENCODER_PORT, running: Running, securing: Securing) -> None:
    """Run the service that turns subjects into query vectors."""
    from backlist_cli.servers import serve_encoder

    _run(serve_encoder, port, running, securing)


@app.command()
@with_groups
def ranker(
    *,
    port: PortOption = RANKER_PORT,
    hop: EncoderHop,
    running: Running,
    securing: Securing,
    device: DeviceOption = "cpu",
    impression_log: ImpressionsOption = None,
) -> None:
    """Run the service that retrieves, filters and scores items."""
    from backlist.client.credentials import Credentials
    from backlist_cli.servers import serve_ranker

    credentials = Credentials(hop.encoder_token, hop.encoder_tls, hop.encoder_ca, hop.encoder_cert, hop.encoder_key)
    _run(partial(serve_ranker, hop.encoder, credentials, device, impression_log), port, running, securing)
