"""Placements: named request defaults, in the store's JSON and in requests."""

from collections.abc import Mapping
from typing import Annotated, Any

from google.protobuf import json_format
from pydantic import PlainSerializer, PlainValidator, TypeAdapter

from backlist.errors import NotFoundError, quoted
from backlist.v1.types_pb2 import Placement


def _from_json(fields: Any) -> Placement:
    try:
        return json_format.ParseDict(fields, Placement(), ignore_unknown_fields=True)
    except (json_format.ParseError, TypeError) as error:
        raise ValueError(str(error)) from error


def as_json(placement: Placement) -> dict[str, Any]:
    """Returns a placement in protobuf's JSON form."""
    return json_format.MessageToDict(placement, preserving_proto_field_name=True)


PLACEMENTS = TypeAdapter(dict[str, Annotated[Placement, PlainValidator(_from_json), PlainSerializer(as_json)]])


def find_placement(placements: Mapping[str, Placement], model: str, name: str) -> Placement | None:
    """Returns the placement of this name, or None if there is no name."""
    if name and name not in placements:
        known = ", ".join(list(placements)[:20]) or "none"
        raise NotFoundError(f"model {quoted(model)} has no placement {quoted(name)}; it has: {known}")
    return placements.get(name)
