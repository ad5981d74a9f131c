"""Predicts ratings, for the methods that model them."""

import numpy as np

from backlist.core.arrays import Floats, Ints, Ragged
from backlist.core.queries import UNKNOWN, Embeddings, Source
from backlist.bundle import Bundle


class Rater:
    """A rating is the inner product of the start of a query's state with an item's rating vector."""

    def __init__(self, bundle: Bundle) -> None:
        self._vectors = bundle.arrays["item_rating_vectors"]
        self._unknown_item = bundle.arrays["unknown_item_rating_vector"]
        # A user with no factors and no bias, who is as likely to be in one cluster's space as in another's.
        spaces = np.zeros_like(self._unknown_item).reshape(-1, len(bundle.arrays["prior_variances"]) + 1)
        spaces[:, -1] = 1 / len(spaces)
        self._unknown_user = spaces.ravel()
        self._lowest, self._highest = bundle.arrays["rating_range"]

    def predict(self, queries: Embeddings, items: Ints) -> Floats:
        """For a row of items for each query."""
        return self._rate(queries.state[:, np.newaxis], self._vectors[items])

    def predict_pairs(self, queries: Embeddings, items: Ragged) -> Floats:
        """For evaluation, which also asks about users and items that the model does not know."""
        known_users, known_items = queries.sources != Source.FALLBACK, items.values != UNKNOWN
        users = np.where(known_users[:, np.newaxis], queries.state[:, : len(self._unknown_user)], self._unknown_user)
        vectors = np.where(known_items[:, np.newaxis], self._vectors[items.values], self._unknown_item)
        return self._rate(users[items.row_of_value], vectors)

    def _rate(self, state: Floats, vectors: Floats) -> Floats:
        ratings: Floats = np.vecdot(state[..., : vectors.shape[-1]], vectors).clip(self._lowest, self._highest)
        return ratings
