"""The parts that only `backlist update` reads. Servers do not load them."""

from dataclasses import dataclass

import numpy as np

from backlist.bundle.part import Part, array, table
from backlist.core.arrays import Array, Floats, Mask

# Rising exposures, as parts of the average item's, each with the bias that gives it. Validation has chosen the last.
BiasCurve = list[tuple[float, float]]


@dataclass(kw_only=True, eq=False)
class Listing(Part):
    """Holds what the shop has listed, beyond what the catalogue says."""

    learned: int  # The fit has learned this many items, which come first.
    has_item_file: bool  # Without one, every item with an event is listed.
    new_item_biases: BiasCurve
    young_item_biases: BiasCurve  # Likewise for the learned items that borrow their vectors.
    listed: Mask = array(np.bool_, "items")
    borrowing: Mask = array(np.bool_, "items")  # Whose vectors come from other items: the new ones and the young.
    # The items that have no row, since nothing says yet what they are like.
    waiting_ids: list[str] = table("waiting items")
    waiting_listed: Mask = array(np.bool_, "waiting items")
    waiting_names: list[str | None] | None = table("waiting items", default=None)
    waiting_attributes: dict[str, dict[str, list[int]]] = table(default_factory=dict)
    # Users' and items' ids, for the dislikes of items that the fit has not learned.
    dislikes: list[tuple[str, str]] = table(default_factory=list)


@dataclass(kw_only=True, eq=False)
class Journal(Part):
    """Holds what all updates since the training run have brought. Each update applies the whole of it afresh."""

    changed_items: dict[str, float] = table()  # By id, when an update last changed the item's row.
    item_names: dict[str, str] = table()  # As the events had them.
    # A user's id, an item's, and the moment of the last event that was read with the dislike.
    dislikes: list[tuple[str, str, float]] = table()
    idle_minutes: float  # The gap that ends a session, where the events name none.
    all_baskets: bool  # Whether the events' sessions are orders.
    item_ids: list[str] = table("journal items")
    user_ids: list[str] = table("journal users")  # The first is "", for the events without a user.
    items: Array = array(np.int32, "events", rows_of="journal items")
    users: Array = array(np.int32, "events", rows_of="journal users")
    sessions: Array = array(np.uint64, "events")  # The hash of the session's id, or 0.
    times: Array = array(np.float64, "events")  # NaN where unknown, and likewise the ratings.
    ratings: Floats = array(np.float32, "events")
    strengths: Floats = array(np.float32, "events")
    types: Array = array(np.int8, "events")
    keys: Array = array(np.uint64, "events")  # A hash by which the same event is recognised.


@dataclass(kw_only=True, eq=False)
class Trends(Part):
    """Holds the fading clicks behind the trend that a method has put into its item vectors."""

    weight: float
    horizon: float  # A click fades by a factor of e over this share of the log.
    recent_clicks: Floats = array(np.float32, "items")
