"""Turns subjects into queries, for any kind of model."""

import math
from collections.abc import Sequence
from typing import Protocol, assert_never

from backlist.bundle import Bundle
from backlist.bundle.embedders import LinearFoldIn, RatingFoldIn, SessionNetwork
from backlist.core import novelty
from backlist.core.arrays import Ragged
from backlist.core.queries import Embeddings, Queries, Subjects
from backlist.rpc.converters import UnknownIds
from backlist.rpc.subjects import read_subjects
from backlist.v1 import types_pb2 as pb
from backlist_encoder.embedders.linear_fold_in import LinearFoldInEmbedder
from backlist_encoder.embedders.ratings import RatingsEmbedder
from backlist_encoder.embedders.session_graph import SessionGraphEmbedder

# A rating is low if it lies in this bottom share of its scale, as one star of five does.
_LOW_SHARE = 0.2


class _Embedder(Protocol):
    def embed(self, subjects: Subjects) -> Embeddings: ...


def _embedder(bundle: Bundle) -> _Embedder:
    match part := bundle.embedder:
        case SessionNetwork():
            return SessionGraphEmbedder(bundle, part)
        case LinearFoldIn():
            return LinearFoldInEmbedder(bundle, part)
        case RatingFoldIn():
            return RatingsEmbedder(bundle, part)
        case _:
            assert_never(part)


class Encoder:
    """Embeds subjects with one version's embedder, and adds what each has seen and disliked."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self._embedder = _embedder(bundle)
        ranking, ids = bundle.manifest.ranking, bundle.catalogue.ids
        self._prior = (ranking.population_mean, ranking.population_spread, novelty.PRIOR_ITEMS)
        # The kernels compile now, and not in the first call.
        self.encode_messages([pb.Subject(session=[*ids[:2], ids[0]], history=[pb.Event(item_id=ids[0])] * 2)])

    def encode(self, subjects: Subjects) -> Queries:
        """Returns each subject's query."""
        histories = self.bundle.histories
        seen, last = histories.seen(subjects)
        profiles = novelty.profiles(seen.values, seen.offsets, self.bundle.catalogue.rarities, *self._prior)
        embeddings = self._embedder.embed(self._evidence(subjects))
        disliked, low_rated = histories.disliked(subjects), self._low_rated(subjects)
        return Queries(embeddings, seen, last, disliked, profiles, low_rated, subjects.users, subjects.session.lengths)

    def encode_messages(self, messages: Sequence[pb.Subject], deadline: float = math.inf) -> tuple[Queries, UnknownIds]:
        """Returns each subject's query and its unknown ids. Only a remote encoder has a use for the deadline."""
        subjects, unknown = read_subjects(self.bundle, messages)
        return self.encode(subjects), unknown

    def block(self, item_ids: frozenset[str]) -> None:
        """Does nothing: blocked items still count in histories."""

    def _low_rated(self, subjects: Subjects) -> Ragged:
        """Finds the items that a rating model's neighbour and content terms must pass over."""
        bundle = self.bundle
        if bundle.ratings is None or not bundle.has_proposing_terms:
            return Ragged.empty(len(subjects))
        lowest, highest = bundle.ratings.lowest, bundle.ratings.highest
        return bundle.histories.rated_up_to(subjects, lowest + _LOW_SHARE * (highest - lowest))

    def _evidence(self, subjects: Subjects) -> Subjects:
        """A model without ratings takes every event for interest, so it is not shown the dislikes."""
        if subjects.ratings is None or self.bundle.ratings:
            return subjects
        disliked = subjects.ratings < self.bundle.manifest.dislikes_below
        return subjects.with_history(~disliked) if disliked.any() else subjects
