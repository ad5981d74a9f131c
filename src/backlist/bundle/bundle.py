"""One version of a model in memory: its manifest and its typed parts."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from backlist.bundle.catalogue import Catalogue, Timelines, Users
from backlist.bundle.embedders import Embedder, GraphFilter, SessionNetwork, UserClusters
from backlist.bundle.manifest import Manifest
from backlist.bundle.part import Part, Sizes
from backlist.bundle.parts import Complements, ItemNeighbours, ItemVectors, LongTail, SearchIndex, UserVectors
from backlist.bundle.ratings import RatingModel
from backlist.bundle.rescorers import Rescorer
from backlist.bundle.terms import ContentTerm, NeighbourTerm, PopularityTerm, RepeatTerm
from backlist.bundle.upkeep import Journal, Listing, Trends
from backlist.core.arrays import Floats, Ints
from backlist.core.choices import Audience
from backlist.core.histories import Histories


@dataclass(kw_only=True, eq=False)
class ModelParts:
    """Holds the parts that a method fits. A part is checked after those that stand above it."""

    items: ItemVectors
    user_vectors: UserVectors | None = None
    ratings: RatingModel | None = None
    clusters: UserClusters | None = None
    graph_filter: GraphFilter | None = None
    embedder: Embedder
    rescorer: Rescorer | None = None
    trends: Trends | None = None  # None in a server.

    def named(self) -> Iterator[tuple[str, Part]]:
        """Yields each part that is present, with its field's name."""
        return ((own.name, part) for own in fields(self) if isinstance(part := getattr(self, own.name), Part))

    def select(self, axis: str, rows: Ints, count: int) -> Self:
        """Keeps these of the `count` items or users in every part."""
        parts: dict[str, Any] = {name: part.select(axis, rows, count) for name, part in self.named()}
        return replace(self, **parts)

    def padded(self, axis: str, count: int) -> Self:
        """Lengthens every part's arrays to `count` items or users. The caller fills them, and adds the ids."""
        parts: dict[str, Any] = {name: part.padded(axis, count) for name, part in self.named()}
        return replace(self, **parts)


@dataclass(kw_only=True, eq=False)
class Bundle(ModelParts):
    """Holds everything that the encoder and the ranker need to serve one version."""

    manifest: Manifest
    catalogue: Catalogue
    users: Users = field(default_factory=Users.none)
    timelines: Timelines | None = None  # Only for a model of sessions that knows users.
    long_tail: LongTail
    neighbour_term: NeighbourTerm | None = None
    content_term: ContentTerm | None = None
    popularity_term: PopularityTerm | None = None
    repeat_term: RepeatTerm | None = None
    complements: Complements | None = None  # Only where the log has baskets or purchases.
    index: SearchIndex | None = None  # None only while the trainer builds it.
    baseline: ItemNeighbours | None = None  # None in a server, and so are the next two.
    listing: Listing | None = None  # None in format 1.
    journal: Journal | None = None  # Only an update has one.
    model: str = ""
    version: str = ""

    @property
    def audience(self) -> Audience:
        """Whether the model was trained on sessions' next clicks or on users' items."""
        return "sessions" if isinstance(self.embedder, SessionNetwork) else "users"

    @property
    def trained_version(self) -> str:
        """The version that this one is an update of, or else its own."""
        return self.manifest.update.trained if self.manifest.update else self.version

    @property
    def dimensions(self) -> int:
        """The length of a query's vector."""
        return int(self.items.vectors.shape[1])

    @property
    def state_width(self) -> int:
        """The length of a query's state."""
        states = self.user_vectors.states if self.user_vectors else None
        return 0 if states is None else int(states.shape[1])

    @property
    def has_proposing_terms(self) -> bool:
        """Whether it has a term that reads a subject's items, and so proposes candidates beside the index."""
        return bool(self.neighbour_term or self.content_term)

    def item_offsets(self) -> Floats:
        """Returns what a search may add to an item's inner product, [items, 2]: its bias, and its log novelty."""
        biases = self.popularity_term.biases if self.popularity_term else np.zeros(len(self.catalogue), np.float32)
        return np.column_stack([biases, np.log(self.long_tail.novelty)])

    @cached_property
    def histories(self) -> Histories:
        """Joins the trained users' items with a subject's fresh events."""
        return Histories(self.users.seen, self.users.ratings, self.users.disliked, self.manifest.dislikes_below)

    def amend(self, **changes: Any) -> None:
        """Changes fields of the manifest."""
        self.manifest = self.manifest.model_copy(update=changes)

    def amend_ranking(self, **changes: Any) -> None:
        """Changes fields of the manifest's `ranking`."""
        self.amend(ranking=self.manifest.ranking.model_copy(update=changes))

    def check(self, *, with_index: bool = True) -> None:
        """Raises ValueError unless the parts fit together."""
        sizes = Sizes(items=len(self.catalogue), users=len(self.users))
        sizes["state numbers"] = self.state_width
        for name, part in self.named():
            try:
                part.check(name, sizes)
            except KeyError as error:
                raise ValueError(f"{name} needs a part that has {error.args[0]}") from error
        if with_index and self.index is None:
            raise ValueError("it lacks its index")
        if bool(self.users.ids) != bool(self.user_vectors if self.audience == "users" else self.timelines):
            raise ValueError("its users do not go with its users' vectors or timelines")
        if self.audience == "users" and not self.users.ids:
            raise ValueError("it lacks its users")

    def drop_serialized(self) -> None:
        """Frees the index's and the networks' bytes, once FAISS and ONNX Runtime hold their own copies."""
        for _, part in self.named():
            vars(part).update({name: b"" for name, value in vars(part).items() if isinstance(value, bytes)})
