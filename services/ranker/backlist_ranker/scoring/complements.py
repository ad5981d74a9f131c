"""Scores the items that are bought together with an item."""

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Floats, Ints, Mask, Ragged
from backlist_ranker.candidates.filters import Eligible
from backlist_ranker.candidates.retrieval import Candidates
from backlist_ranker.candidates.spreading import Proposals, SparseRows, spread
from backlist_ranker.candidates.steering import PLAIN

# A bestseller's share of the recent sales counts this much beside the table, so that bestsellers only fill a list up.
_BESTSELLER_WEIGHT = 1e-3


class ComplementScorer:
    """Reads the bundle's table of complements."""

    def __init__(self, bundle: Bundle, offsets: Floats) -> None:
        part, popularity = bundle.complements, bundle.catalogue.recent_popularity
        self._table = SparseRows(part.items.values, part.items.offsets, part.strengths) if part else SparseRows.empty(0)
        self._popularity, self._weight = popularity, np.float32(_BESTSELLER_WEIGHT / popularity.sum())
        self._offsets, self._temperature = offsets, np.float32(bundle.manifest.ranking.temperature)

    def has_any(self, items: Ints) -> Mask:
        """Flags the items that have been in a basket with others."""
        flags: Mask = self._table.offsets[items + 1] > self._table.offsets[items]
        return flags

    def score(
        self, sources: Ragged, bestsellers: Candidates, hidden: Ragged, eligible: Eligible, size: int
    ) -> tuple[Candidates, Floats]:
        """Adds the best complements of each row of `sources` to the bestsellers, and returns the logits of all."""
        weights = (1 / np.repeat(sources.lengths, sources.lengths)).astype(np.float32)
        proposals = Proposals(2 * size, 1.0, 0.0, PLAIN, self._offsets, hidden, eligible)
        candidates, scores = spread(
            SparseRows(sources.values, sources.offsets, weights), self._table, bestsellers, proposals
        )
        return candidates, self._temperature * np.log(scores + self._weight * self._popularity[candidates.items.values])
