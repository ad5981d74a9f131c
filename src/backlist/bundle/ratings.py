"""The part that predicts ratings."""

from dataclasses import dataclass

import numpy as np

from backlist.bundle.part import Part, Sizes, array
from backlist.core.arrays import Floats, Ints, Ragged
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Embeddings, Source


@dataclass(kw_only=True, eq=False)
class RatingModel(Part):
    """Holds a factor model of ratings, on the log's scale.

    A rating is the inner product of the start of a query's state with an item's vector. A user's factors end in their
    bias and a constant 1, and all but that 1 are free. With separate clusters, a vector has such a block for each.
    """

    lowest: float
    highest: float
    noise: float  # The variance of a rating around its prediction.
    vectors: Floats = array(np.float32, "items", "rating numbers")
    variances: Floats = array(np.float32, "items", "factors")
    unknown_item: Floats = array(np.float32, "rating numbers")  # The vector of an item that training never saw.
    prior_variances: Floats = array(np.float32, "free factors")  # Of a user's.

    def check(self, name: str, sizes: Sizes) -> None:
        """Also requires all factors but one to be free."""
        super().check(name, sizes)
        sizes.bind("factors", sizes["free factors"] + 1, name)

    def predict(self, queries: Embeddings, items: Ints) -> Floats:
        """Predicts the ratings of a row of items for each query."""
        return self._rate(queries.state[:, np.newaxis], self.vectors[items])

    def predict_pairs(self, queries: Embeddings, items: Ragged) -> Floats:
        """Predicts a rating for each of `items.values`, also where the user or the item is unknown."""
        # A stranger has no factors and no bias, and is as likely to be in one cluster's space as in another's.
        stranger = np.zeros_like(self.unknown_item).reshape(-1, self.variances.shape[1])
        stranger[:, -1] = 1 / len(stranger)
        known_users, known_items = queries.sources != Source.FALLBACK, items.values != UNKNOWN
        users = np.where(known_users[:, np.newaxis], queries.state[:, : stranger.size], stranger.ravel())
        vectors = np.where(known_items[:, np.newaxis], self.vectors[items.values], self.unknown_item)
        return self._rate(users[items.row_of_value], vectors)

    def _rate(self, state: Floats, vectors: Floats) -> Floats:
        ratings: Floats = np.vecdot(state[..., : vectors.shape[-1]], vectors).clip(self.lowest, self.highest)
        return ratings
