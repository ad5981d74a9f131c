"""Stores a placement, once the stable version has shown that it can answer with it."""

import json

from google.protobuf import json_format

from backlist.errors import InputError
from backlist.store import Store
from backlist.store.layout import check_name
from backlist.v1.ranker_pb2 import RecommendRequest
from backlist.v1.types_pb2 import Placement
from backlist_local.version import load_version
from backlist_ranker.api.validation import for_version


def set_placement(store: Store, model: str, name: str, content: bytes) -> list[str]:
    """Creates or replaces a placement from its JSON, and returns its pinned ids that the model does not know."""
    check_name("placement", name)
    try:
        placement = json_format.ParseDict(json.loads(content), Placement())
    except (json_format.ParseError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"the settings are no valid placement: {' '.join(str(error).split())[:400]}") from error
    bundle = store.load(model, to_serve=True)
    for_version(load_version(bundle), RecommendRequest(), placement)
    store.placements.update(model, lambda entries: {**entries.whole(), name: placement})
    return [pin.item_id for pin in placement.rules.pins if pin.item_id not in bundle.catalogue.rows]
