"""The simple alternatives that a model has to beat: the bestsellers, and item-kNN."""

from dataclasses import dataclass

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.parts import ItemNeighbours
from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged
from backlist.core.kernels import kernel
from backlist.core.topk import push, sort_heap

NEIGHBOURS = 50
# Counting pairs is quadratic in a history's length, so only its latest items count.
_LONGEST_HISTORY = 500
_SHRINKAGE = 5
# In a session, each click counts this much of the next.
_SESSION_DECAY = 0.7


@dataclass
class Ranked:
    """Holds a list for each case. Only the first `sizes[row]` entries of a row count."""

    items: Ints  # [cases, count]
    sizes: Ints  # [cases]


def item_neighbours(histories: Ragged, items: int) -> ItemNeighbours:
    """Finds each item's nearest items, by the shrunk cosine of who chose them. `histories` hold no repeats."""
    histories = histories.latest(_LONGEST_HISTORY)
    users = Ragged.grouped(histories.values, histories.row_of_value, items)
    neighbours, similarities = _neighbours(histories.values, histories.offsets, users.values, users.offsets)
    return ItemNeighbours(items=neighbours, similarities=similarities.astype(np.float16))


def baseline_lists(bundle: Bundle, histories: Ragged, hidden: Ragged, count: int) -> dict[str, Ranked]:
    """Returns the bestsellers' and item-kNN's lists for these histories."""
    assert bundle.baseline is not None
    items, similarities = bundle.baseline.items, bundle.baseline.similarities.astype(np.float32).ravel()
    table = Ragged(items.ravel(), items.shape[1] * np.arange(len(items) + 1))
    return {
        name: neighbour_lists(bundle, table, similarities, own, hidden, count)
        for name, own in (("popularity", Ragged.empty(len(histories))), ("item-knn", histories))
    }


def neighbour_lists(
    bundle: Bundle, table: Ragged, strengths: Floats, histories: Ragged, hidden: Ragged, count: int
) -> Ranked:
    """Ranks by the sum of each history's rows of a table, whose entries have these strengths, and then by clicks."""
    catalogue, live = bundle.catalogue, np.flatnonzero(bundle.catalogue.live)
    popular = live[np.argsort(-catalogue.clicks[live], kind="stable")]
    decay = 1.0 if bundle.audience == "users" else _SESSION_DECAY
    subjects = (histories.values, histories.offsets), (hidden.values, hidden.offsets)
    return Ranked(*_lists(*subjects, (table.values, table.offsets, strengths), catalogue.live, popular, decay, count))


@kernel
def _neighbours(histories: Ints, history_offsets: Ints, users: Ints, user_offsets: Ints) -> tuple[Array, Floats]:
    items = len(user_offsets) - 1
    neighbours, similarities = (np.zeros((items, NEIGHBOURS), np.int32), np.zeros((items, NEIGHBOURS), np.float32))
    roots = np.sqrt(user_offsets[1:] - user_offsets[:-1]).astype(np.float32)
    totals, touched = np.zeros(items, np.float32), np.empty(items + 1, np.int64)
    for item in range(items):
        count = 0
        for user in users[user_offsets[item] : user_offsets[item + 1]]:
            for other in histories[history_offsets[user] : history_offsets[user + 1]]:
                count = _add(totals, touched, count, other, 1.0)
        for other in touched[:count]:
            totals[other] /= roots[item] * roots[other] + _SHRINKAGE
        _take_best(totals, touched[:count], neighbours[item], similarities[item])
    return neighbours, similarities


@kernel
def _lists(
    histories: tuple[Ints, Ints],
    hidden: tuple[Ints, Ints],
    table: tuple[Array, Ints, Floats],
    live: Mask,
    popular: Ints,
    decay: float,
    count: int,
) -> tuple[Ints, Ints]:
    """The neighbours of each history, filled up with the most popular items."""
    items, sizes = (np.zeros((len(histories[1]) - 1, count), np.int64), np.zeros(len(histories[1]) - 1, np.int64))
    totals, touched = np.zeros(len(live), np.float32), np.empty(len(live) + 1, np.int64)
    scores, (neighbours, starts, strengths) = np.empty(count, np.float32), table
    for row in range(len(items)):
        own_hidden = hidden[0][hidden[1][row] : hidden[1][row + 1]]
        size, weight = 0, 1.0
        for item in histories[0][histories[1][row] : histories[1][row + 1]][::-1]:
            for entry in range(starts[item], starts[item + 1]):
                if strengths[entry] > 0 and live[neighbours[entry]]:
                    size = _add(totals, touched, size, neighbours[entry], weight * strengths[entry])
            weight = max(weight * decay, 1e-6)
        for place, item in enumerate(popular[: count + len(own_hidden)]):
            size = _add(totals, touched, size, item, 1e-12 / (1 + place))
        for item in own_hidden:
            totals[item] = 0
        sizes[row] = _take_best(totals, touched[:size], items[row], scores)
    return items, sizes


@kernel
def _add(totals: Floats, touched: Ints, count: int, item: int, amount: float) -> int:
    """Returns the new count. With a branch here, numba would count references to both arrays at each call."""
    touched[count] = item  # So `touched` needs one place to spare.
    count += int(totals[item] == 0)
    totals[item] += np.float32(amount)
    return count


@kernel
def _take_best(totals: Floats, touched: Ints, items: Array, scores: Floats) -> int:
    """Moves the best totals above 0 into `items` and `scores`, clears all totals, and returns how many."""
    size = 0
    for item in touched:
        if totals[item] > 0 and (size < len(items) or totals[item] >= scores[0]):
            size = push(items, scores, size, item, totals[item])
        totals[item] = 0
    sort_heap(items, scores, size)
    return size
