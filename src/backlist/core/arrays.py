"""Array types that every layer shares, and operations on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from backlist.core.kernels import kernel

Array = NDArray[Any]
Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


def offsets_of(lengths: Array) -> Ints:
    """Returns where each row of these lengths begins, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def padded(rows: Array, count: int, value: float = 0) -> Array:
    """Returns a copy that is filled up to `count` rows."""
    return np.concatenate([rows, np.full((count - len(rows), *rows.shape[1:]), value, rows.dtype)])


def spans(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Returns the positions of all ranges [start, stop) end to end, and where each range begins."""
    lengths = stops - starts
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths), offsets


@dataclass(slots=True)
class Ragged:
    """Holds rows of integers of unequal length. Row r is `values[offsets[r]:offsets[r + 1]]`."""

    values: Array  # [all values], of an integer type.
    offsets: Ints  # [rows + 1]

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> Self:
        """Makes one from lists."""
        offsets = np.array([0, *accumulate(map(len, rows))], np.int64)
        return cls(np.fromiter(chain.from_iterable(rows), np.int64), offsets)

    @classmethod
    def of_known(cls, values: Ints) -> "Ragged":
        """Makes a row for each value, which is empty where the value is negative."""
        return cls(values, np.arange(len(values) + 1)).known()

    @classmethod
    def of_ranges(cls, values: Array, starts: Ints, stops: Ints) -> Self:
        """Makes a row of each `values[start:stop]`."""
        positions, offsets = spans(starts, stops)
        return cls(values[positions], offsets)

    @classmethod
    def empty(cls, rows: int) -> Self:
        """Makes rows with no values."""
        return cls(np.empty(0, np.int64), np.zeros(rows + 1, np.int64))

    @classmethod
    def grouped(cls, row_of_value: Array, values: Array, rows: int) -> Self:
        """Puts each value in its row, keeping their order."""
        ordered = values[group_order(row_of_value, rows)].astype(np.int64, copy=False)
        return cls(ordered, offsets_of(np.bincount(row_of_value, minlength=rows)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Ints:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> Ints:
        """The length of each row."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def row_of_value(self) -> Ints:
        """The row that each value is in."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def positions(self, rows: Array) -> tuple[Ints, Ints]:
        """Returns where these rows' values stand, and the offsets that they would have on their own."""
        return spans(self.offsets[rows], self.offsets[rows + 1])

    def take(self, rows: Array) -> "Ragged":
        """Returns these rows."""
        positions, offsets = self.positions(rows)
        return Ragged(self.values[positions], offsets)

    def padded(self, count: int) -> "Ragged":
        """Returns the same, filled up with empty rows to `count` rows."""
        return Ragged(self.values, padded(self.offsets, count + 1, self.offsets[-1]))

    def beside(self, others: "Ragged") -> "Ragged":
        """Returns each row followed by the same row of `others`."""
        if not len(others.values):
            return self
        if not len(self.values):
            return others
        ends = np.repeat(self.offsets[1:], others.lengths)
        return Ragged(np.insert(self.values, ends, others.values), self.offsets + others.offsets)

    def order_beside(self, others: "Ragged") -> "Ragged":
        """Does as `beside`, with each value's position among this one's values and then the others'."""
        positions = np.arange(len(self.values) + len(others.values))
        own, theirs = np.split(positions, [len(self.values)])
        return Ragged(own, self.offsets).beside(Ragged(theirs, others.offsets))

    def distinct(self) -> "Ragged":
        """Drops repeats. Of equal values in a row, the last stays."""
        return self.where(last_of_equals(self.values, self.offsets))

    def latest(self, count: int | Ints) -> "Ragged":
        """Keeps the last `count` values of each row."""
        return Ragged.of_ranges(self.values, np.maximum(self.offsets[:-1], self.offsets[1:] - count), self.offsets[1:])

    def renumbered(self, numbers: Array) -> "Ragged":
        """Replaces each value v by `numbers[v]`."""
        return Ragged(numbers[self.values], self.offsets)

    def known(self) -> "Ragged":
        """Drops the negative values, which stand for unknown ids."""
        return self if self.values.min(initial=0) >= 0 else self.where(self.values >= 0)

    def found_in(self, others: "Ragged") -> Mask:
        """Flags each value that the same row of `others` has too."""
        found: Mask = self.places_in(others) >= 0
        return found

    def places_in(self, others: "Ragged") -> Ints:
        """Returns where each value last stands in the same row of `others`, as a place in all their values, or -1."""
        width = int(max(self.values.max(initial=0), others.values.max(initial=0))) + 2  # With room for -1.
        return _places_in(self.values, self.offsets, others.values, others.offsets, width)

    def where(self, keep: Mask) -> "Ragged":
        """Returns the same rows with only the values to keep."""
        return Ragged(self.values[keep], offsets_of(keep)[self.offsets])


def last_of_equals(values: Ints, offsets: Ints) -> Mask:
    """Flags each value that does not come again in its row."""
    flags: Mask = later_repeats(values, offsets) == 0
    return flags


@kernel
def later_repeats(values: Array, offsets: Ints) -> Array:
    """Counts how often each value comes again later in its row. Values are not negative."""
    repeats = np.empty(len(values), np.int32)
    counts = np.zeros(values.max() + 1 if len(values) else 0, np.int32)
    for row in range(len(offsets) - 1):
        for position in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            repeats[position] = counts[values[position]]
            counts[values[position]] += 1
        for position in range(offsets[row], offsets[row + 1]):
            counts[values[position]] = 0
    return repeats


@kernel
def group_order(groups: Array, count: int) -> Ints:
    """Returns a stable argsort of numbers below `count`, by counting sort."""
    ends = np.zeros(count + 1, np.int64)
    for group in groups:
        ends[group + 1] += 1
    for group in range(count):
        ends[group + 1] += ends[group]
    order = np.empty(len(groups), np.int64)
    for position in range(len(groups)):
        order[ends[groups[position]]] = position
        ends[groups[position]] += 1
    return order


@kernel
def first_of_equals(values: Array, offsets: Ints) -> Ints:
    """Returns, for each value, the position at which its row first has it. Values are not negative."""
    firsts, latest = np.empty(len(values), np.int64), np.full(values.max() + 1 if len(values) else 0, -1)
    for row in range(len(offsets) - 1):
        for position in range(offsets[row], offsets[row + 1]):
            if latest[values[position]] < offsets[row]:
                latest[values[position]] = position
            firsts[position] = latest[values[position]]
    return firsts


@kernel
def _places_in(values: Array, offsets: Ints, others: Array, other_offsets: Ints, width: int) -> Ints:
    places, latest = np.empty(len(values), np.int64), np.zeros(width, np.int64)  # One more than the latest place.
    for row in range(len(offsets) - 1):
        for position in range(other_offsets[row], other_offsets[row + 1]):
            latest[others[position]] = position + 1
        for position in range(offsets[row], offsets[row + 1]):
            places[position] = latest[values[position]] - 1 if latest[values[position]] > other_offsets[row] else -1
    return places
