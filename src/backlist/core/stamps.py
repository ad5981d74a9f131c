"""What a log or a request says of an event beside its item: its time and its type."""

from enum import IntEnum

import numpy as np

from backlist.core.arrays import Array

# The columns of an array of stamps, [events, 2]. A time is in seconds since 1970, or NaN.
TIME, TYPE = 0, 1


class EventType(IntEnum):
    """Says what a visitor did with an item. The numbers are those of the API."""

    UNKNOWN = 0
    VIEW = 1
    CART = 2
    PURCHASE = 3


def stamps_of(count: int, times: Array | None = None, types: Array | None = None) -> Array:
    """Returns stamps for this many events. What is not given is unknown."""
    stamps = np.empty((count, 2))
    stamps[:, TIME] = np.nan if times is None else times
    stamps[:, TYPE] = EventType.UNKNOWN if types is None else types
    return stamps


NO_STAMPS = stamps_of(0)
