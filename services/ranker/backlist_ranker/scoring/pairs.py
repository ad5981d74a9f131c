"""Pairs each of a subject's own items with each item of its list, to find out which explains which."""

import numpy as np

from backlist.core.arrays import Floats, Ints, Ragged, kernel
from backlist_ranker.candidates.spreading import SparseRows


class Pairs:
    """Holds the pairs of a batch. A value for each pair is an array of [own items, places in a list]."""

    def __init__(self, sources: Ragged, listed: Ints) -> None:
        """`sources` has each subject's distinct own items, and `listed` is [subjects, places]."""
        self.sources, self.rows, self.listed = sources, sources.row_of_value, listed
        self.flat = Ragged(listed.ravel(), np.arange(0, listed.size + 1, listed.shape[1]))

    def shares(self, history: SparseRows, links: Floats) -> Floats:
        """Returns each pair's share of its listed item's weighted sum of links. `history` has the weights."""
        return _shares(history.pattern.places_in(self.sources), history.values, self.sources.offsets, links)


@kernel
def _shares(places: Ints, history_weights: Floats, offsets: Ints, links: Floats) -> Floats:
    weights, shares = np.zeros(len(links) + 1, np.float32), np.empty_like(links)
    for at, place in enumerate(places):
        weights[place] += history_weights[at]  # One that is no source goes to the spare entry at the end.
    totals = np.empty(links.shape[1], np.float32)
    for row in range(len(offsets) - 1):
        totals[:] = 1e-30
        for source in range(offsets[row], offsets[row + 1]):
            for place in range(len(totals)):
                shares[source, place] = weights[source] * links[source, place]
                totals[place] += shares[source, place]
        for source in range(offsets[row], offsets[row + 1]):
            for place in range(len(totals)):
                shares[source, place] = min(shares[source, place] / totals[place], np.float32(1))
    return shares
