"""Builds the API's requests from plain Python values."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict, Unpack

from backlist.errors import InputError, quoted
from backlist.v1 import ranker_pb2
from backlist.v1 import types_pb2 as pb

# For each attribute: a value, several values, or the fields of a `Condition`, as in {"at_most": 20}.
Where = Mapping[str, str | Iterable[str] | Mapping[str, Any]] | Iterable[pb.Condition]
# Each is an item id, an `Event`, or the fields of one, as in {"item_id": "a", "type": "cart"}.
Events = Iterable[str | pb.Event | Mapping[str, Any]]


class SubjectFields(TypedDict, total=False):
    """Lists the keywords that say whom a list is for."""

    session: Events
    user_id: str
    visitor_id: str
    history: Events
    attributes: Mapping[str, str]


class ListFields(TypedDict, total=False):
    """Lists the keywords that choose a list's length, its novelty, its filter, its rules and its details."""

    count: int
    mode: Literal["accurate", "balanced", "novel"]
    x: float
    scoring: Literal["novelty", "personalized", "long_tail"]
    pool: int
    order_by_relevance: bool
    exclude: Iterable[str]
    allow: Iterable[str]
    where: Where
    exclude_seen: Literal["none", "last", "all"]
    repeats_only: bool
    rules: pb.Rules | Mapping[str, Any]  # A boost may give its conditions as `where`.
    placement: str
    page_token: str
    names: bool
    item_attributes: Iterable[str]
    reasons: bool


class VersionFields(TypedDict, total=False):
    """Lists the keywords that choose a model's version."""

    version: str
    label: str


class EncodeFields(SubjectFields, VersionFields, total=False):
    """Lists the keywords of `Client.encode`."""

    placement: str


class SimilarFields(ListFields, VersionFields, total=False):
    """Lists the keywords of `Client.similar_items`."""

    relation: Literal["substitutes", "complements"]
    visitor_id: str


class RecommendFields(SubjectFields, ListFields, VersionFields, total=False):
    """Lists the keywords of `Client.recommend`."""


def recommend_request(model: str, **fields: Unpack[RecommendFields]) -> ranker_pb2.RecommendRequest:
    """Returns the request that `Client.recommend` would send, for `Client.batch_recommend`."""
    return ranker_pb2.RecommendRequest(model=model, **message_fields(fields))


def similar_request(model: str, item_id: str, **fields: Unpack[SimilarFields]) -> ranker_pb2.SimilarItemsRequest:
    """Returns the request that `Client.similar_items` sends."""
    visitor_id = fields.pop("visitor_id", "")
    return ranker_pb2.SimilarItemsRequest(model=model, item_id=item_id, visitor_id=visitor_id, **message_fields(fields))


def message_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Sorts flat keyword arguments into a request's nested messages."""
    nested: dict[str, Any] = {}
    if fields.get("mode") is not None and fields.get("x") is not None:
        raise InputError("give a mode or an x, not both")
    if fields.get("version") and fields.get("label"):
        raise InputError("give a version or a label, not both")
    for name, value in fields.items():
        if value is None:
            continue
        if name in ("session", "history", "exclude", "allow", "item_attributes"):
            if isinstance(value, str):
                raise InputError(
                    f"{name} takes a list of {'names' if name == 'item_attributes' else 'ids'}, not one string"
                )
            value = list(value)
        match name:
            case "session" if not all(isinstance(event, str) for event in value):
                nested.setdefault("subject", {})["session_events"] = list(map(_event, value))
            case "session" | "user_id" | "visitor_id" | "attributes":
                nested.setdefault("subject", {})[name] = value
            case "history":
                nested.setdefault("subject", {})[name] = list(map(_event, value))
            case "mode" | "scoring":
                nested.setdefault("novelty", {})[name] = value.upper()
            case "x" | "pool" | "order_by_relevance":
                nested.setdefault("novelty", {})[name] = value
            case "allow" if not value:
                # On the wire an empty list means "no restriction", the opposite of what was asked.
                raise InputError("allow is empty, so no item could be listed")
            case "exclude" | "allow":
                nested.setdefault("filter", {})[f"{name}_item_ids"] = value
            case "where":
                nested.setdefault("filter", {})["conditions"] = _conditions(value)
            case "exclude_seen":
                nested.setdefault("filter", {})[name] = value.upper()
            case "repeats_only":
                nested.setdefault("filter", {})[name] = value
            case "rules":
                nested[name] = _rules(value)
            case "names" | "reasons" | "item_attributes":
                nested.setdefault("details", {})[name.removeprefix("item_")] = value
            case "relation":
                nested[name] = value.upper()
            case _:
                nested[name] = value
    return nested


def _event(event: Any) -> Any:
    if isinstance(event, str):
        return {"item_id": event}
    if isinstance(event, Mapping) and isinstance(name := event.get("type"), str):
        if name.upper() not in pb.Event.Type.DESCRIPTOR.values_by_name:
            raise InputError(f"an event's type is view, cart or purchase, not {quoted(name)}")
        return {**event, "type": name.upper()}
    return event


def _rules(rules: Any) -> pb.Rules:
    if isinstance(rules, pb.Rules):
        return rules
    try:
        return pb.Rules(**{**rules, "boosts": list(map(_boost, rules.get("boosts", ())))})
    except (TypeError, ValueError) as error:
        raise InputError(
            f"rules takes caps, boosts, pins and diversity, as the protos describe them: {error}"
        ) from error


def _boost(boost: Any) -> Any:
    if not (isinstance(boost, Mapping) and "where" in boost):
        return boost
    return {**{name: own for name, own in boost.items() if name != "where"}, "conditions": _conditions(boost["where"])}


def _conditions(where: Where) -> list[pb.Condition]:
    if not isinstance(where, Mapping):
        return list(where)
    return [_condition(attribute, wanted) for attribute, wanted in where.items()]


def _condition(attribute: str, wanted: Any) -> pb.Condition:
    tests = dict(wanted) if isinstance(wanted, Mapping) else {"any_of": wanted}
    try:
        for name in tests.keys() & {"any_of", "none_of"}:
            tests[name] = [tests[name]] if isinstance(tests[name], str) else list(tests[name])
        condition = pb.Condition(attribute=attribute, **tests)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"where[{attribute!r}] takes a text as it stands in the item file, a list of them, "
            "or a dict with any_of, none_of, at_least or at_most"
        ) from error
    if not tests or tests.get("any_of") == []:
        # On the wire an empty list means "no restriction", the opposite of what was asked.
        raise InputError(f"where[{attribute!r}] is empty, so no item could be listed")
    return condition
