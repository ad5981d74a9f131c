"""Finds which of a subject's own items add most to each listed item's logit."""

from typing import NamedTuple

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Floats, Ints
from backlist.core.ids import UNKNOWN
from backlist.core.kernels import kernel
from backlist.core.topk import dot
from backlist_ranker.scoring.effects import LATEST_SOURCES, Effects
from backlist_ranker.scoring.terms import Evidence, Terms

# The second reason must add at least this share of what the first does.
_SECOND_SHARE = 0.5
# The regression of a query's vector on its items' vectors: its passes, and its ridge as a share of a squared length.
_PASSES, _RIDGE = 3, 1.0
# A score is a share of the pool's, so what an item adds to its whole list counts for this much less.
_COMMON_DISCOUNT = 0.5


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
        effects = Effects(evidence.interests, listed)
        own = (effects.values, effects.sources.values, effects.sources.offsets, listed)
        self._terms.explain(evidence, effects)
        _add_products(*own, vectors, self._vectors, self._weights)
        return Contributors(*_strongest(*own))


@kernel
def _add_products(
    effects: Floats, sources: Ints, offsets: Ints, listed: Ints, queries: Floats, vectors: Floats, weights: Floats
) -> None:
    """Fits each query as a sum of its sources with no negative share, by coordinate descent from the latest."""
    shares = np.zeros(len(sources), np.float32)
    own, rest = np.empty((LATEST_SOURCES, vectors.shape[1]), np.float32), np.empty((1, vectors.shape[1]), np.float32)
    for row in range(len(queries)):
        start, count = offsets[row], offsets[row + 1] - offsets[row]
        for dimension in range(len(weights)):
            rest[0, dimension] = queries[row, dimension]
        for at in range(count):
            for dimension in range(len(weights)):
                own[at, dimension] = vectors[sources[start + at], dimension] * (weights[dimension] > 0)
        for step in range(_PASSES * count):
            at = step % count
            square, share = dot(own, at, own, at) + np.float32(1e-12), shares[start + at]
            change = np.float32(max((dot(rest, 0, own, at) / square - _RIDGE * share) / (1 + _RIDGE), -share))
            shares[start + at] += change
            for dimension in range(len(weights)):
                rest[0, dimension] -= change * own[at, dimension]
        for at in range(count):
            for place in range(listed.shape[1] if shares[start + at] > 0 else 0):
                effects[start + at, place] += shares[start + at] * dot(own, at, vectors, listed[row, place])


@kernel
def _strongest(effects: Floats, sources: Ints, offsets: Ints, listed: Ints) -> tuple[Ints, Floats]:
    items, firsts = np.full((len(listed), listed.shape[1], 2), UNKNOWN), np.zeros(listed.shape, np.float32)
    common = effects.sum(1) * np.float32(_COMMON_DISCOUNT / listed.shape[1])
    for row in range(len(listed)):
        for place in range(listed.shape[1]):
            first = second = np.float32(-np.inf)
            for at in range(offsets[row], offsets[row + 1]):
                effect = effects[at, place]
                if effect - common[at] <= second or effect <= 0 or sources[at] == listed[row, place]:
                    continue
                second, items[row, place, 1] = effect - common[at], sources[at]
                if second > first:
                    first, second, firsts[row, place] = second, first, effect
                    items[row, place, 0], items[row, place, 1] = sources[at], items[row, place, 0]
            if second < _SECOND_SHARE * first:
                items[row, place, 1] = UNKNOWN
    return items, firsts
