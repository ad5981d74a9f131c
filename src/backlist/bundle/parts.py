"""The parts that every kind of model can have: item vectors, their index and novelty, users' vectors, a baseline."""

from dataclasses import dataclass

import numpy as np

from backlist.bundle.part import Part, array, blob
from backlist.core.arrays import Array, Floats, Ints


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
