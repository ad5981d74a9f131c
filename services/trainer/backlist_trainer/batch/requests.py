"""Turns one request into the options and the constraints of many subjects' lists."""

from backlist.bundle import Bundle
from backlist.store import Store
from backlist.store.placements import find_placement
from backlist.v1.ranker_pb2 import RecommendRequest
from backlist_encoder.encoder import Encoder
from backlist_ranker.api.validation import ValidatedRecommend, for_version
from backlist_ranker.api.version import LoadedVersion
from backlist_ranker.pipeline import Ranker


def validated(store: Store, bundle: Bundle, request: RecommendRequest, *, with_blocks: bool) -> ValidatedRecommend:
    """Checks a request that has no subject as a server would, and gives it its placement's defaults."""
    placements = store.placements.read(bundle.model).whole() if request.placement else {}
    defaults = find_placement(placements, bundle.model, request.placement)
    version = LoadedVersion(Ranker(bundle), Encoder(bundle))
    if with_blocks:
        version.block(store.blocked(bundle.model))
    return for_version(version, request, defaults)
