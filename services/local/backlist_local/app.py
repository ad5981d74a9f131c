"""Assembles the server that offers both services: `backlist serve`."""

from functools import partial
from pathlib import Path

from backlist.serving import workers
from backlist.serving.model_watcher import watcher_for
from backlist.serving.process import Announce, serve
from backlist.serving.settings import ServerSettings
from backlist_encoder.service import EncoderService
from backlist_local.version import load_version
from backlist_ranker.api.service import RankerService
from backlist_ranker.candidates.index import search_gpu


def run(settings: ServerSettings, device: str, impression_log: Path | None) -> None:
    """Runs the encoder and the ranker together until SIGTERM or SIGINT."""
    workers.run("serve", partial(_serve, device, impression_log), settings)


def _serve(device: str, impression_log: Path | None, settings: ServerSettings, announce: Announce) -> None:
    models = watcher_for(settings, partial(load_version, gpu=search_gpu(device)))
    ranker = RankerService(models, impression_log, remote_encoder=False)
    encoder = EncoderService(models, lambda version: version.encoder)
    serve([ranker, encoder], models, settings, announce)
