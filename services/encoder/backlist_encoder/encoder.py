"""Turns subjects into queries, for any kind of model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from backlist.core import novelty
from backlist.core.queries import Embeddings, Queries, Subjects
from backlist.bundle import Bundle
from backlist.errors import BundleError
from backlist.core.histories import Histories
from backlist.v1 import types_pb2 as pb
from backlist.rpc.converters import UnknownIds, read_subjects
from backlist_encoder.embedders.linear_fold_in import LinearFoldInEncoder
from backlist_encoder.embedders.ratings import RatingsEncoder
from backlist_encoder.embedders.session_graph import SessionGraphEncoder


class Embedder(Protocol):
    """The serving half of a method."""

    def embed(self, subjects: Subjects) -> Embeddings: ...


EMBEDDERS: dict[str, Callable[[Bundle], Embedder]] = {
    "session-graph": SessionGraphEncoder,
    "linear-fold-in": LinearFoldInEncoder,
    "ratings": RatingsEncoder,
}


class Encoder:
    def __init__(self, bundle: Bundle) -> None:
        manifest = bundle.manifest
        if manifest.encoder not in EMBEDDERS:
            raise BundleError(
                f"{bundle.model}/{bundle.version} needs the encoder {manifest.encoder!r}: upgrade Backlist"
            )
        self.bundle = bundle
        self._embedder = EMBEDDERS[manifest.encoder](bundle)
        self._histories = Histories(bundle)
        self._rarities = bundle.arrays["item_rarities"]
        self._prior = (manifest.ranking.population_mean, manifest.ranking.population_spread, novelty.PRIOR_ITEMS)
        self.encode_messages(
            [pb.Subject(session=[*bundle.item_ids[:2], bundle.item_ids[0]])]
        )  # Compiles now, not in the first call.

    def encode(self, subjects: Subjects) -> Queries:
        seen, last = self._histories.seen(subjects)
        profiles = novelty.profiles(seen.values, seen.offsets, self._rarities, *self._prior)
        disliked = self._histories.disliked(subjects)
        return Queries(self._embedder.embed(self._evidence(subjects)), seen, last, disliked, profiles)

    def _evidence(self, subjects: Subjects) -> Subjects:
        """A model without ratings takes every event for interest, so it is not shown the dislikes."""
        if subjects.ratings is None or "item_rating_vectors" in self.bundle.arrays:
            return subjects
        items = subjects.items.where(~(subjects.ratings < self.bundle.manifest.dislikes_below))
        return replace(subjects, items=items, ratings=None)

    def encode_messages(self, messages: Sequence[pb.Subject], deadline: float = math.inf) -> tuple[Queries, UnknownIds]:
        subjects, unknown = read_subjects(self.bundle, messages)
        return self.encode(subjects), unknown

    def block(self, item_ids: frozenset[str]) -> None:
        """Blocked items still count in histories, so only the ranker has anything to do."""
