"""Turns a log into subjects and test cases, and those from the log's numbering into a bundle's."""

import math
from dataclasses import dataclass, replace

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Floats, Ints, Mask, Ragged, offsets_of, spans
from backlist.core.choices import Audience
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Subjects
from backlist_trainer.dataset.events import NONE, EventLog

# What a case shows of a very long session. No session model looks further back.
MAX_PREFIX = 200


@dataclass
class Cases:
    """Holds subjects, and what each went on to choose. A target that a model does not know is UNKNOWN, and a miss."""

    subjects: Subjects
    targets: Ragged  # A row of items for each case.
    groups: Ints  # [cases]. The cases of one session are not independent, and share a number here.
    ratings: Floats | None = None  # [len(targets.values)]

    def __len__(self) -> int:
        return len(self.groups)

    def take(self, rows: Ints) -> "Cases":
        """Returns the cases of these rows."""
        positions, offsets = self.targets.positions(rows)
        targets = Ragged(self.targets.values[positions], offsets)
        ratings = None if self.ratings is None else self.ratings[positions]
        return Cases(self.subjects.take(rows), targets, self.groups[rows], ratings)

    def sample(self, most: int, most_targets: float = math.inf) -> "Cases":
        """Returns at most this many cases with about this many targets, in their order and always the same ones."""
        rows = np.random.default_rng(0).permutation(len(self))[:most]
        return self.take(np.sort(rows[offsets_of(self.targets.lengths[rows])[:-1] < most_targets]))

    def with_targets(self, keep: Mask) -> "Cases":
        """Returns only the targets to keep, and the cases that still have one."""
        ratings = None if self.ratings is None else self.ratings[keep]
        cases = Cases(self.subjects, self.targets.where(keep), self.groups, ratings)
        return cases.take(np.flatnonzero(cases.targets.lengths))

    def without_dislikes(self, threshold: float) -> "Cases":
        """Drops the targets that are rated under the threshold, since listing one is no hit."""
        return self if self.ratings is None else self.with_targets(~(self.ratings < threshold))

    def with_pasts(self, past: EventLog) -> "Cases":
        """Gives each user's case their items in `past` as its session, for a model that knows no users."""
        users = self.subjects.users
        return replace(self, subjects=Subjects.of_sessions(past.user_items().take(users), users))


@dataclass(frozen=True)
class Numbering:
    """Translates a log's item and user numbers into a bundle's rows."""

    items: Ints  # [the log's items + 1]. The last entry keeps UNKNOWN as it is.
    users: Ints  # [the log's users + 1]

    @classmethod
    def of(cls, log: EventLog, bundle: Bundle) -> "Numbering":
        """Matches the two by id."""
        items, users = bundle.catalogue.rows_of(log.item_ids), bundle.users.rows_of(log.user_ids)
        return cls(np.append(items, UNKNOWN), np.append(users, UNKNOWN))

    def subjects(self, subjects: Subjects) -> Subjects:
        """Renumbers subjects. Their events on items that the bundle does not know are skipped."""
        history, session = subjects.history.renumbered(self.items), subjects.session.renumbered(self.items)
        ratings = None if subjects.ratings is None else subjects.ratings[history.values != UNKNOWN]
        return Subjects(
            self.users[subjects.users], history.known(), session.known(), self.items[subjects.last], ratings
        )

    def cases(self, cases: Cases) -> Cases:
        """Renumbers cases. A target that the bundle does not know stays, as UNKNOWN."""
        return replace(cases, subjects=self.subjects(cases.subjects), targets=cases.targets.renumbered(self.items))


def whole_sessions(log: EventLog) -> Subjects:
    """Returns a subject for each session of a log. One with ratings is given as a history, which can hold them."""
    sessions, present = log.session_rows()[0], log.sessions != NONE
    subjects = Subjects.of_sessions(sessions, np.maximum.reduceat(log.users[present], sessions.offsets[:-1]))
    if log.ratings is None:
        return subjects
    return replace(subjects, history=sessions, session=subjects.history, ratings=log.ratings[present])


def next_clicks(sessions: Ragged) -> tuple[Ints, Ints]:
    """Finds every click but a session's first. It returns their positions, and their sessions' rows."""
    rows = sessions.row_of_value
    positions = np.flatnonzero(np.arange(len(rows)) > sessions.offsets[rows])
    return positions, rows[positions]


def make_cases(log: EventLog, audience: Audience) -> Cases:
    """Makes a case of each click after a session's first, or of each user, in the log's own numbering."""
    return _session_cases(log) if audience == "sessions" else _user_cases(log)


def _session_cases(log: EventLog) -> Cases:
    sessions, _ = log.session_rows()
    positions, rows = next_clicks(sessions)
    shown, offsets = spans(np.maximum(sessions.offsets[rows], positions - MAX_PREFIX), positions)
    subjects = Subjects.of_sessions(Ragged(sessions.values[shown], offsets), log.users[log.sessions != NONE][positions])
    return Cases(subjects, Ragged(sessions.values[positions], np.arange(len(rows) + 1)), rows)


def _user_cases(log: EventLog) -> Cases:
    events = np.flatnonzero(log.users != NONE)
    # A pair counts once, with its last rating.
    pairs = log.users[events].astype(np.int64) * len(log.item_ids) + log.items[events]
    events = events[::-1][np.unique(pairs[::-1], return_index=True)[1]]
    users, starts = np.unique(log.users[events], return_index=True)
    targets = Ragged(log.items[events].astype(np.int64), np.append(starts, len(events)))
    ratings = None if log.ratings is None else log.ratings[events]
    return Cases(Subjects.of_users(users.astype(np.int64)), targets, np.arange(len(users)), ratings)
