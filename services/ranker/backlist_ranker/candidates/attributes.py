"""The item file's attributes, indexed both ways, and the items that meet a condition."""

import math
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property, reduce

import numpy as np

from backlist import limits
from backlist.bundle.catalogue import Catalogue
from backlist.core.arrays import Array, Ints, Mask, Ragged
from backlist.core.attributes import as_number
from backlist.core.kernels import kernel
from backlist.errors import InputError, quoted
from backlist.v1.types_pb2 import Condition
from backlist_ranker.candidates.caching import cached_by_content


class Attribute:
    """Holds one column. Its values are numbered, with those that are numbers first and in order."""

    def __init__(self, items_by_value: dict[str, list[int]], items: int) -> None:
        values, numbers = list(items_by_value), np.array([as_number(value) for value in items_by_value])
        order = np.argsort(numbers, kind="stable")
        self.values = [values[at] for at in order.tolist()]
        self.numbers = numbers[order[: np.count_nonzero(~np.isnan(numbers))]].data
        self._rows, self._count = {value: row for row, value in enumerate(self.values)}, items
        self._items = Ragged.of([items_by_value[value] for value in self.values])

    @cached_property
    def by_item(self) -> Ragged:
        """The numbers of each item's values."""
        return Ragged.grouped(self._items.values, self._items.row_of_value, self._count).distinct()

    def of(self, item: int) -> list[str]:
        """Returns an item's values."""
        return [self.values[value] for value in self.by_item[item].tolist()]

    def with_any_of(self, values: Iterable[str]) -> Mask:
        """Flags the items that have one of these values."""
        rows = np.array([row for value in values if (row := self._row_of(value)) is not None], np.int64)
        return _flagged(self._items.values, self._items.offsets[rows], self._items.offsets[rows + 1], self._count)

    def between(self, low: float, high: float) -> Mask:
        """Flags the items that have a number within these bounds."""
        ends = self._items.offsets[[bisect_left(self.numbers, low), bisect_right(self.numbers, high)]]
        return _flagged(self._items.values, ends[:1], ends[1:], self._count)

    def _row_of(self, value: str) -> int | None:
        """The reader composes accents, and an app may send them as its own database spells them."""
        return self._rows.get(value if value in self._rows else unicodedata.normalize("NFC", value))


class Attributes:
    """Checks and applies conditions on one catalogue's attributes."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._count = len(catalogue)
        self._by_name = {name: Attribute(values, self._count) for name, values in catalogue.attributes.items()}
        # The flags of the items that meet a condition. They are shared, and must not be changed.
        self.meeting = cached_by_content(self._meeting, Condition, self._count)
        nothing = np.empty(0, np.int64)
        _flagged(nothing, nothing, nothing, 1)  # The kernel compiles now, and not in the first call.

    def __getitem__(self, name: str) -> Attribute:
        """Returns a column, or raises InputError."""
        if name not in self._by_name:
            known = ", ".join(list(self._by_name)[:20]) or "none, as it was trained without --items"
            raise InputError(f"the model has no item attribute {quoted(name)}; it has: {known}")
        return self._by_name[name]

    def check(self, conditions: list[Condition]) -> None:
        """Raises InputError for conditions that are past a limit, or that the catalogue cannot answer."""
        limits.check_size("conditions", len(conditions), limits.MAX_ATTRIBUTES)
        values = sum([len(condition.any_of) + len(condition.none_of) for condition in conditions])
        limits.check_size("values in conditions", values, limits.MAX_FILTER_IDS)
        for condition in conditions:
            attribute = self[condition.attribute]
            if math.isnan(condition.at_least) or math.isnan(condition.at_most):
                raise InputError("a condition's bound cannot be NaN")
            if not attribute.numbers and _is_bounded(condition):
                raise InputError(f"the attribute {quoted(condition.attribute)} holds no numbers, so it takes no bound")

    def _meeting(self, condition: Condition) -> Mask:
        attribute, tests = self[condition.attribute], []
        if condition.none_of:
            tests.append(~attribute.with_any_of(condition.none_of))
        if condition.any_of:
            tests.append(attribute.with_any_of(condition.any_of))
        if _is_bounded(condition):
            low = condition.at_least if condition.HasField("at_least") else -np.inf
            tests.append(attribute.between(low, condition.at_most if condition.HasField("at_most") else np.inf))
        return reduce(np.logical_and, tests) if tests else np.ones(self._count, bool)


def _is_bounded(condition: Condition) -> bool:
    return condition.HasField("at_least") or condition.HasField("at_most")


@kernel
def _flagged(items: Array, starts: Ints, stops: Ints, count: int) -> Mask:
    flags = np.zeros(count, np.bool_)
    for at in range(len(starts)):
        for position in range(np.uint64(starts[at]), np.uint64(stops[at])):
            flags[np.uint64(items[position])] = True
    return flags
