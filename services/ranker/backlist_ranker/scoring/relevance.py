"""Gives each candidate its logit, as the sum of the score's terms, and keeps the most relevant as the pool."""

from dataclasses import dataclass

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Array, Floats, Ints, Ragged, kernel, offsets_of
from backlist.core.queries import Embeddings
from backlist.core.topk import dot, push, sort_heap
from backlist_ranker.candidates.retrieval import Candidates


@dataclass(slots=True)
class ScoredCandidates:
    """Holds each query's pool, most relevant first. Only the first `sizes[row]` entries of a row count."""

    items: Ints  # [queries, pool], catalogue rows.
    logits: Floats  # [queries, pool]
    sizes: Ints  # [queries]

    @classmethod
    def best(cls, candidates: Candidates, logits: Floats, size: int) -> "ScoredCandidates":
        """Keeps each query's `size` best candidates. `logits` stands beside `candidates.items.values`."""
        items = candidates.items
        return cls(*_best(items.values, logits, items.offsets[:-1], items.offsets[1:], size))

    def reordered(self, logits: Floats, size: int) -> "ScoredCandidates":
        """Keeps the `size` best of each row by other logits, [queries, pool]."""
        width = self.items.shape[1]
        starts = np.arange(0, self.items.size, width)
        return ScoredCandidates(
            *_best(self.items.ravel(), logits.ravel(), starts, starts + self.sizes, min(size, width))
        )

    def as_candidates(self) -> Candidates:
        """Returns the pools' items, without boosts, to be scored anew."""
        items = self.items[np.arange(self.items.shape[1]) < self.sizes[:, np.newaxis]]
        return Candidates(Ragged(items, offsets_of(self.sizes)), np.zeros(len(items), np.float32))

    def replace(self, rows: Array, others: "ScoredCandidates") -> None:
        """Overwrites these rows."""
        self.items[rows], self.logits[rows], self.sizes[rows] = others.items, others.logits, others.sizes


class RelevanceScorer:
    """Scores candidates by their inner product and boost, and then by the bundle's rescorer if it has one."""

    def __init__(self, bundle: Bundle) -> None:
        self._item_vectors = bundle.items.vectors
        self._log_popularity = np.log(bundle.catalogue.recent_popularity)
        self._rescore = bundle.rescorer and bundle.rescorer.load(bundle.ratings)
        self._rescore_depth = bundle.rescorer.depth if bundle.rescorer else 0

    def depth(self, size: int) -> int:
        """Returns how many of the largest inner products it needs to see for a pool of this size."""
        return max(self._rescore_depth, 2 * size) if self._rescore else size

    def score(
        self, queries: Embeddings, candidates: Candidates, size: int, terms: Floats | None = None
    ) -> ScoredCandidates:
        """Returns each query's pool. `terms` has what the other terms add to each candidate."""
        if terms is not None:
            return ScoredCandidates.best(candidates, self.method_logits(queries, candidates) + terms, size)
        pool = self.by_product(queries, candidates, self.depth(size))
        return pool.reordered(self._rescore(queries.state, pool.items, pool.logits), size) if self._rescore else pool

    def method_logits(self, queries: Embeddings, candidates: Candidates) -> Floats:
        """Returns the method's own logit of every candidate."""
        logits, items = product_logits(queries, self._item_vectors, candidates), candidates.items
        if not (self._rescore and len(logits)):
            return logits
        lengths = items.lengths
        filled = np.arange(lengths.max()) < lengths[:, np.newaxis]
        padded_items, padded = np.zeros(filled.shape, np.int64), np.zeros(filled.shape, np.float32)
        padded_items[filled], padded[filled] = items.values, logits
        return self._rescore(queries.state, padded_items, padded)[filled]

    def by_product(self, queries: Embeddings, candidates: Candidates, size: int) -> ScoredCandidates:
        """Returns each query's best candidates before any rescoring."""
        return ScoredCandidates.best(candidates, product_logits(queries, self._item_vectors, candidates), size)

    def by_popularity(self, candidates: Candidates, size: int) -> ScoredCandidates:
        """Returns the fallback's pools."""
        return ScoredCandidates.best(candidates, self._log_popularity[candidates.items.values], size)


def product_logits(queries: Embeddings, item_vectors: Floats, candidates: Candidates) -> Floats:
    """Returns each candidate's inner product with its query, plus its boost."""
    items = candidates.items
    return _product_logits(queries.vectors, item_vectors, items.values, items.offsets, candidates.boosts)


@kernel
def _product_logits(vectors: Floats, item_vectors: Floats, items: Ints, offsets: Ints, boosts: Floats) -> Floats:
    logits = np.empty(len(items), np.float32)
    for row in range(len(vectors)):
        for position in range(offsets[row], offsets[row + 1]):
            logits[position] = dot(vectors, row, item_vectors, items[position]) + boosts[position]
    return logits


@kernel
def _best(candidates: Ints, scores: Floats, starts: Ints, stops: Ints, size: int) -> tuple[Ints, Floats, Ints]:
    items, logits = np.zeros((len(starts), size), np.int64), np.zeros((len(starts), size), np.float32)
    sizes = np.zeros(len(starts), np.int64)
    for row in range(len(starts)):
        own_items, own_logits, kept = items[row], logits[row], 0
        for position in range(starts[row], stops[row]):
            if kept < size or scores[position] >= own_logits[0]:
                kept = push(own_items, own_logits, kept, candidates[position], scores[position])
        sort_heap(own_items, own_logits, kept)
        sizes[row] = kept
    return items, logits, sizes
