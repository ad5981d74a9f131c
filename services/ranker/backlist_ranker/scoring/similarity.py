"""Scores the neighbours of an item by the cosine of their vectors."""

from functools import cached_property

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Floats, Ints
from backlist.core.queries import Embeddings
from backlist_ranker.candidates.retrieval import Candidates
from backlist_ranker.scoring.relevance import product_logits

# Neighbours are retrieved by inner product, this many for each one wanted.
_DEPTH = 8
_LOGITS_PER_COSINE = 12


class Similarity:
    """Turns an item into a query, and its candidates' inner products into cosines."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self.item_vectors, self.weights = bundle.items.vectors, bundle.items.similarity_weights**2

    def depth(self, size: int) -> int:
        """Returns how many of the largest inner products it needs to see for a pool of this size."""
        return _DEPTH * size

    def vectors(self, items: Ints) -> Floats:
        """Returns the query vector of each item."""
        return self.item_vectors[items] * self.weights

    def logits(self, items: Ints, queries: Embeddings, candidates: Candidates) -> Floats:
        """Returns each candidate's scaled cosine with its row's item, whose query is in `queries`."""
        lengths = self.lengths[candidates.items.values] * np.repeat(self.lengths[items], candidates.items.lengths)
        scale = np.float32(_LOGITS_PER_COSINE * self._bundle.manifest.ranking.temperature)
        logits = product_logits(queries, self.item_vectors, candidates)
        logits /= np.maximum(lengths, np.float32(1e-12))
        return logits * scale

    @cached_property
    def lengths(self) -> Floats:
        """The length of each item's vector, as the cosine weighs its dimensions."""
        lengths: Floats = np.sqrt(np.einsum("id,id,d->i", self.item_vectors, self.item_vectors, self.weights))
        return lengths
