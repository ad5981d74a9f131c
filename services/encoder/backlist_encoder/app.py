"""Assembles the encoder's server: `backlist encoder`."""

from backlist.serving import workers
from backlist.serving.model_watcher import watcher_for
from backlist.serving.process import Announce, serve
from backlist.serving.settings import ServerSettings
from backlist_encoder.encoder import Encoder
from backlist_encoder.service import EncoderService


def run(settings: ServerSettings) -> None:
    """Runs the encoder until SIGTERM or SIGINT."""
    workers.run("encoder", _serve, settings)


def _serve(settings: ServerSettings, announce: Announce) -> None:
    models = watcher_for(settings, Encoder)
    serve([EncoderService(models, lambda encoder: encoder)], models, settings, announce)
