"""Gives each candidate its logit, as the sum of the score's terms, and keeps the most relevant as the pool."""

from dataclasses import dataclass

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged, offsets_of
from backlist.core.kernels import kernel
from backlist.core.queries import Embeddings
from backlist.core.topk import dot, push, sort_heap
from backlist_ranker.candidates.retrieval import Candidates
from backlist_ranker.candidates.steering import Tilt


@dataclass(slots=True)
class ScoredCandidates:
    """Holds each query's pool, most relevant first. Only the first `sizes[row]` entries of a row count."""

    items: Ints  # [queries, pool], catalogue rows.
    logits: Floats  # [queries, pool]
    sizes: Ints  # [queries]

    @classmethod
    def best(cls, candidates: Candidates, logits: Floats, size: int) -> ScoredCandidates:
        """Keeps each query's `size` best candidates. `logits` stands beside `candidates.items.values`."""
        items = candidates.items
        return cls(*_best(items.values, logits, items.offsets[:-1], items.offsets[1:], size))

    @classmethod
    def best_tilted(
        cls, candidates: Candidates, logits: Floats, size: int, offsets: Floats, tilt: Tilt
    ) -> ScoredCandidates:
        """Keeps the best by the logit plus the tilt's share of log novelty. They still stand in order of relevance."""
        if not tilt.novelty:
            return cls.best(candidates, logits, size)
        items = candidates.items
        return cls(*_best_tilted(items.values, logits, items.offsets, size, offsets, tilt.novelty))

    @classmethod
    def blank(cls, count: int, width: int) -> ScoredCandidates:
        """Makes empty pools."""
        return cls(np.zeros((count, width), np.int64), np.zeros((count, width), np.float32), np.zeros(count, np.int64))

    def reordered(self, logits: Floats, size: int) -> ScoredCandidates:
        """Keeps the `size` best of each row by other logits, [queries, pool]."""
        width = self.items.shape[1]
        starts = np.arange(0, self.items.size, width)
        return ScoredCandidates(
            *_best(self.items.ravel(), logits.ravel(), starts, starts + self.sizes, min(size, width))
        )

    def stretched(self, temperature: float) -> ScoredCandidates:
        """Scales each row's logits until the odds of its first item and its last are as Zipf's law has them."""
        spans = self.logits[:, 0] - self.logits[np.arange(len(self.sizes)), np.maximum(self.sizes - 1, 0)]
        factors = temperature * np.log(np.maximum(self.sizes, 1)) / np.where(spans > 0, spans, np.inf)
        logits = (self.logits - self.logits[:, :1]) * factors[:, np.newaxis].astype(np.float32)
        return ScoredCandidates(self.items, logits, self.sizes)

    def widened(self, width: int) -> ScoredCandidates:
        """Returns the same pools, with room for this many items."""
        if width == self.items.shape[1]:
            return self
        wide = ScoredCandidates.blank(len(self.sizes), width)
        wide.replace(np.arange(len(self.sizes)), self)
        return wide

    def as_candidates(self) -> Candidates:
        """Returns the pools' items, without boosts, to be scored anew."""
        items = self.items[self.filled]
        return Candidates(Ragged(items, offsets_of(self.sizes)), np.zeros(len(items), np.float32))

    def merged(self, others: ScoredCandidates) -> ScoredCandidates:
        """Returns the union of each query's two pools."""
        own, theirs = (Candidates(one.as_candidates().items, one.logits[one.filled]) for one in (self, others))
        union = own.merged(theirs)
        return ScoredCandidates.best(union, union.boosts, int(union.items.lengths.max(initial=1)))

    def replace(self, rows: Array, others: ScoredCandidates) -> None:
        """Overwrites these rows with pools that are no wider."""
        own = (rows, slice(others.items.shape[1]))
        self.items[own], self.logits[own], self.sizes[rows] = others.items, others.logits, others.sizes

    @property
    def filled(self) -> Mask:
        """Flags the entries that count."""
        filled: Mask = np.arange(self.items.shape[1]) < self.sizes[:, np.newaxis]
        return filled


class RelevanceScorer:
    """Scores candidates by their inner product and boost, and then by the bundle's rescorer if it has one."""

    def __init__(self, bundle: Bundle, offsets: Floats) -> None:
        self._item_vectors, self._offsets = bundle.items.vectors, offsets
        self._rescore = bundle.rescorer and bundle.rescorer.load(bundle.ratings)
        self._rescore_depth = bundle.rescorer.depth if bundle.rescorer else 0

    def depth(self, size: int) -> int:
        """Returns how many of the largest inner products it needs to see for a pool of this size."""
        return max(self._rescore_depth, 2 * size) if self._rescore else size

    def score(
        self, queries: Embeddings, candidates: Candidates, size: int, tilt: Tilt, terms: Floats | None = None
    ) -> ScoredCandidates:
        """Returns each query's pool. `terms` has what the other terms add to each candidate."""
        if terms is not None or tilt.novelty:
            logits = self.method_logits(queries, candidates)
            logits = logits if terms is None else logits + terms
            return ScoredCandidates.best_tilted(candidates, logits, size, self._offsets, tilt)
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


@kernel
def _best_tilted(
    candidates: Ints, logits: Floats, bounds: Ints, size: int, offsets: Floats, novelty_weight: float
) -> tuple[Ints, Floats, Ints]:
    rows = len(bounds) - 1
    chosen, keys, stops = np.zeros((rows, size), np.int64), np.empty(size, np.float32), np.empty(rows, np.int64)
    for row in range(rows):
        kept = 0
        for position in range(bounds[row], bounds[row + 1]):
            key = np.float32(logits[position] + novelty_weight * offsets[candidates[position], 1])
            if kept < size or key >= keys[0]:
                kept = push(chosen[row], keys, kept, position, key)
        stops[row] = row * size + kept
    positions = chosen.ravel() if len(logits) else np.empty(0, np.int64)
    return _best(candidates[positions], logits[positions], np.arange(rows) * size, stops, size)
