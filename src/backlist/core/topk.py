"""Top-k selection by a binary heap, for use inside other kernels.

A heap is the first `size` entries of two equally long arrays, with its worst entry first. Of equal scores the lower
item wins, so the result never depends on the order of arrival.
"""

import numpy as np

from backlist.core.arrays import Array, Floats, kernel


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
