"""Completes a request with a placement's defaults."""

from backlist.rpc.converters import ListRequest
from backlist.v1.types_pb2 import Placement


def with_defaults[Request: ListRequest](request: Request, placement: Placement | None) -> Request:
    """Returns the request with the placement's settings. Its own single values win, and the lists of both apply."""
    if placement is None:
        return request
    merged = type(request)(**{field.name: value for field, value in placement.ListFields()})
    merged.MergeFrom(request)  # type: ignore[arg-type]
    if (own := request.filter.allow_item_ids) and (placed := placement.filter.allow_item_ids):
        # Merged, the two lists would allow more than either.
        merged.filter.allow_item_ids[:] = own
        merged.filter.exclude_item_ids.extend(set(own).difference(placed))
    if request.rules.pins and (pins := placement.rules.pins):
        # Of two pins for one position, the first counts.
        del merged.rules.pins[: len(pins)]
        merged.rules.pins.extend(pins)
    return merged
