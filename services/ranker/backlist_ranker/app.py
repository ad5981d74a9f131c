"""Assembles the ranker's server: `backlist ranker`."""

from contextlib import closing
from functools import partial
from pathlib import Path

from backlist.bundle import Bundle
from backlist.client.credentials import Credentials
from backlist.serving import workers
from backlist.serving.model_watcher import watcher_for
from backlist.serving.process import Announce, serve
from backlist.serving.settings import ServerSettings
from backlist_ranker.api.remote_encoder import EncoderConnection, RemoteEncoder
from backlist_ranker.api.service import RankerService
from backlist_ranker.api.version import LoadedVersion
from backlist_ranker.candidates.index import search_gpu
from backlist_ranker.pipeline import Ranker


def run(
    settings: ServerSettings, encoder: str, credentials: Credentials, device: str, impression_log: Path | None
) -> None:
    """Runs the ranker until SIGTERM or SIGINT. It shows `credentials` to the encoder at the address `encoder`."""
    workers.run("ranker", partial(_serve, encoder, credentials, device, impression_log), settings)


def _serve(
    encoder: str,
    credentials: Credentials,
    device: str,
    impression_log: Path | None,
    settings: ServerSettings,
    announce: Announce,
) -> None:
    def load_version(bundle: Bundle) -> LoadedVersion[RemoteEncoder]:
        return LoadedVersion(Ranker(bundle, gpu), RemoteEncoder(connection, bundle))

    gpu, models = search_gpu(device), watcher_for(settings, load_version)
    with closing(EncoderConnection(encoder, credentials)) as connection:
        service = RankerService(models, impression_log, remote_encoder=True)
        serve([service], models, settings, announce, connection.problem)
