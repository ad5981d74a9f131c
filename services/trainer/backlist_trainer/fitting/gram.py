"""Counts how often items share a history: the strongest entries of the weighted Gram matrix, X'X."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Ragged
from backlist.core.kernels import kernel

# Counting pairs is quadratic in a history's length, so only its latest items count.
LONGEST_HISTORY = 500
# A history counts by its length to this power, and an item is close by its Gram entry times its reach to this power.
_DISCOUNT = -0.35
_RIDGE, _RIDGE_SHARE = 16.0, 0.3
_ROWS_PER_PASS = 2048


class Rows(NamedTuple):
    """Holds consecutive rows of a sparse matrix."""

    columns: Array  # [entries], int32
    values: Floats  # [entries]
    lengths: Ints  # [rows]


def discounts(histories: Ragged) -> Floats:
    """Returns how much each history counts."""
    weights: Floats = (np.maximum(histories.lengths, 1) ** _DISCOUNT).astype(np.float32)
    return weights


def diagonal(histories: Ragged, items: int) -> Array:
    """Returns the Gram matrix's diagonal."""
    return np.bincount(histories.values, discounts(histories)[histories.row_of_value], items)


def ridged(plain: Array) -> Floats:
    """Adds the regression's ridge to a diagonal."""
    return ((1 + _RIDGE_SHARE) * plain + _RIDGE).astype(np.float32)


def gram_rows(
    histories: Ragged,
    items: int,
    rows: range,
    width: int,
    each: Callable[..., Iterable[Any]] = map,
    weights: Floats | None = None,
) -> Iterator[Rows]:
    """Yields these rows, a few at a time and at most `width` entries of each. `each` may map on several threads.

    Each history counts by its `weights`, or else by its length's discount.
    """
    users = Ragged.grouped(histories.values, histories.row_of_value, items)
    weights = discounts(histories) if weights is None else weights
    tables = (histories.values, histories.offsets, users.values, users.offsets, weights, discounts(users))
    starts = rows[::_ROWS_PER_PASS]
    return map(Rows._make, each(partial(_gram_rows, *tables, width), starts, [*starts[1:], rows.stop]))


@kernel
def _gram_rows(
    histories: Array,
    history_offsets: Ints,
    users: Ints,
    user_offsets: Ints,
    weights: Floats,
    scales: Floats,
    width: int,
    start: int,
    stop: int,
) -> tuple[Array, Floats, Ints]:
    """Builds these rows of the weighted X'X, less its diagonal: their strongest entries by `scales`, in order."""
    columns = np.empty((stop - start) * width, np.int32)
    values, lengths, end = np.empty(len(columns), np.float32), np.zeros(stop - start, np.int64), 0
    totals, touched = np.zeros(len(scales), np.float32), np.empty(len(scales) + 1, np.int32)
    for item in range(start, stop):
        count = 0
        for user in users[user_offsets[item] : user_offsets[item + 1]]:
            for position in range(history_offsets[user], history_offsets[user + 1]):
                other = histories[position]
                touched[count] = other
                count += totals[other] == 0
                totals[other] += weights[user]
        totals[item] = 0
        others, kept = touched[:count], min(max(count - 1, 0), width)
        keys = -totals[others] * scales[others]
        strongest = np.argpartition(keys, kept)[:kept] if kept else np.arange(0)
        for other in others[strongest[np.argsort(keys[strongest])]]:
            columns[end], values[end] = other, totals[other]
            end += 1
        totals[others], lengths[item - start] = 0, kept
    return columns[:end].copy(), values[:end].copy(), lengths
