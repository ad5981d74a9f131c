"""Embeds users for the rating methods. A query joins up to three parts: rating factors, clusters and a graph filter."""

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.embedders import GraphFilter, RatingFoldIn, UserClusters
from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged
from backlist.core.attributes import AttributeCoder
from backlist.core.histories import history_weights, weighted_sums
from backlist.core.ids import UNKNOWN
from backlist.core.kernels import kernel
from backlist.core.queries import Subjects
from backlist_encoder.embedders.users import UserEmbedder

# Beside clusters, a short history's graph filter counts for less: it counts fully from about this many items on.
_FILTER_PRIOR_ITEMS = 2


class RatingsEmbedder(UserEmbedder):
    """Works a user out from their whole rated history, exactly as training would with the items held fixed."""

    def __init__(self, bundle: Bundle, part: RatingFoldIn) -> None:
        super().__init__(bundle)
        assert bundle.ratings is not None
        self._bundle, self._part, self._ratings = bundle, part, bundle.ratings
        self._coder = AttributeCoder(bundle.clusters.attribute_columns if bundle.clusters else {})
        # [items, spaces, factors], with one space for all users or one for each cluster.
        self._spaces = bundle.ratings.vectors.reshape(
            len(bundle.ratings.vectors), -1, bundle.ratings.variances.shape[1]
        )

    def fold_in(self, subjects: Subjects) -> tuple[Floats, Floats, Mask]:
        """Returns each subject's vector and state, and whether it has a history or a known attribute."""
        histories, ratings = self._histories.rated(subjects)
        known, liking, memberships = histories.lengths > 0, self._liking(ratings), None
        if clusters := self._bundle.clusters:
            memberships, described = self._memberships(clusters, subjects, histories, liking.clip(0))
            known |= described
        factors, state = self._rating_factors(histories, ratings, memberships)
        parts = [factors] if self._part.with_factors else []
        if memberships is not None and self._part.with_clusters:
            parts.append(memberships)
        if graph_filter := self._bundle.graph_filter:
            parts.append(self._filtered(graph_filter, histories, liking))
            if clusters:
                parts[-1] *= (histories.lengths / (histories.lengths + _FILTER_PRIOR_ITEMS))[:, np.newaxis]
        return np.hstack(parts), state, known

    def _liking(self, ratings: Floats) -> Floats:
        """Returns how much each rated item draws the user toward its neighbours: 1, or less for a low rating."""
        if (curve := self._part.liking_curve) is None:
            return np.ones(len(ratings), np.float32)
        return np.where(np.isnan(ratings), 1, np.interp(ratings, *curve)).astype(np.float32)

    def _filtered(self, graph_filter: GraphFilter, histories: Ragged, liking: Floats) -> Floats:
        """It sums the last part of the items' own vectors, which saves a second table as large."""
        weights = history_weights(histories.offsets, graph_filter.recency)
        weights *= liking * graph_filter.item_scales.take(histories.values)
        sums = weighted_sums(histories.values, histories.offsets, weights, self._bundle.items.vectors)
        filtered: Floats = sums[:, -len(graph_filter.direction_scales) :] * graph_filter.direction_scales
        return filtered

    def _memberships(
        self, clusters: UserClusters, subjects: Subjects, histories: Ragged, liking: Floats
    ) -> tuple[Floats, Mask]:
        """Applies naive Bayes to attributes and items. It also flags the subjects that gave a known attribute."""
        logs = clusters.user_logs[subjects.users] * (subjects.users != UNKNOWN)[:, np.newaxis]
        described = np.zeros(len(subjects), bool)
        for row, attributes in enumerate(subjects.attributes or []):
            if columns := [column for pair in attributes.items() if (column := self._coder.column(*pair)) is not None]:
                logs[row], described[row] = clusters.attribute_logs[columns].sum(0), True
        logs += clusters.size_logs + weighted_sums(histories.values, histories.offsets, liking, clusters.item_logs)
        shares = np.exp(logs - logs.max(1, keepdims=True))
        return shares / shares.sum(1, keepdims=True), described

    def _rating_factors(self, histories: Ragged, ratings: Floats, memberships: Floats | None) -> tuple[Floats, Floats]:
        """Returns the posterior mean of each user's factors, and the state: those, then any variances."""
        model, clusters, count = self._ratings, self._bundle.clusters, len(histories)
        separate = self._part.separate_clusters
        spaces = memberships.argmax(1) if memberships is not None and separate else np.zeros(count, np.int64)
        precisions, pulls = _evidence(
            histories.values, histories.offsets, ratings, spaces, self._spaces, model.variances
        )
        prior = 1 / model.prior_variances
        covariances = np.linalg.inv(precisions / model.noise + np.diag(prior))
        pulls /= model.noise
        if memberships is not None and clusters and clusters.factor_priors is not None:
            pulls += prior * (memberships @ clusters.factor_priors)
        blocks = np.zeros((count, *self._spaces.shape[1:]), np.float32)
        blocks[np.arange(count), spaces] = np.column_stack([np.matvec(covariances, pulls), np.ones(count)])
        factors = blocks.reshape(count, -1)
        if separate:
            return factors, factors
        variances = covariances.diagonal(axis1=1, axis2=2)
        return factors, np.column_stack([factors, variances, np.zeros(count)]).astype(np.float32)


@kernel
def _evidence(
    items: Ints, offsets: Ints, ratings: Floats, spaces: Ints, vectors: Floats, variances: Floats
) -> tuple[Array, Array]:
    """Builds the normal equations of each history's ratings. A vector's last number is the same for all users."""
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
