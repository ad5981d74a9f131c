"""Adds names, attributes and reasons to a response's items."""

from collections.abc import Iterator
from itertools import repeat
from typing import NamedTuple

from backlist import limits
from backlist.bundle.catalogue import Catalogue
from backlist.core.arrays import Ints
from backlist.core.ids import UNKNOWN
from backlist.v1 import types_pb2 as pb
from backlist_ranker.candidates.attributes import Attributes
from backlist_ranker.candidates.caching import cached
from backlist_ranker.selection.reasons import LEADING, Cause, Reasons

_CACHED_ITEMS = 20_000


class Details(NamedTuple):
    """Says what each item comes with."""

    names: bool
    attributes: tuple[str, ...]
    reasons: bool


def _serialized(causes: Cause) -> bytes:
    return pb.Item(
        reasons=[pb.Reason(kind=pb.Reason.Kind.Value(str(cause.name))) for cause in causes]
    ).SerializeToString()


_BEFORE, _AFTER = ([_serialized(Cause(own) & part) for own in range(2 ** len(Cause))] for part in (LEADING, ~LEADING))


class DetailWriter:
    """Gives each item's details as a serialized `Item` to merge, which costs far less than setting its fields."""

    def __init__(self, catalogue: Catalogue, attributes: Attributes) -> None:
        self._catalogue, self._attributes = catalogue, attributes
        self._facts = cached(self._new_facts, _CACHED_ITEMS)
        self._own_item = cached(self._new_own_item, _CACHED_ITEMS)

    def read(self, message: pb.Details) -> Details | None:
        """Returns what a request asks for, or None if that is nothing. It raises InputError for a wrong attribute."""
        limits.check_size("attributes to return", len(message.attributes), limits.MAX_ATTRIBUTES)
        details = Details(message.names, tuple(dict.fromkeys(message.attributes[:])), message.reasons)
        for name in details.attributes:
            self._attributes[name]
        return details if any(details) else None

    def serialized(self, items: Ints, details: Details, reasons: Reasons | None) -> Iterator[bytes]:
        """Yields the details of each of these items, [queries, places], row after row."""
        parts: list[Iterator[bytes]] = []
        if details.names or details.attributes:
            parts.append(map(self._facts, items.ravel().tolist(), repeat(details.names), repeat(details.attributes)))
        if reasons:
            causes = reasons.causes.ravel().tolist()
            own_items = (
                map(self._own_item, column, repeat(details.names))
                for column in reasons.own_items.reshape(-1, 2).T.tolist()
            )
            parts += [map(_BEFORE.__getitem__, causes), *own_items, map(_AFTER.__getitem__, causes)]
        return map(b"".join, zip(*parts, strict=True))

    def _new_facts(self, item: int, named: bool, names: tuple[str, ...]) -> bytes:
        facts = pb.Item(name=self._name(item) if named else None)
        for name in names:
            if values := self._attributes[name].of(item):
                facts.attributes[name].values.extend(values)
        return facts.SerializeToString()

    def _new_own_item(self, item: int, named: bool) -> bytes:
        if item == UNKNOWN:
            return b""
        reason = pb.Reason(
            kind=pb.Reason.OWN_ITEM, item_id=self._catalogue.ids[item], item_name=self._name(item) if named else None
        )
        return pb.Item(reasons=[reason]).SerializeToString()

    def _name(self, item: int) -> str | None:
        return self._catalogue.names[item] if self._catalogue.names else None
