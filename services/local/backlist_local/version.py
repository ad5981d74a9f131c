"""Loads a version with its encoder and its ranker in this process."""

from backlist.bundle import Bundle
from backlist_encoder.encoder import Encoder
from backlist_ranker.api.version import LoadedVersion
from backlist_ranker.pipeline import Ranker


def load_version(bundle: Bundle, gpu: int | None = None) -> LoadedVersion[Encoder]:
    """Returns the bundle's version, ready to answer. Its index is searched on `gpu`, if one is given."""
    return LoadedVersion(Ranker(bundle, gpu), Encoder(bundle))
