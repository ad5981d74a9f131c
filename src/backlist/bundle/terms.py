"""The parts that add terms to any method's logits. A term that validation gave no weight has no part."""

from dataclasses import dataclass

import numpy as np

from backlist.bundle.part import Part, Sizes, array, ragged
from backlist.core.arrays import Array, Floats, Ragged

# What the repeat term reads of each of a subject's own items. All but the first two are logarithms.
REPEAT_FEATURES = (
    "chosen before",
    "in the session",
    "visits",
    "visits, fading slowly",
    "visits, fading fast",
    "the most visits of any of the subject's items",
    "the subject's number of items",
    "recent popularity",
)


@dataclass(kw_only=True, eq=False)
class NeighbourTerm(Part):
    """Holds a sparse item-to-item regression. Its term is `weight * ln(1 + score / 0.3)`.

    A score is the sum of the rows of a subject's items, over the mean of its highest values.
    """

    weight: float
    decay: float  # Each item of a history counts this much of the next.
    power: float  # The strengths are the regression's weights to this power. Above 1, strong links count for more.
    discount: float  # They are also divided by this power of the clicks of the item that they point to.
    items: Ragged = ragged(np.int32, "items", rows_of="items")  # The items that each item points to.
    strengths: Floats = array(np.float32, "neighbour entries")  # Beside `items.values`.

    def check(self, name: str, sizes: Sizes) -> None:
        """Also requires a strength for each entry."""
        sizes.bind("neighbour entries", len(self.items.values), name)
        super().check(name, sizes)


@dataclass(kw_only=True, eq=False)
class ContentTerm(Part):
    """Holds each item's TF-IDF unit vector. Its term is `weight * scale * sqrt(cosine)`.

    The cosine is that of the item with the sum of a subject's items.
    """

    weight: float
    decay: float  # Each item of a history counts this much of the next.
    vocabulary_size: int
    tokens: Ragged = ragged(np.int32, "items", rows_of="tokens")  # Words and attribute values.
    values: Floats = array(np.float32, "token entries")  # Beside `tokens.values`.
    scales: Floats = array(np.float32, "items")  # Larger for items with few clicks.

    def check(self, name: str, sizes: Sizes) -> None:
        """Also requires a value for each entry."""
        sizes.bind("tokens", self.vocabulary_size, name)
        sizes.bind("token entries", len(self.tokens.values), name)
        super().check(name, sizes)


@dataclass(kw_only=True, eq=False)
class PopularityTerm(Part):
    """Holds a bias for each item: by its clicks, by its being new, and by how its trend has changed since training."""

    weight: float  # On the logarithm of an item's clicks.
    biases: Floats = array(np.float32, "items")


@dataclass(kw_only=True, eq=False)
class RepeatTerm(Part):
    """Holds how often and how lately each trained user chose each of their items, and what that adds to its logit."""

    # Beside `users.seen.values`: the visits with the item, counted in full, fading slowly and fading fast.
    visits: Floats = array(np.float32, "seen items", "ways to count")
    latest: Array = array(np.float64, "users")  # The time of each user's latest visit, from which those fade.
    # The weight of each of `REPEAT_FEATURES`, for a subject without a session and for one with.
    weights: Floats = array(np.float32, "situations", "repeat features")

    def check(self, name: str, sizes: Sizes) -> None:
        """Also requires the numbers of counts and weights that the ranker reads."""
        for axis, length in (("ways to count", 3), ("situations", 2), ("repeat features", len(REPEAT_FEATURES))):
            sizes.bind(axis, length, name)
        super().check(name, sizes)
