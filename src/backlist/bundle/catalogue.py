"""The items and the users that a bundle knows. Their positions here are the row numbers of all its other parts."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from backlist.bundle.part import Part, Sizes, array, ragged, table
from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged
from backlist.core.ids import rows_by_id, rows_in
from backlist.core.novelty import HEAD_SHARE, tail_mask
from backlist.core.stamps import EventType


@dataclass(kw_only=True, eq=False)
class _Ids(Part):
    ids: list[str]

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def rows(self) -> dict[str, int]:
        """Each id's row."""
        return rows_by_id(self.ids)

    def rows_of(self, ids: Iterable[str]) -> Ints:
        """Returns each id's row, or UNKNOWN."""
        return rows_in(ids, self.rows)

    def check(self, name: str, sizes: Sizes) -> None:
        super().check(name, sizes)
        if len(self.rows) != len(self.ids):
            raise ValueError(f"{name}.ids has an id twice")


@dataclass(kw_only=True, eq=False)
class Catalogue(_Ids):
    """Holds each item's id, whether it may be listed, its attributes and its popularity in the training data."""

    ids: list[str] = table("items")
    live: Mask = array(np.bool_, "items")  # A retired item is never listed, and still counts in histories.
    clicks: Ints = array(np.int64, "items")
    reach: Ints = array(np.int64, "items")  # How many users or sessions chose the item.
    rarities: Floats = array(np.float32, "items")  # ln(all users or sessions / reach)
    recent_popularity: Floats = array(np.float32, "items")  # Above 0. The fallback lists by it.
    names: list[str | None] | None = table("items", default=None)
    attributes: dict[str, dict[str, list[int]]] = table(default_factory=dict)  # By name and value, the items' rows.

    @cached_property
    def live_count(self) -> int:
        """How many items may be listed."""
        return int(np.count_nonzero(self.live))

    @cached_property
    def tail(self) -> Mask:
        """Flags the items of the long tail. A retired item is not in it."""
        return self.beyond(HEAD_SHARE)

    @cached_property
    def new(self) -> Mask:
        """Flags the live items that have no event."""
        new: Mask = self.live & (self.clicks == 0)
        return new

    def beyond(self, head_share: float) -> Mask:
        """Flags the live items but for the most popular. New items do not make that head any larger."""
        flags, chosen = self.new.copy(), self.live & ~self.new
        flags[chosen] = tail_mask(self.clicks[chosen], head_share)
        return flags

    def name_of(self, item_id: str) -> str:
        """Returns the item's name, or its id if it has none."""
        return (self.names and item_id in self.rows and self.names[self.rows[item_id]]) or item_id

    def check(self, name: str, sizes: Sizes) -> None:
        """Also requires a live item, and checks the rows in the attributes."""
        super().check(name, sizes)
        if not self.live_count:
            raise ValueError(f"{name}.live flags no item")
        for attribute, values in self.attributes.items():
            rows = np.fromiter(chain.from_iterable(values.values()), np.int64)
            if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
                raise ValueError(f"{name}.attributes has row numbers outside the {len(self):,} items for {attribute!r}")


@dataclass(kw_only=True, eq=False)
class Users(_Ids):
    """Holds the trained users' ids and what each has seen and disliked."""

    ids: list[str] = table("users")
    seen: Ragged = ragged(np.int32, "users", rows_of="items")  # Distinct items, oldest first.
    ratings: Floats | None = array(np.float32, "seen items", default=None)  # Beside `seen.values`; NaN if unrated.
    disliked: Ragged | None = ragged(np.int64, "users", rows_of="items", default=None)

    @classmethod
    def none(cls) -> "Users":
        """Makes the users of a model that knows none."""
        return cls(ids=[], seen=Ragged(np.empty(0, np.int32), np.zeros(1, np.int64)))

    def check(self, name: str, sizes: Sizes) -> None:
        """Also requires a rating for each seen item, if there are any ratings."""
        super().check(name, sizes)
        sizes.bind("seen items", len(self.seen.values), f"{name}.seen")


@dataclass(kw_only=True, eq=False)
class Timelines(Part):
    """Holds each trained user's latest events, oldest first, for a session network to look back over."""

    items: Ragged = ragged(np.int32, "users", rows_of="items")
    times: Array = array(np.float64, "timeline events")  # Beside `items.values`; NaN if unknown.
    types: Array = array(np.int8, "timeline events", rows_of="event types")

    def check(self, name: str, sizes: Sizes) -> None:
        """Also requires a time and a known type for each event."""
        sizes.bind("timeline events", len(self.items.values), name)
        sizes.bind("event types", len(EventType), name)
        super().check(name, sizes)
