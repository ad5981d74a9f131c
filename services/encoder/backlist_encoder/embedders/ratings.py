"""Encodes users for the rating methods. A query has up to three parts: rating factors, clusters and exposure."""

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged, kernel
from backlist.core.attributes import AttributeCoder
from backlist.core.queries import UNKNOWN, Subjects
from backlist.bundle import Bundle
from backlist.core.histories import history_weights, weighted_sums
from backlist_encoder.embedders.users import UserEncoder

# A short history says less of a user's exposure: it counts fully from about this many items on.
_EXPOSURE_PRIOR_ITEMS = 2


class RatingsEncoder(UserEncoder):
    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        self._arrays, self._options = bundle.arrays, bundle.manifest.encoder_options
        self._coder = AttributeCoder(bundle.tables.get("user_attributes", {}))
        vectors, size = bundle.arrays["item_rating_vectors"], len(bundle.arrays["prior_variances"]) + 1
        self._spaces = vectors.reshape(len(vectors), -1, size)  # One for all users, or one for each cluster.

    def fold_in(self, subjects: Subjects) -> tuple[Floats, Floats, Mask]:
        histories, ratings = self._histories.rated(subjects)
        known = histories.lengths > 0
        parts: dict[str, Array] = {}
        liking = self._liking(ratings)
        if "cluster_size_logs" in self._arrays:
            parts["clusters"], described = self._memberships(subjects, histories, liking.clip(0))
            known |= described
        parts["rating"], state = self._rating_factors(histories, ratings, parts.get("clusters"))
        if "exposure" in self._options["query"]:
            parts["exposure"] = self._exposure(histories, liking)
            if "clusters" in parts:
                parts["exposure"] *= (histories.lengths / (histories.lengths + _EXPOSURE_PRIOR_ITEMS))[:, np.newaxis]
        return np.hstack([parts[name] for name in self._options["query"]]), state, known

    def _liking(self, ratings: Floats) -> Floats:
        """How much each rated item draws the user toward its neighbours: 1, or less for a low rating."""
        if (curve := self._options.get("liking_curve")) is None:
            return np.ones(len(ratings), np.float32)
        return np.where(np.isnan(ratings), 1, np.interp(ratings, *curve)).astype(np.float32)

    def _exposure(self, histories: Ragged, liking: Floats) -> Floats:
        """From the last part of the items' own vectors, which saves a second table as large."""
        arrays, scales = self._arrays, self._arrays["history_scales"]
        weights = history_weights(histories.offsets, self._options["recency"])
        weights *= liking * arrays["item_history_scales"].take(histories.values)
        sums = weighted_sums(histories.values, histories.offsets, weights, arrays["item_vectors"])
        exposure: Floats = sums[:, -len(scales) :] * scales
        return exposure

    def _memberships(self, subjects: Subjects, histories: Ragged, liking: Floats) -> tuple[Floats, Mask]:
        """By naive Bayes over attributes and items. Also says which subjects gave an attribute that the model knows."""
        arrays = self._arrays
        logs = arrays["user_cluster_logs"][subjects.users] * (subjects.users != UNKNOWN)[:, np.newaxis]
        described = np.zeros(len(subjects), bool)
        for row, attributes in enumerate(subjects.attributes or []):
            if columns := [column for pair in attributes.items() if (column := self._coder.column(*pair)) is not None]:
                logs[row], described[row] = arrays["attribute_cluster_logs"][columns].sum(0), True
        logs += arrays["cluster_size_logs"] + weighted_sums(
            histories.values, histories.offsets, liking, arrays["item_cluster_logs"]
        )
        shares = np.exp(logs - logs.max(1, keepdims=True))
        return shares / shares.sum(1, keepdims=True), described

    def _rating_factors(self, histories: Ragged, ratings: Floats, memberships: Floats | None) -> tuple[Floats, Floats]:
        """The posterior mean of each user's factors and bias, with the items held fixed; and the ranker's state."""
        arrays, count = self._arrays, len(histories)
        separate = memberships is not None and self._options.get("separate_clusters", False)
        spaces = memberships.argmax(1) if memberships is not None and separate else np.zeros(count, np.int64)
        precisions, pulls = _evidence(
            histories.values, histories.offsets, ratings, spaces, self._spaces, arrays["item_rating_variances"]
        )
        noise, prior = arrays["rating_noise"][0], 1 / arrays["prior_variances"]
        covariances = np.linalg.inv(precisions / noise + np.diag(prior))
        pulls /= noise
        if memberships is not None and not separate:
            pulls += prior * (memberships @ arrays["cluster_priors"])
        blocks = np.zeros((count, *self._spaces.shape[1:]), np.float32)
        blocks[np.arange(count), spaces] = np.column_stack([np.matvec(covariances, pulls), np.ones(count)])
        factors = blocks.reshape(count, -1)
        if separate:
            return factors, factors
        return factors, np.column_stack([factors, covariances.diagonal(axis1=1, axis2=2), np.zeros(count)]).astype(
            np.float32
        )


@kernel
def _evidence(
    items: Ints, offsets: Ints, ratings: Floats, spaces: Ints, vectors: Floats, variances: Floats
) -> tuple[Array, Array]:
    """The normal equations of each history's ratings. A vector's last number is the same for all users."""
    size = vectors.shape[2] - 1
    precisions, pulls = np.zeros((len(spaces), size, size)), np.zeros((len(spaces), size))
    for row in range(len(spaces)):
        for position in range(offsets[row], offsets[row + 1]):
            if not np.isnan(ratings[position]):
                vector = vectors[items[position], spaces[row]]
                for one in range(size):
                    pulls[row, one] += vector[one] * (ratings[position] - vector[size])
                    precisions[row, one, one] += variances[items[position], one]
                    for other in range(size):
                        precisions[row, one, other] += vector[one] * vector[other]
    return precisions, pulls
