"""Scores the neighbours of an item by the cosine of their vectors."""

from functools import cached_property

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Floats, Ints
from backlist_ranker.scoring.relevance import ScoredCandidates

# Neighbours are retrieved by inner product, this many for each one wanted.
_DEPTH = 8
_LOGITS_PER_COSINE = 12


class Similarity:
    """Turns an item into a query, and its candidates' inner products into cosines."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._vectors, self._weights = bundle.items.vectors, bundle.items.similarity_weights**2

    def depth(self, size: int) -> int:
        """Returns how many of the largest inner products it needs to see for a pool of this size."""
        return _DEPTH * size

    def vectors(self, items: Ints) -> Floats:
        """Returns the query vector of each item."""
        return self._vectors[items] * self._weights

    def score(self, items: Ints, near: ScoredCandidates, size: int) -> ScoredCandidates:
        """Returns each item's pool, from the inner products of its query."""
        lengths = np.maximum(self._lengths[near.items] * self._lengths[items, np.newaxis], np.float32(1e-12))
        scale = np.float32(_LOGITS_PER_COSINE * self._bundle.manifest.ranking.temperature)
        return near.reordered(near.logits / lengths * scale, size)

    @cached_property
    def _lengths(self) -> Floats:
        lengths: Floats = np.sqrt(np.einsum("id,id,d->i", self._vectors, self._vectors, self._weights))
        return lengths
