"""The parts that any model can have: item vectors, their index and novelty, users' vectors and item-to-item tables."""

from dataclasses import dataclass

import numpy as np

from backlist.bundle.part import Part, Sizes, array, blob, ragged
from backlist.core.arrays import Array, Floats, Ints, Ragged


@dataclass(kw_only=True, eq=False)
class ItemVectors(Part):
    """Holds the vectors whose inner product with a query's is an item's logit."""

    vectors: Floats = array(np.float32, "items", "dimensions")
    similarity_weights: Floats = array(np.float32, "dimensions")  # How much each counts in the cosine of two items.


@dataclass(kw_only=True, eq=False)
class SearchIndex(Part):
    """Holds the FAISS index of the live items' vectors. The manifest says how to search it."""

    rows: Ints = array(np.int64, "indexed items", rows_of="items")  # The item of each of FAISS's ids.
    serialized: bytes = blob("faiss")


@dataclass(kw_only=True, eq=False)
class LongTail(Part):
    """Holds each item's novelty under `LONG_TAIL`."""

    novelty: Floats = array(np.float32, "items")  # Above 0, and at most 1.
    # Whether the index has the items' offsets as two more dimensions. Without them the dial only reranks a pool.
    indexed: bool


@dataclass(kw_only=True, eq=False)
class UserVectors(Part):
    """Holds the query of each trained user who has no fresh events."""

    vectors: Floats = array(np.float32, "users", "dimensions")
    states: Floats | None = array(np.float32, "users", "state numbers", default=None)


@dataclass(kw_only=True, eq=False)
class ItemNeighbours(Part):
    """Holds each item's nearest items, for the item-kNN baseline. Servers do not load it."""

    items: Array = array(np.int32, "items", "neighbours", rows_of="items")
    similarities: Array = array(np.float16, "items", "neighbours")  # 0 where an item has no more neighbours.


@dataclass(kw_only=True, eq=False)
class Complements(Part):
    """Holds the items that are bought together with each item, and are not just like it."""

    items: Ragged = ragged(np.int32, "items", rows_of="items")
    strengths: Floats = array(np.float32, "complement entries")  # Beside `items.values`; about a share of baskets.

    def check(self, name: str, sizes: Sizes) -> None:
        """Also requires a strength for each entry."""
        sizes.bind("complement entries", len(self.items.values), name)
        super().check(name, sizes)
