"""Exact search, which stands in for the index while the trainer has not built that yet, and then judges it."""

import faiss
import numpy as np
import torch

from backlist.bundle import Bundle
from backlist.core.arrays import Floats, Ints, Mask
from backlist.core.kernels import kernel
from backlist.core.topk import push, sort_heap
from backlist_ranker.candidates.index import Index

_ITEMS_PER_PRODUCT = 4096


class ExactIndex(Index):
    """Searches some rows by matrix products, which for many queries is far faster than a scan for each.

    Unlike FAISS's flat index it needs no copy of the vectors, and its `offsets`, [items, 2], may be replaced.
    """

    def __init__(self, vectors: Floats, offsets: Floats, rows: Ints) -> None:
        self.rows, self._row_of_id, self.oversample = rows, np.append(rows, -1), 1.0
        self._vectors, self.offsets = vectors, offsets

    @classmethod
    def of(cls, bundle: Bundle, among: Mask | None = None) -> ExactIndex:
        """Indexes these of a bundle's items, by default the live ones."""
        rows = np.flatnonzero(bundle.catalogue.live if among is None else among)
        return cls(bundle.items.vectors, bundle.item_offsets(), rows)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of indexed vectors, and their length."""
        return len(self.rows), self._vectors.shape[1] + 2

    def vectors(self, rows: Ints) -> Floats:
        """Returns these items as an index holds them."""
        return np.hstack([self._vectors[rows], self.offsets[rows]])

    def _search(self, vectors: Floats, count: int) -> Ints:
        # Callers search on all cores at once. Unlike NumPy's, torch's products obey this thread's OpenMP limit.
        faiss.omp_set_num_threads(1)
        ids, scores = np.full((len(vectors), count), -1), np.empty((len(vectors), count), np.float32)
        for start in range(0, len(self.rows), _ITEMS_PER_PRODUCT):
            items = self.vectors(self.rows[start : start + _ITEMS_PER_PRODUCT])
            products = (torch.from_numpy(vectors) @ torch.from_numpy(items).T).numpy()
            _offer(ids, scores, products, start, is_last=start + _ITEMS_PER_PRODUCT >= len(self.rows))
        return ids


@kernel
def _offer(ids: Ints, scores: Floats, products: Floats, start: int, is_last: bool) -> None:
    """Offers each row of products, whose ids begin at `start`, to its heap. After the last ones it sorts the heaps."""
    for row in range(len(ids)):
        own_ids, own_scores, size = ids[row], scores[row], min(start, ids.shape[1])
        least = own_scores[0] if size == len(own_ids) else -np.inf
        for place, product in enumerate(products[row]):
            if product > least:
                size = push(own_ids, own_scores, size, start + place, product)
                least = own_scores[0] if size == len(own_ids) else least
        if is_last:
            sort_heap(own_ids, own_scores, size)
