"""Which items a request permits, whatever the path that lists them."""

from collections.abc import Iterable

import numpy as np

from backlist import limits
from backlist.bundle.catalogue import Catalogue
from backlist.core.arrays import Array, Ints, Mask, Ragged
from backlist.core.attributes import as_number
from backlist.errors import InputError, quoted
from backlist.v1 import types_pb2 as pb


class _Attribute:
    def __init__(self, items_by_value: dict[str, list[int]]) -> None:
        self._rows = {value: row for row, value in enumerate(items_by_value)}
        self._items = Ragged.of(list(items_by_value.values()))
        self._numbers = np.array([as_number(value) for value in items_by_value])
        self.has_numbers = not np.isnan(self._numbers).all()

    def items_with(self, values: Iterable[str]) -> Ints:
        return self._items_of(np.array([self._rows[value] for value in values if value in self._rows], np.int64))

    def items_between(self, low: float, high: float) -> Ints:
        return self._items_of(np.flatnonzero((self._numbers >= low) & (self._numbers <= high)))

    def _items_of(self, rows: Array) -> Ints:
        return self._items.take(rows).values


class ItemFilter:
    """Turns a request's filter and the store's block list into a mask of eligible items."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._unblocked: Mask | None = None
        self._attributes = {name: _Attribute(values) for name, values in catalogue.attributes.items()}

    def block(self, item_ids: frozenset[str]) -> None:
        """Replaces the items that no request can have."""
        mask = self._catalogue.live.copy()
        mask[self._rows(item_ids)] = False
        self._unblocked = None if np.array_equal(mask, self._catalogue.live) else mask

    def check(self, message: pb.Filter) -> None:
        """Raises InputError for a filter that is past a limit, or that the catalogue cannot answer."""
        limits.check_size("excluded ids", len(message.exclude_item_ids), limits.MAX_FILTER_IDS)
        limits.check_size("allowed ids", len(message.allow_item_ids), limits.MAX_FILTER_IDS)
        limits.check_size("conditions", len(message.conditions), limits.MAX_ATTRIBUTES)
        values = sum(len(condition.any_of) + len(condition.none_of) for condition in message.conditions)
        limits.check_size("values in conditions", values, limits.MAX_FILTER_IDS)
        for condition in message.conditions:
            if condition.attribute not in self._attributes:
                known = ", ".join(list(self._attributes)[:20]) or "none, as it was trained without --items"
                raise InputError(f"the model has no item attribute {quoted(condition.attribute)}; it has: {known}")
            if np.isnan([condition.at_least, condition.at_most]).any():
                raise InputError("a condition's bound cannot be NaN")
            if _is_bounded(condition) and not self._attributes[condition.attribute].has_numbers:
                raise InputError(f"the attribute {quoted(condition.attribute)} holds no numbers, so it takes no bound")

    def eligible(self, message: pb.Filter) -> Mask | None:
        """Flags the items that may be listed, or returns None if all live ones may."""
        unblocked = self._unblocked
        if not (message.exclude_item_ids or message.allow_item_ids or message.conditions):
            return unblocked
        mask = np.full(len(self._catalogue), not message.allow_item_ids)
        mask[self._rows(message.allow_item_ids)] = True
        mask[self._rows(message.exclude_item_ids)] = False
        for condition in message.conditions:
            attribute = self._attributes[condition.attribute]
            mask[attribute.items_with(condition.none_of)] = False
            if condition.any_of:
                _keep_only(mask, attribute.items_with(condition.any_of))
            if _is_bounded(condition):
                low = condition.at_least if condition.HasField("at_least") else -np.inf
                high = condition.at_most if condition.HasField("at_most") else np.inf
                _keep_only(mask, attribute.items_between(low, high))
        mask &= self._catalogue.live if unblocked is None else unblocked
        return mask

    def _rows(self, ids: Iterable[str]) -> list[int]:
        return [row for row in map(self._catalogue.rows.get, ids) if row is not None]


def _is_bounded(condition: pb.Condition) -> bool:
    return condition.HasField("at_least") or condition.HasField("at_most")


def _keep_only(mask: Mask, items: Ints) -> None:
    kept = mask[items]
    mask[:] = False
    mask[items] = kept
