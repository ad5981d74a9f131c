"""Array types that every layer shares, and the decorator for compiled loops."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any, Self, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compiles a loop over arrays. It may call only kernels of its own file: the cache watches no other."""
    # Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
    compiled = numba.njit(nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")(function)
    with suppress(RuntimeError):  # A read-only file system: compile at each start.
        compiled.enable_caching()
    return cast(Function, compiled)


def offsets_of(lengths: Array) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """The positions of all ranges [start, stop) end to end, and where each range begins."""
    lengths = stops - starts
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths), offsets


@dataclass(slots=True)
class Ragged:
    """Rows of integers of unequal length. Row r is `values[offsets[r]:offsets[r + 1]]`."""

    values: Ints
    offsets: Ints

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> Self:
        offsets = np.array([0, *accumulate(map(len, rows))], np.int64)
        return cls(np.fromiter(chain.from_iterable(rows), np.int64), offsets)

    @classmethod
    def of_known(cls, values: Ints) -> "Ragged":
        """A row for each value, which is empty where the value is negative."""
        rows = cls(values, np.arange(len(values) + 1))
        return rows if values.min(initial=0) >= 0 else rows.where(values >= 0)

    @classmethod
    def empty(cls, rows: int) -> Self:
        return cls(np.empty(0, np.int64), np.zeros(rows + 1, np.int64))

    @classmethod
    def grouped(cls, row_of_value: Array, values: Array, rows: int) -> Self:
        """Values keep their order within a row."""
        ordered = values[np.argsort(row_of_value, kind="stable")].astype(np.int64, copy=False)
        return cls(ordered, offsets_of(np.bincount(row_of_value, minlength=rows)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Ints:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def row_of_value(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.lengths)

    def positions(self, rows: Array) -> tuple[Ints, Ints]:
        """Where these rows' values stand, and the offsets that they would have on their own."""
        return spans(self.offsets[rows], self.offsets[rows + 1])

    def take(self, rows: Array) -> "Ragged":
        positions, offsets = self.positions(rows)
        return Ragged(self.values[positions], offsets)

    def beside(self, others: "Ragged") -> "Ragged":
        """Each row, followed by the same row of `others`."""
        if not len(others.values):
            return self
        ends = np.repeat(self.offsets[1:], others.lengths)
        return Ragged(np.insert(self.values, ends, others.values), self.offsets + others.offsets)

    def distinct(self) -> "Ragged":
        """Without repeats. Of equal values in a row, the last stays."""
        return self.where(last_of_equals(self.values, self.offsets))

    def where(self, keep: Mask) -> "Ragged":
        """The same rows, with only the values to keep."""
        return Ragged(self.values[keep], offsets_of(keep)[self.offsets])


@kernel
def last_of_equals(values: Ints, offsets: Ints) -> Mask:
    """Flags each value that does not come again in its row. Values are not negative."""
    flags = np.empty(len(values), np.bool_)
    latest_row = np.full(values.max() + 1 if len(values) else 0, -1, np.int32)
    for row in range(len(offsets) - 1):
        for position in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            flags[position] = latest_row[values[position]] != row
            latest_row[values[position]] = row
    return flags
