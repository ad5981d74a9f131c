"""Maps between ids, which are text, and row numbers."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from backlist.core.arrays import Ints

# The row of an id that a table does not have.
UNKNOWN = -1


def rows_by_id(ids: Sequence[str]) -> dict[str, int]:
    """Returns each id's position."""
    return {one: row for row, one in enumerate(ids)}  # Unlike `dict(zip(...))`, a loop lets other threads run.


def rows_in(ids: Iterable[str], rows: dict[str, int]) -> Ints:
    """Looks each id up in `rows`, and gives UNKNOWN for one that is not there."""
    return np.array([rows.get(one, UNKNOWN) for one in ids], np.int64)


def inverse(rows: Ints, count: int) -> Ints:
    """For each number below `count`, returns its position in `rows`, or UNKNOWN."""
    positions = np.full(count, UNKNOWN, np.int64)
    positions[rows] = np.arange(len(rows))
    return positions


def positions_by_key[Key: Hashable](keys: Iterable[Key]) -> dict[Key, list[int]]:
    """Groups the positions of equal keys, so that like requests of a batch are worked on together."""
    groups = defaultdict(list)
    for position, key in enumerate(keys):
        groups[key].append(position)
    return groups
