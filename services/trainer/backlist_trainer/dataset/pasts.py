"""What each user had done before a session began."""

from typing import NamedTuple

import numpy as np

from backlist.core.arrays import Array, Ints, Mask, first_of_equals
from backlist.core.kernels import kernel
from backlist_trainer.dataset.events import NONE, EventLog

# Under this share of the events, returns to an item are slips, as in a log of ratings.
_FEWEST_REPEATS = 0.005


class Pasts(NamedTuple):
    """Holds each event's past: its user's events from strictly before its session began, as a range of `events`."""

    events: Ints  # [events with a user], their positions in the log, by user and then by time.
    starts: Ints  # [the log's events]
    stops: Ints  # [the log's events]

    @classmethod
    def of(cls, log: EventLog) -> "Pasts":
        """Finds the pasts. Without times, sessions count in the log's order."""
        rows, moments = log.user_rows(), log.sessions.astype(np.float64) if log.times is None else log.times
        begins = np.full(len(log.baskets) + 1, np.inf)
        np.minimum.at(begins, log.sessions, moments)
        return cls(rows.values, *_ranges(moments[rows.values], rows.offsets, log.users, begins[log.sessions]))

    @classmethod
    def none(cls, log: EventLog) -> "Pasts":
        """Gives every event an empty past, for a model that reads none."""
        zeros = np.broadcast_to(np.int64(0), len(log))
        return cls(np.empty(0, np.int64), zeros, zeros)


def returns(log: EventLog) -> Mask:
    """Flags the events in which a user returns to an item of an earlier session, or without sessions to any."""
    rows, repeats = log.user_rows(), np.zeros(len(log), bool)
    firsts, sessions = first_of_equals(log.items[rows.values], rows.offsets), log.sessions[rows.values]
    repeats[rows.values] = (firsts < np.arange(len(firsts))) & ((sessions != sessions[firsts]) | (sessions == NONE))
    return repeats


def wants_only_new(log: EventLog) -> bool:
    """Says whether a log of sessions is one of baskets, or one in which next to nobody returns to an item."""
    if log.is_of_baskets:
        return True
    sessions = log.session_rows()[0]
    repeats = len(sessions.values) - len(sessions.distinct().values) + np.count_nonzero(returns(log))
    return bool(repeats < _FEWEST_REPEATS * len(log))


@kernel
def _ranges(moments: Array, offsets: Ints, users: Array, begins: Array) -> tuple[Ints, Ints]:
    starts, stops = np.zeros(len(users), np.int64), np.zeros(len(users), np.int64)
    for event, user in enumerate(users):
        if user != NONE:
            starts[event] = offsets[user]
            stops[event] = offsets[user] + np.searchsorted(moments[offsets[user] : offsets[user + 1]], begins[event])
    return starts, stops
