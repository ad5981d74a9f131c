"""The parts from which the encoder makes a query's vector. A bundle has one embedder."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from backlist.bundle.part import Part, Sizes, array, blob
from backlist.core.arrays import Floats
from backlist.core.attributes import AttributeCoder


@dataclass(kw_only=True, eq=False)
class SessionNetwork(Part):
    """Holds a graph network that embeds a session's latest clicks."""

    KIND = "session-graph"

    max_clicks: int
    with_sides: bool = False  # Whether the network also takes side information and summaries.
    network: bytes = blob("onnx")

    def check(self, name: str, sizes: Sizes) -> None:
        """Requires a positive number of clicks."""
        if self.max_clicks < 1:
            raise ValueError(f"{name}.max_clicks is below 1")


@dataclass(kw_only=True, eq=False)
class LinearFoldIn(Part):
    """Holds an affine map from the direction of a history's items to a user's vector."""

    KIND = "linear-fold-in"

    length: float  # Of a typical user's vector.
    affine_map: Floats = array(np.float32, "affine inputs", "dimensions")  # Its last row is the offset.

    def check(self, name: str, sizes: Sizes) -> None:
        """Also requires one input for each dimension, and the offset."""
        sizes.bind("affine inputs", sizes["dimensions"] + 1, name)
        super().check(name, sizes)


@dataclass(kw_only=True, eq=False)
class RatingFoldIn(Part):
    """Says how a rating method's query is joined together: rating factors, cluster memberships, then the graph filter.

    The numbers themselves are in the bundle's `ratings`, `clusters` and `graph_filter`.
    """

    KIND = "ratings"

    with_factors: bool = False
    with_clusters: bool = False
    separate_clusters: bool = False  # Whether each cluster has a factor space of its own.
    # Ratings, and how much an item with each weighs in a history. Without them every item weighs 1.
    liking_curve: tuple[list[float], list[float]] | None = None

    def check(self, name: str, sizes: Sizes) -> None:
        """Requires the joined query to be as long as an item's vector, and sets the width of the state."""
        factors, clusters = sizes["rating numbers"], sizes["clusters"] if self.with_clusters else 0
        sizes.bind("dimensions", factors * self.with_factors + clusters + sizes.get("filter directions", 0), name)
        sizes.bind("rating numbers", sizes["factors"] * (sizes["clusters"] if self.separate_clusters else 1), name)
        sizes.bind("state numbers", factors if self.separate_clusters else 2 * factors, name)


@dataclass(kw_only=True, eq=False)
class GraphFilter(Part):
    """Holds the scales that turn the last numbers of a history's item vectors into a low-pass filtered user vector."""

    recency: float  # The share of a history's weight that goes to its latest items.
    item_scales: Floats = array(np.float32, "items")
    direction_scales: Floats = array(np.float32, "filter directions")


@dataclass(kw_only=True, eq=False)
class UserClusters(Part):
    """Holds the log-probabilities by which naive Bayes gives a user soft membership of each cluster."""

    attribute_columns: dict[str, dict[str, Any]]  # The spec of an `AttributeCoder`.
    size_logs: Floats = array(np.float32, "clusters")
    attribute_logs: Floats = array(np.float32, "attribute values", "clusters")
    item_logs: Floats = array(np.float32, "items", "clusters")
    user_logs: Floats = array(np.float32, "users", "clusters")  # Of each trained user's attributes.
    factor_priors: Floats | None = array(np.float32, "clusters", "free factors", default=None)

    def check(self, name: str, sizes: Sizes) -> None:
        """Also requires a row for each value of each attribute."""
        sizes.bind("attribute values", AttributeCoder(self.attribute_columns).width, name)
        super().check(name, sizes)


Embedder = SessionNetwork | LinearFoldIn | RatingFoldIn
