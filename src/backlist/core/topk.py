"""Top-k selection by a binary heap or by a histogram, for use inside other kernels.

A heap is the first `size` entries of two equally long arrays, with its worst entry first. Of equal scores the lower
item wins, so the result never depends on the order of arrival.
"""

import numpy as np

from backlist.core.arrays import Array, Floats, Ints
from backlist.core.kernels import kernel

_BINS = 512


@kernel
def push(items: Array, scores: Floats, size: int, item: int, score: np.float32) -> int:
    """Offers an item to a heap, which drops its worst entry once it is full. Returns the new size."""
    if size == len(items):
        if _is_worse(items[0], scores[0], item, score):
            _sift_down(items, scores, size, item, score)
        return size
    place = size
    while place > 0 and _is_worse(item, score, items[(place - 1) // 2], scores[(place - 1) // 2]):
        items[place], scores[place] = items[(place - 1) // 2], scores[(place - 1) // 2]
        place = (place - 1) // 2
    items[place], scores[place] = item, score
    return size + 1


@kernel
def sort_heap(items: Array, scores: Floats, size: int) -> None:
    """Puts a heap's entries in order, best first."""
    for end in range(size - 1, 0, -1):
        item, score = items[end], scores[end]
        items[end], scores[end] = items[0], scores[0]
        _sift_down(items, scores, end, item, score)


@kernel
def highest(keys: Floats, count: int) -> Ints:
    """Returns the places of the `count` highest finite keys, in no order.

    A histogram finds most of them several times as fast as a heap, which mispredicts a branch at every level.
    """
    high, low = np.float32(-np.inf), np.float32(np.inf)
    for key in keys:
        high, low = max(high, key), min(low, key if key > -np.inf else low)
    width = np.float32((_BINS - 1) / np.maximum(high - low, 1e-12))
    bins, sizes = np.empty(len(keys), np.uint16), np.zeros(_BINS + 1, np.int32)
    for place, key in enumerate(keys):
        bins[place] = (high - key) * width if key > -np.inf else _BINS
    for own in bins:
        sizes[own] += 1
    last, room = 0, count  # The last bin that is taken, and how many of its keys.
    while last < _BINS - 1 and sizes[last] < room:
        last, room = last + 1, room - int(sizes[last])
    places, size, edge_keys, edge = np.empty(count + 1, np.int64), 0, np.empty(room, np.float32), 0
    edge_places = np.empty(room, np.int64)
    for place, own in enumerate(bins):
        places[size], size = place, size + int(own < last)
        if own == last and room:
            edge = push(edge_places, edge_keys, edge, place, keys[place])
    for at in range(edge):
        places[size + at] = edge_places[at]
    return places[: size + edge]


@kernel
def _sift_down(items: Array, scores: Floats, size: int, item: int, score: np.float32) -> None:
    """Puts an item in place of the root."""
    place = 0
    while 2 * place + 1 < size:
        left, right = 2 * place + 1, min(2 * place + 2, size - 1)
        child = right if _is_worse(items[right], scores[right], items[left], scores[left]) else left
        if not _is_worse(items[child], scores[child], item, score):
            break
        items[place], scores[place] = items[child], scores[child]
        place = child
    items[place], scores[place] = item, score


@kernel
def _is_worse(item: int, score: np.float32, other: int, other_score: np.float32) -> bool:
    return bool((score < other_score) | ((score == other_score) & (item > other)))


@kernel
def dot(vectors: Floats, row: int, item_vectors: Floats, item: int) -> np.float32:
    """Returns the inner product of two rows, which is the score that most heaps are filled by."""
    total = np.float32(0)
    for dimension in range(vectors.shape[1]):
        total += vectors[row, dimension] * item_vectors[item, dimension]
    return total
