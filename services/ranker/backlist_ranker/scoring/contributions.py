"""Finds which of a subject's own items add most to each listed item's logit."""

from typing import NamedTuple

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Floats, Ints, kernel
from backlist.core.ids import UNKNOWN
from backlist.core.topk import dot
from backlist_ranker.scoring.pairs import Pairs
from backlist_ranker.scoring.terms import Evidence, Terms

# Only this many of a subject's latest items can be reasons, which bounds a request's work.
LATEST_SOURCES = 100
# The second reason must add at least this share of what the first does.
_SECOND_SHARE = 0.5
# The regression of a query's vector on its items' vectors: its passes, and its ridge as a share of a squared length.
_PASSES, _RIDGE = 4, 0.3


class Contributors(NamedTuple):
    """Holds the two own items that add most to each listed item."""

    items: Ints  # [queries, places, 2]; UNKNOWN where there is none.
    effects: Floats  # [queries, places], what the first adds.

    @classmethod
    def sole(cls, items: Ints, places: int) -> Contributors:
        """Makes each of these items the only reason for its whole list."""
        own = np.full((len(items), places, 2), UNKNOWN)
        own[:, :, 0] = items[:, np.newaxis]
        return cls(own, np.full(own.shape[:2], np.inf, np.float32))


class Contributions:
    """Splits the neighbour term, the content term and the inner product among a subject's items.

    The two terms are sums over those items. The query's vector need not be one, so it is regressed on their vectors.
    """

    def __init__(self, bundle: Bundle, terms: Terms) -> None:
        self._terms, self._vectors, self._weights = terms, bundle.items.vectors, bundle.items.similarity_weights

    def strongest(self, vectors: Floats, evidence: Evidence, listed: Ints) -> Contributors:
        """Returns the contributors of `listed`, [queries, places]. An item is never its own."""
        pairs = Pairs(evidence.interests.distinct().latest(LATEST_SOURCES), listed)
        own = (pairs.sources.values, pairs.sources.offsets)
        effects = sum(
            self._terms.effects(evidence, pairs), _of_product(vectors, self._vectors, self._weights, *own, listed)
        )
        return Contributors(*_strongest(effects, *own, listed))


@kernel
def _of_product(
    queries: Floats, vectors: Floats, weights: Floats, sources: Ints, offsets: Ints, listed: Ints
) -> Floats:
    """Fits each query as a sum of its sources with no negative share, by coordinate descent from the latest."""
    effects, shares = np.zeros((len(sources), listed.shape[1]), np.float32), np.zeros(len(sources), np.float32)
    own, rest = np.empty((LATEST_SOURCES, vectors.shape[1]), np.float32), np.empty((1, vectors.shape[1]), np.float32)
    for row in range(len(queries)):
        start, count = offsets[row], offsets[row + 1] - offsets[row]
        for dimension in range(len(weights)):
            rest[0, dimension] = queries[row, dimension]
        for at in range(count):
            for dimension in range(len(weights)):
                own[at, dimension] = vectors[sources[start + at], dimension] * (weights[dimension] > 0)
        for step in range(_PASSES * count):
            at = count - 1 - step % count
            square, share = dot(own, at, own, at) + np.float32(1e-12), shares[start + at]
            change = np.float32(max((dot(rest, 0, own, at) / square - _RIDGE * share) / (1 + _RIDGE), -share))
            shares[start + at] += change
            for dimension in range(len(weights)):
                rest[0, dimension] -= change * own[at, dimension]
        for at in range(count):
            for place in range(listed.shape[1] if shares[start + at] > 0 else 0):
                effects[start + at, place] = shares[start + at] * dot(own, at, vectors, listed[row, place])
    return effects


@kernel
def _strongest(effects: Floats, sources: Ints, offsets: Ints, listed: Ints) -> tuple[Ints, Floats]:
    items, firsts = np.full((len(listed), listed.shape[1], 2), UNKNOWN), np.zeros(listed.shape, np.float32)
    for row in range(len(listed)):
        for place in range(listed.shape[1]):
            first = second = np.float32(0)
            for at in range(offsets[row], offsets[row + 1]):
                if sources[at] == listed[row, place] or effects[at, place] <= second:
                    continue
                second, items[row, place, 1] = effects[at, place], sources[at]
                if second > first:
                    first, second = second, first
                    items[row, place, 0], items[row, place, 1] = sources[at], items[row, place, 0]
            firsts[row, place] = first
            if second < _SECOND_SHARE * first:
                items[row, place, 1] = UNKNOWN
    return items, firsts
