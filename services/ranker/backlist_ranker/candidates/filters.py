"""Which items a request permits, whatever the path that lists them."""

from collections.abc import Iterable

import numpy as np

from backlist import limits
from backlist.core.arrays import Array, Ints, Mask, Ragged
from backlist.core.attributes import as_number
from backlist.bundle import Bundle
from backlist.errors import InputError, quoted
from backlist.bundle.manifest import ExcludeSeen
from backlist.v1 import types_pb2 as pb


def items_to_hide(seen: Ragged, last: Ints, disliked: Ragged, exclude_seen: ExcludeSeen) -> Ragged:
    """Each subject's own items that its list may not hold."""
    if exclude_seen == "none":
        return disliked
    return (seen if exclude_seen == "all" else Ragged.of_known(last)).beside(disliked)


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
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._unblocked: Mask | None = None
        self._attributes = {name: _Attribute(table) for name, table in bundle.tables.get("item_attributes", {}).items()}

    def block(self, item_ids: frozenset[str]) -> None:
        """Replaces the items that no request can have."""
        mask = np.ones(len(self._bundle.item_ids), bool)
        mask[self._rows(item_ids)] = False
        self._unblocked = None if mask.all() else mask[: self._bundle.manifest.live_items]

    def check(self, message: pb.Filter) -> None:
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
        """A flag for each live item, or None if all may be listed."""
        unblocked = self._unblocked
        if not (message.exclude_item_ids or message.allow_item_ids or message.conditions):
            return unblocked
        mask = np.full(len(self._bundle.item_ids), not message.allow_item_ids)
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
        mask = mask[: self._bundle.manifest.live_items]
        return mask if unblocked is None else mask & unblocked

    def _rows(self, ids: Iterable[str]) -> list[int]:
        return [row for row in map(self._bundle.item_rows.get, ids) if row is not None]


def _is_bounded(condition: pb.Condition) -> bool:
    return condition.HasField("at_least") or condition.HasField("at_most")


def _keep_only(mask: Mask, items: Ints) -> None:
    kept = mask[items]
    mask[:] = False
    mask[items] = kept
