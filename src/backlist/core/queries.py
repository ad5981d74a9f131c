"""Batches of subjects and queries as arrays: what the encoder takes, and what it hands the ranker.

Items and users are row numbers of one bundle. A `Ragged` field has a row for each subject.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged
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
    history_stamps: Array | None = None  # [len(history.values), 2]
    session_stamps: Array | None = None  # [len(session.values), 2]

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
        (earlier, history_offsets), (current, offsets) = self.history.positions(rows), self.session.positions(rows)
        return Subjects(
            self.users[rows],
            Ragged(self.history.values[earlier], history_offsets),
            Ragged(self.session.values[current], offsets),
            self.last[rows],
            _some(self.ratings, earlier),
            None if self.attributes is None else [self.attributes[row] for row in rows],
            _some(self.history_stamps, earlier),
            _some(self.session_stamps, current),
        )

    def with_history(self, keep: Mask) -> "Subjects":
        """Keeps only these events of the histories."""
        ratings, stamps = _some(self.ratings, keep), _some(self.history_stamps, keep)
        return replace(self, history=self.history.where(keep), ratings=ratings, history_stamps=stamps)

    def with_session(self, keep: Mask) -> "Subjects":
        """Keeps only these events of the sessions."""
        return replace(self, session=self.session.where(keep), session_stamps=_some(self.session_stamps, keep))

    def known(self) -> "Subjects":
        """Skips the events whose item is UNKNOWN."""
        return self.with_history(self.history.values != UNKNOWN).with_session(self.session.values != UNKNOWN)

    def as_strangers(self) -> "Subjects":
        """Returns the same sessions, with nothing known of whose they are."""
        nobody, nothing = np.full(len(self), UNKNOWN), Ragged.empty(len(self))
        return Subjects(nobody, nothing, self.session, self.last, session_stamps=self.session_stamps)


def _some(values: Array | None, chosen: Array) -> Array | None:
    return None if values is None else values[chosen]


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
    users: Ints  # [queries]; UNKNOWN without a trained user.
    session_lengths: Ints  # [queries], how many of the latest seen items are of the current visit.

    def __len__(self) -> int:
        return len(self.last)

    def take(self, rows: Array) -> "Queries":
        """Returns the queries of these rows."""
        return Queries(
            self.embeddings.take(rows),
            self.seen.take(rows),
            self.last[rows],
            self.disliked.take(rows),
            self.profiles[rows],
            self.low_rated.take(rows),
            self.users[rows],
            self.session_lengths[rows],
        )

    @property
    def kinds(self) -> Ints:
        """Each subject's kind, as a place in `KINDS`."""
        kinds: Ints = (self.seen.lengths > self.session_lengths) * (1 + (self.session_lengths > 0))
        return kinds

    @property
    def session(self) -> Ragged:
        """Each subject's items of the current visit."""
        return self.seen.latest(self.session_lengths)

    @property
    def interests(self) -> tuple[Ragged, Ints]:
        """Each subject's seen items without those that it did not like, and how many of them are of its session."""
        unliked = self.disliked.beside(self.low_rated)
        if not len(unliked.values):
            return self.seen, self.session_lengths
        seen, session = (own.where(~own.found_in(unliked)) for own in (self.seen, self.session))
        return seen, session.lengths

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
