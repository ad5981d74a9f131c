"""Batches of subjects and queries as arrays: what the encoder takes, and what it hands the ranker.

Items and users are row numbers of one bundle. A `Ragged` field has a row for each subject.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Ragged
from backlist.core.choices import ExcludeSeen
from backlist.core.ids import UNKNOWN


class Source(IntEnum):
    """Says how a query's vector was made. The numbers are those of the API."""

    MODEL = 1
    FOLD_IN = 2
    FALLBACK = 3


@dataclass(slots=True)
class Subjects:
    """Holds whom the lists are for: a user, the events that training has not seen, or both."""

    users: Ints  # [subjects]; UNKNOWN without a trained user.
    history: Ragged  # The known items of earlier visits, oldest first.
    session: Ragged  # The known items of the current visit, oldest first.
    last: Ints  # [subjects], the latest event's item; UNKNOWN if the model does not know it, or there is no event.
    ratings: Floats | None = None  # [len(history.values)]; NaN where none was given.
    attributes: Sequence[Mapping[str, str]] | None = None

    @classmethod
    def of_users(cls, users: Ints) -> "Subjects":
        """Makes subjects that are users with no fresh events."""
        nothing = Ragged.empty(len(users))
        return cls(users, nothing, nothing, np.full(len(users), UNKNOWN))

    @classmethod
    def of_sessions(cls, sessions: Ragged, users: Ints | None = None) -> "Subjects":
        """Makes subjects from sessions, whose UNKNOWN items are skipped."""
        users = np.full(len(sessions), UNKNOWN) if users is None else users
        return cls(users, Ragged.empty(len(sessions)), sessions.known(), last_of(sessions))

    def __len__(self) -> int:
        return len(self.last)

    @property
    def events(self) -> Ragged:
        """Each subject's fresh items: its history, then its session."""
        return self.history.beside(self.session)

    def take(self, rows: Array) -> "Subjects":
        """Returns the subjects of these rows."""
        positions, offsets = self.history.positions(rows)
        return Subjects(
            self.users[rows],
            Ragged(self.history.values[positions], offsets),
            self.session.take(rows),
            self.last[rows],
            None if self.ratings is None else self.ratings[positions],
            None if self.attributes is None else [self.attributes[row] for row in rows],
        )


@dataclass(slots=True)
class Embeddings:
    """Holds the part of each query that its method works out."""

    vectors: Floats  # [queries, dimensions]
    sources: Ints  # [queries], each a `Source`.
    boosted: Ragged  # Distinct items whose logit is the inner product plus a boost.
    boosts: Floats  # [len(boosted.values)]
    state: Floats  # [queries, state width], for the rescorer and for predicted ratings.

    @classmethod
    def blank(cls, count: int, dimensions: int, state_width: int = 0) -> "Embeddings":
        """Makes zero vectors, which the ranker answers with popular items."""
        return cls(
            np.zeros((count, dimensions), np.float32),
            np.full(count, Source.FALLBACK.value),
            Ragged.empty(count),
            np.empty(0, np.float32),
            np.zeros((count, state_width), np.float32),
        )

    def take(self, rows: Array) -> "Embeddings":
        """Returns the embeddings of these rows."""
        positions, offsets = self.boosted.positions(rows)
        boosted = Ragged(self.boosted.values[positions], offsets)
        return Embeddings(self.vectors[rows], self.sources[rows], boosted, self.boosts[positions], self.state[rows])


@dataclass(slots=True)
class Queries:
    """Holds everything that the ranker needs to know of each subject."""

    embeddings: Embeddings
    seen: Ragged  # The user's trained history, then the fresh events.
    last: Ints  # [queries], the latest seen item or UNKNOWN.
    disliked: Ragged  # Never listed, whatever `exclude_seen` says.
    profiles: Floats  # [queries, 2], the mean and the spread of the rarity of the seen items.
    low_rated: Ragged  # Seen items with about the lowest rating, which say nothing of what the subject wants.

    def __len__(self) -> int:
        return len(self.last)

    def take(self, rows: Array) -> "Queries":
        """Returns the queries of these rows."""
        seen, disliked = self.seen.take(rows), self.disliked.take(rows)
        return Queries(
            self.embeddings.take(rows), seen, self.last[rows], disliked, self.profiles[rows], self.low_rated.take(rows)
        )

    @property
    def interests(self) -> Ragged:
        """Each subject's seen items, without those that it did not like."""
        unliked = self.disliked.beside(self.low_rated)
        return self.seen.where(~self.seen.found_in(unliked)) if len(unliked.values) else self.seen

    def hidden(self, exclude_seen: ExcludeSeen) -> Ragged:
        """Returns each subject's own items that its list may not hold."""
        return seen_to_hide(self.seen, self.last, exclude_seen).beside(self.disliked)


def seen_to_hide(seen: Ragged, last: Ints, exclude_seen: ExcludeSeen) -> Ragged:
    """Applies `exclude_seen` to each subject's seen items. Serving and validation both hide by this rule."""
    if exclude_seen == "all":
        return seen
    return Ragged.of_known(last) if exclude_seen == "last" else Ragged.empty(len(last))


def last_of(rows: Ragged) -> Ints:
    """Returns each row's last value, or UNKNOWN for an empty row."""
    last = np.full(len(rows), UNKNOWN, np.int64)
    filled = rows.lengths > 0
    last[filled] = rows.values[rows.offsets[1:][filled] - 1]
    return last
