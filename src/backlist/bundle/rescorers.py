"""The parts that score retrieved candidates afresh, for the models whose score is no inner product."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from backlist.bundle.part import Part, Sizes, array, blob
from backlist.bundle.ratings import RatingModel
from backlist.core.arrays import Floats, Ints
from backlist.core.ratings import times_chance_of_liking

# Takes states [queries, state width], and items and inner products [queries, candidates]. Returns the new logits.
Rescore = Callable[[Floats, Ints, Floats], Floats]

# Bounds the memory of one pass through a network.
_PAIRS_PER_PASS = 4096


@dataclass(kw_only=True, eq=False)
class NetworkRescorer(Part):
    """Holds a network that scores a query's state, an item's features and their inner product."""

    KIND = "network"

    depth: int  # How many candidates it sees, at least.
    item_features: Floats = array(np.float32, "items", "features")
    network: bytes = blob("onnx")

    def load(self, ratings: RatingModel | None) -> Rescore:
        """Starts the network, and returns the function that runs it."""
        from backlist.core.onnx import OnnxSession  # Only now, so that commands which run no network start sooner.

        session = self.loaded("network", OnnxSession)

        def rescore(state: Floats, items: Ints, products: Floats) -> Floats:
            step = max(1, _PAIRS_PER_PASS // items.shape[1])
            passes = (
                {
                    "state": state[start : start + step],
                    "features": self.item_features[items[start : start + step]],
                    "products": products[start : start + step, :, np.newaxis],
                }
                for start in range(0, len(state), step)
            )
            return np.concatenate([session(inputs)["scores"] for inputs in passes])

        return rescore


@dataclass(kw_only=True, eq=False)
class LikingRescorer(Part):
    """Multiplies each inner product by the chance that the user likes the item, under the bundle's rating model."""

    KIND = "liking"

    depth: int  # How many candidates it sees, at least.
    liked_from: float  # A rating above this is a like.

    def check(self, name: str, sizes: Sizes) -> None:
        """Requires one factor space, and states that hold a mean and a variance for each factor."""
        sizes.bind("rating numbers", sizes["factors"], name)
        sizes.bind("state numbers", 2 * sizes["factors"], name)

    def load(self, ratings: RatingModel | None) -> Rescore:
        """Returns the function that applies the formula."""
        assert ratings is not None
        constants = (ratings.vectors, ratings.variances, self.liked_from, ratings.noise)
        return lambda state, items, products: times_chance_of_liking(items, products, state, *constants)


Rescorer = NetworkRescorer | LikingRescorer
