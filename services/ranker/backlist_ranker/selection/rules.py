"""A request's caps, boosts, pins and diversity, checked and turned into arrays."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from backlist import limits
from backlist.bundle.catalogue import Catalogue
from backlist.core.arrays import Floats, Ints, Ragged
from backlist.errors import InputError
from backlist.v1 import types_pb2 as pb
from backlist_ranker.candidates.attributes import Attributes
from backlist_ranker.candidates.caching import cached, cached_by_content

_LARGEST_FACTOR = 1e6
_CACHED_CAPS = 16


class Caps(NamedTuple):
    """Holds the groups that each item is in, one for each capped value that it has, and each group's limit."""

    groups: Ints
    offsets: Ints  # [items + 1], where each item's groups begin.
    limits: Ints  # [groups]


class Boosts(NamedTuple):
    """Holds the logarithm of each item's factor."""

    logs: Floats  # [items]
    largest: float


@dataclass(frozen=True, eq=False)
class Rules:
    """Holds one request's rules in terms of a catalogue's rows."""

    caps: Caps
    boosts: Boosts | None
    pinned: Ints  # Distinct items, in the order of their positions.
    positions: Ints  # Beside `pinned`, counting from 0.
    diversity: float


class RuleBook:
    """Checks and compiles rules for one catalogue. Equal rules mostly give one object, and so are ranked together."""

    def __init__(self, catalogue: Catalogue, attributes: Attributes) -> None:
        self._catalogue, self._attributes, size = catalogue, attributes, 4 * len(catalogue)
        # Returns the rules, or None if they ask for nothing. It raises InputError for wrong ones.
        self.compiled = cached_by_content(self._compiled, pb.Rules, size)
        # Requests that differ only in their pins share these two.
        self._caps = cached(self._new_caps, _CACHED_CAPS)
        self._boosts = cached_by_content(self._new_boosts, pb.Rules, size)

    def _compiled(self, message: pb.Rules) -> Rules | None:
        if not 0 <= message.diversity <= 1:
            raise InputError(f"diversity must be from 0 to 1, not {message.diversity}")
        if not (message.caps or message.boosts or message.pins or message.diversity):
            return None
        limits.check_size("caps", len(message.caps), limits.MAX_CAPS)
        caps = self._caps(tuple((cap.attribute, cap.at_most) for cap in message.caps))
        boosts = self._boosts(pb.Rules(boosts=message.boosts)) if message.boosts else None
        positions, items = np.array(self._pins(message), np.int64).reshape(-1, 2).T.copy()
        return Rules(caps, boosts, items, positions, message.diversity)

    def _new_caps(self, caps: tuple[tuple[str, int], ...]) -> Caps:
        groups, bounds = Ragged.empty(len(self._catalogue)), np.empty(0, np.int64)
        for name, at_most in caps:
            if at_most < 1:
                raise InputError(f"a cap's at_most must be 1 or more, not {at_most}: a filter leaves items out")
            attribute = self._attributes[name]
            groups = groups.beside(Ragged(attribute.by_item.values + len(bounds), attribute.by_item.offsets))
            bounds = np.append(bounds, np.full(len(attribute.values), at_most))
        return Caps(groups.values, groups.offsets, bounds)

    def _new_boosts(self, message: pb.Rules) -> Boosts:
        self._attributes.check([condition for boost in message.boosts for condition in boost.conditions])
        logs, largest = np.zeros(len(self._catalogue), np.float32), math.log(_LARGEST_FACTOR)
        for boost in message.boosts:
            if not 1 / _LARGEST_FACTOR <= boost.factor <= _LARGEST_FACTOR:
                raise InputError(f"a boost's factor must be from 0.000001 to 1,000,000, not {boost.factor}")
            if not boost.conditions:
                raise InputError("a boost needs a condition")
            logs[reduce(np.logical_and, map(self._attributes.meeting, boost.conditions))] += math.log(boost.factor)
        return Boosts(logs.clip(-largest, largest, out=logs), float(logs.max()))

    def _pins(self, message: pb.Rules) -> list[tuple[int, int]]:
        limits.check_size("pins", len(message.pins), limits.MAX_PINS)
        pins: dict[int, int] = {}
        for pin in message.pins:
            if not 1 <= pin.position <= limits.MAX_PAGED_ITEMS:
                raise InputError(f"a pin's position must be from 1 to {limits.MAX_PAGED_ITEMS:,}, not {pin.position}")
            if (item := self._catalogue.rows.get(pin.item_id)) is not None and item not in pins.values():
                pins.setdefault(pin.position - 1, item)
        return sorted(pins.items())
