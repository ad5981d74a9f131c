"""Answers the calls that describe what is loaded: its models, and its items by name."""

from itertools import islice
from typing import Any

from backlist import limits
from backlist.bundle import Bundle
from backlist.bundle.metrics import RELEVANCE_ONLY
from backlist.core.choices import MODES
from backlist.errors import InputError
from backlist.v1 import ranker_pb2 as pb
from backlist.v1.types_pb2 import Item, Novelty
from backlist_ranker.api.version import LoadedVersion


def describe_version(bundle: Bundle, labels: list[str]) -> pb.ModelVersion:
    """Returns a version's entry in `ListModels`."""
    results = bundle.manifest.measured.results
    modes = [
        pb.ModeFigures(
            mode=Novelty.Mode.Value(name.upper()) if name in MODES else Novelty.MODE_UNSPECIFIED,
            x=own.x or 0,
            hit_rate=own.hit_rate,
            tail_share=own.tail_share,
        )
        for name, own in results.items()
        if name == RELEVANCE_ONLY or name in MODES
    ]
    return pb.ModelVersion(
        name=bundle.model,
        version=bundle.version,
        labels=labels,
        method=bundle.manifest.method,
        items=bundle.catalogue.live_count,
        dimensions=bundle.dimensions,
        modes=modes,
    )


def search_items(version: LoadedVersion[Any], message: pb.SearchItemsRequest) -> pb.SearchItemsResponse:
    """Returns the most popular items whose name or id has each word of the text. It may read every name."""
    limits.check_size("characters to search for", len(message.text), limits.MAX_SEARCH_CHARACTERS)
    if not 0 <= message.count <= limits.MAX_COUNT:
        raise InputError(f"count must be from 1 to {limits.MAX_COUNT:,}, not {message.count}")
    catalogue, order = version.ranker.bundle.catalogue, version.ranker.fallback.order
    ids, names, words = catalogue.ids, catalogue.names or [None] * len(catalogue), set(message.text.casefold().split())
    matching = (
        item
        for item in order[version.filter.unblocked.masks[0, order]].data
        if all(map(f"{ids[item]} {names[item] or ''}".casefold().__contains__, words))
    )
    found = islice(matching, message.count or limits.DEFAULT_COUNT)
    return pb.SearchItemsResponse(items=[Item(id=ids[item], name=names[item]) for item in found])
