"""Scores retrieved candidates afresh, for the models whose score is no inner product."""

import math

import numpy as np

from backlist.core.arrays import Floats, Ints, kernel
from backlist.core.queries import Embeddings
from backlist.bundle import RESCORER_FILE, Bundle
from backlist.core.onnx import Network
from backlist_ranker.candidates.retrieval import ScoredCandidates

# Bounds the memory of one pass through the network.
_PAIRS_PER_PASS = 4096


class Rescorer:
    """By the bundle's network if it has one, and else by how likely each item is to be liked."""

    def __init__(self, bundle: Bundle) -> None:
        self._arrays, self._depth = bundle.arrays, bundle.manifest.rescore_depth
        self._network = Network(bundle.blobs[RESCORER_FILE]) if RESCORER_FILE in bundle.blobs else None

    def depth(self, pool: int) -> int:
        """How many candidates to retrieve for a pool."""
        return max(self._depth, 2 * pool)

    def rescore(self, queries: Embeddings, candidates: ScoredCandidates, size: int) -> ScoredCandidates:
        if self._network:
            return candidates.reordered(self._by_network(self._network, queries.state, candidates), size)
        arrays = self._arrays
        ratings = (arrays["item_rating_vectors"], arrays["item_rating_variances"])
        scores = _times_liking(
            candidates.items,
            candidates.logits,
            queries.state,
            *ratings,
            arrays["liked_from"][0],
            arrays["rating_noise"][0],
        )
        return candidates.reordered(scores, size)

    def _by_network(self, network: Network, state: Floats, candidates: ScoredCandidates) -> Floats:
        step = max(1, _PAIRS_PER_PASS // candidates.items.shape[1])
        passes = (
            {
                "state": state[start : start + step],
                "features": self._arrays["item_features"][candidates.items[start : start + step]],
                "products": candidates.logits[start : start + step, :, np.newaxis],
            }
            for start in range(0, len(state), step)
        )
        return np.concatenate([network(inputs)["scores"] for inputs in passes])


@kernel
def _times_liking(
    items: Ints, products: Floats, state: Floats, vectors: Floats, variances: Floats, liked_from: float, noise: float
) -> Floats:
    """Each positive product, times the chance of a rating above `liked_from`. A state is a mean, then its variances."""
    scores, size = products.copy(), vectors.shape[1]
    for row in range(len(items)):
        for place, item in enumerate(items[row]):
            rating, variance = np.float32(0), noise
            for at in range(size):
                user, user_variance = state[row, at], state[row, size + at]
                rating += user * vectors[item, at]
                variance += vectors[item, at] ** 2 * user_variance + variances[item, at] * (user**2 + user_variance)
            if products[row, place] > 0:
                # A caller's own query may hold any numbers.
                scores[row, place] *= 0.5 + 0.5 * math.erf((rating - liked_from) / math.sqrt(2 * max(variance, noise)))
    return scores
