"""Subjects and queries as arrays: what the encoder takes and what it hands the ranker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Ragged

UNKNOWN = -1


class Source(IntEnum):
    """Numbered as in the API."""

    MODEL = 1
    FOLD_IN = 2
    FALLBACK = 3


@dataclass(slots=True)
class Subjects:
    """Items and users are a bundle's row numbers."""

    items: Ragged  # Known items only, oldest first.
    last: Ints  # The latest event's item. UNKNOWN if the model does not know it, or there is no event.
    users: Ints
    ratings: Floats | None = None  # Beside `items.values`; NaN where none was given.
    attributes: Sequence[Mapping[str, str]] | None = None

    @classmethod
    def of_users(cls, users: Ints) -> "Subjects":
        """With no fresh events."""
        return cls(Ragged.empty(len(users)), np.full(len(users), UNKNOWN), users)

    def __len__(self) -> int:
        return len(self.last)

    def take(self, rows: Array) -> "Subjects":
        positions, offsets = self.items.positions(rows)
        return Subjects(
            Ragged(self.items.values[positions], offsets),
            self.last[rows],
            self.users[rows],
            None if self.ratings is None else self.ratings[positions],
            None if self.attributes is None else [self.attributes[row] for row in rows],
        )


@dataclass(slots=True)
class Embeddings:
    """A method's own part of a query."""

    vectors: Floats
    sources: Ints
    boosted: Ragged  # Distinct items whose logit is the inner product plus a boost.
    boosts: Floats  # Beside `boosted.values`.
    state: Floats  # A row for the rescorer; of width 0 if there is none.

    @classmethod
    def blank(cls, count: int, dimensions: int, state_width: int = 0) -> "Embeddings":
        """For subjects of which nothing is known."""
        return cls(
            np.zeros((count, dimensions), np.float32),
            np.full(count, Source.FALLBACK.value),
            Ragged.empty(count),
            np.empty(0, np.float32),
            np.zeros((count, state_width), np.float32),
        )

    def take(self, rows: Array) -> "Embeddings":
        positions, offsets = self.boosted.positions(rows)
        boosted = Ragged(self.boosted.values[positions], offsets)
        return Embeddings(self.vectors[rows], self.sources[rows], boosted, self.boosts[positions], self.state[rows])


@dataclass(slots=True)
class Queries:
    embeddings: Embeddings
    seen: Ragged
    last: Ints
    disliked: Ragged  # Never listed, whatever `exclude_seen` says.
    profiles: Floats  # The mean and the spread of each subject's taste for rare items.

    def __len__(self) -> int:
        return len(self.last)

    def take(self, rows: Array) -> "Queries":
        seen, disliked = self.seen.take(rows), self.disliked.take(rows)
        return Queries(self.embeddings.take(rows), seen, self.last[rows], disliked, self.profiles[rows])


def last_of(rows: Ragged) -> Ints:
    """Each row's last value, or UNKNOWN for an empty row."""
    last = np.full(len(rows), UNKNOWN, np.int64)
    filled = rows.lengths > 0
    last[filled] = rows.values[rows.offsets[1:][filled] - 1]
    return last
