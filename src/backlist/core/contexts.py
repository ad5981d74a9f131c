"""What a session network reads of each subject: its session, and its events from before that session.

Training and serving share this.
"""

from typing import NamedTuple

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Ragged
from backlist.core.kernels import kernel

# How many of a session's events, and of those before it, a network looks back over.
LOOKBACK = 200
# A session and its past are each summed up twice: over this many of the latest events, and over the rest.
_NEAR = 40
SUMMARIES = 4


class Contexts(NamedTuple):
    """Holds two ranges of events for each subject, each oldest first. One of the two may be empty."""

    items: Ints  # [events]
    stamps: Array | None  # [events, 2]
    bounds: Ints  # [subjects, 4]: where the past starts and stops, and where the session does.

    @classmethod
    def of_sessions(cls, sessions: Ragged, stamps: Array | None = None) -> "Contexts":
        """Makes the contexts of sessions that have no past."""
        bounds = np.zeros((len(sessions), 4), np.int64)
        bounds[:, 2], bounds[:, 3] = sessions.offsets[:-1], sessions.offsets[1:]
        return cls(sessions.values, stamps, bounds)

    @property
    def lengths(self) -> Ints:
        """Each subject's number of events, [subjects, 2]: in its past, and in its session."""
        lengths: Ints = self.bounds[:, 1::2] - self.bounds[:, ::2]
        return lengths

    def latest(self, count: int) -> Ragged:
        """Returns each subject's items, oldest first: at most this many of its past, and as many of its session."""
        stops = self.bounds[:, 1::2].ravel()
        parts = Ragged.of_ranges(self.items, np.maximum(self.bounds[:, ::2].ravel(), stops - count), stops)
        return Ragged(parts.values, parts.offsets[::2].copy())

    def summaries(self) -> tuple[Ints, Ints, Floats]:
        """Returns the items, the offsets and the weights of each subject's `SUMMARIES` weighted sums of items."""
        return _summaries(self.items, self.bounds)


@kernel
def _summaries(items: Ints, bounds: Ints) -> tuple[Ints, Ints, Floats]:
    room = np.minimum(bounds[:, 1::2] - bounds[:, ::2], LOOKBACK).sum()
    summed, weights = np.empty(room, np.int64), np.empty(room, np.float32)
    offsets, row = np.zeros(SUMMARIES * len(bounds) + 1, np.int64), 0
    for start, stop in bounds.reshape(-1, 2):
        middle = max(start, stop - _NEAR)
        for first, last in ((max(start, stop - LOOKBACK), middle), (middle, stop)):
            offsets[row + 1] = offsets[row] + last - first
            for position in range(first, last):
                # A mean that shrinks toward 0 where it rests on few events.
                summed[offsets[row] + position - first] = items[position]
                weights[offsets[row] + position - first] = 1 / (last - first + 2)
            row += 1
    return summed, offsets, weights
