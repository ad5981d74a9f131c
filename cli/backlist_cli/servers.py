"""Wires the services to a store. Each function imports only its own service."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from backlist.bundle import Bundle
from backlist.client.credentials import Credentials
from backlist.serving.model_watcher import WatchedModels
from backlist.serving.server import Announce, serve
from backlist.serving.settings import ServerSettings
from backlist.serving.telemetry import send_traces
from backlist.store import Store
from backlist.store.resolver import Loaded

if TYPE_CHECKING:
    from backlist_ranker.api.service import RankerService


def serve_both(device: str, impression_log: Path | None, settings: ServerSettings, announce: Announce) -> None:
    from backlist_encoder.service import EncoderService
    from backlist_local.client import build_model
    from backlist_ranker.candidates.index import search_gpu

    gpu = search_gpu(device)
    models = _watch("serve", settings, lambda bundle: build_model(bundle, gpu))
    encoder = EncoderService(lambda *names: models.resolve(*names)[0].encoder)
    serve([_ranker_service(models, impression_log, remote_encoder=False), encoder], models, settings, announce)


def serve_encoder(settings: ServerSettings, announce: Announce) -> None:
    from backlist_encoder.encoder import Encoder
    from backlist_encoder.service import EncoderService

    models = _watch("encoder", settings, Encoder)
    serve([EncoderService(lambda *names: models.resolve(*names)[0])], models, settings, announce)


def serve_ranker(
    encoder: str,
    credentials: Credentials,
    device: str,
    impression_log: Path | None,
    settings: ServerSettings,
    announce: Announce,
) -> None:
    from backlist_ranker.api.model import Model
    from backlist_ranker.api.remote_encoder import EncoderConnection, RemoteEncoder
    from backlist_ranker.candidates.index import search_gpu
    from backlist_ranker.pipeline import Ranker

    gpu = search_gpu(device)
    models = _watch("ranker", settings, lambda bundle: Model(Ranker(bundle, gpu), RemoteEncoder(connection, bundle)))
    # After tracing is set up, which wraps new channels.
    with closing(EncoderConnection(encoder, credentials)) as connection:
        service = _ranker_service(models, impression_log, remote_encoder=True)
        serve([service], models, settings, announce, connection.problem)


def _watch(service: str, settings: ServerSettings, build: Callable[[Bundle], Loaded]) -> WatchedModels[Loaded]:
    if settings.otlp_endpoint:
        send_traces(settings.otlp_endpoint, service)
    store = Store(settings.store, shared_folder=settings.shared_folder)
    return WatchedModels(store, build, settings.models, settings.keep_seconds)


def _ranker_service(
    models: WatchedModels[Any], impression_log: Path | None, *, remote_encoder: bool
) -> "RankerService":
    from backlist_ranker.api.service import RankerService
    from backlist_ranker.telemetry.impressions import ImpressionLog

    return RankerService(
        models, ImpressionLog(impression_log) if impression_log else None, remote_encoder=remote_encoder
    )
