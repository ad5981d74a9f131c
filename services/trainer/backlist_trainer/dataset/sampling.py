"""Draws items that a user has not chosen, as negatives for training and for evaluation."""

import numpy as np

from backlist.core.arrays import Ints, Ragged
from backlist.core.kernels import kernel

# Rejection sampling gives up after this many tries, for the user who has seen nearly everything.
_TRIES = 100


def sorted_rows(rows: Ragged) -> Ragged:
    """Sorts each row, as `unseen_items` needs."""
    return Ragged(rows.values[np.lexsort((rows.values, rows.row_of_value))], rows.offsets)


def unseen_items(
    seen: Ragged, users: Ints, choices: Ints, count: int, random: np.random.Generator, *, distinct: bool = False
) -> Ints:
    """Draws [users, count] of the `choices` uniformly, but for each user's row of `seen`, which must be sorted.

    With `distinct`, a row has no item twice, and the caller must make sure that there are enough.
    """
    return _unseen_items(seen.values, seen.offsets, users, choices, count, random, distinct)


@kernel
def _unseen_items(
    items: Ints, offsets: Ints, users: Ints, choices: Ints, count: int, random: np.random.Generator, distinct: bool
) -> Ints:
    drawn = np.empty((len(users), count), np.int64)
    drawn_for = np.full(len(choices) if distinct else 0, -1)
    for row, user in enumerate(users):
        seen = items[offsets[user] : offsets[user + 1]]
        for place in range(count):
            tries = 0
            while distinct or tries < _TRIES:
                tries += 1
                choice = int(random.random() * len(choices))
                drawn[row, place] = choices[choice]
                at = np.searchsorted(seen, choices[choice])
                if (at == len(seen) or seen[at] != choices[choice]) and not (distinct and drawn_for[choice] == row):
                    if distinct:
                        drawn_for[choice] = row
                    break
    return drawn
