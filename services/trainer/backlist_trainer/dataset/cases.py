"""Turns a log into subjects and test cases, and those from the log's numbering into a bundle's."""

import math
from dataclasses import dataclass, replace

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Floats, Ints, Mask, Ragged, offsets_of, spans
from backlist.core.choices import Audience
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Subjects, last_of
from backlist_trainer.dataset.events import NONE, EventLog
from backlist_trainer.dataset.pasts import Pasts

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

    def asked_by_items(self, past: EventLog) -> "Cases":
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
        users, last = self.users[subjects.users], self.items[subjects.last]
        return replace(subjects, users=users, history=history, session=session, last=last).known()

    @property
    def known_users(self) -> Mask:
        """Flags the log's users that the bundle knows."""
        known: Mask = self.users[:-1] != UNKNOWN
        return known

    def cases(self, cases: Cases) -> Cases:
        """Renumbers cases. A target that the bundle does not know stays, as UNKNOWN."""
        return replace(cases, subjects=self.subjects(cases.subjects), targets=cases.targets.renumbered(self.items))


def whole_sessions(log: EventLog) -> Subjects:
    """Returns a subject for each session of a log. One with ratings is given as a history, which can hold them."""
    sessions, present = log.session_rows()[0], log.sessions != NONE
    subjects = Subjects.of_sessions(sessions, np.maximum.reduceat(log.users[present], sessions.offsets[:-1]))
    if log.ratings is None:
        return replace(subjects, session_stamps=log.stamps(present))
    ratings, stamps = log.ratings[present], log.stamps(present)
    return replace(subjects, history=sessions, session=subjects.history, ratings=ratings, history_stamps=stamps)


def next_clicks(sessions: Ragged) -> tuple[Ints, Ints]:
    """Finds every click but a session's first. It returns their positions, and their sessions' rows."""
    rows = sessions.row_of_value
    positions = np.flatnonzero(np.arange(len(rows)) > sessions.offsets[rows])
    return positions, rows[positions]


@dataclass(frozen=True)
class Clicks:
    """Holds the events of a log that have something before them, and makes a case of each."""

    log: EventLog
    events: Ints  # [clicks], their positions in the log.
    starts: Ints  # [clicks], where each one's session begins.
    pasts: Pasts

    @classmethod
    def of(cls, log: EventLog, known_users: Mask | None = None) -> "Clicks":
        """Finds every click but a session's first.

        Given the users that a model knows, their first clicks count too, and a user's earlier sessions are a history.
        """
        positions = np.arange(len(log))
        starts = np.maximum.accumulate(positions * (np.diff(log.sessions, prepend=NONE) != 0))
        counts, pasts = positions > starts, Pasts.none(log) if known_users is None else Pasts.of(log)
        if known_users is not None:
            counts |= (pasts.stops > pasts.starts) | np.append(known_users, False)[log.users]
        events = np.flatnonzero(counts & (log.sessions != NONE))
        return cls(log, events, starts[events], pasts)

    def __len__(self) -> int:
        return len(self.events)

    def where(self, keep: Mask) -> "Clicks":
        """Keeps these of the clicks."""
        return replace(self, events=self.events[keep], starts=self.starts[keep])

    def sample(self, most: int) -> "Clicks":
        """Keeps at most this many clicks, always the same ones."""
        return self.where(np.random.default_rng(0).permutation(len(self)) < most)

    def cases(self) -> Cases:
        """Returns a case for each click, in the log's own numbering."""
        log, events, pasts = self.log, self.events, self.pasts
        stops = pasts.stops[events]
        earlier = Ragged.of_ranges(pasts.events, np.maximum(pasts.starts[events], stops - MAX_PREFIX), stops)
        current = Ragged(*spans(np.maximum(self.starts, events - MAX_PREFIX), events))
        items = log.items.astype(np.int64)
        history, session = earlier.renumbered(items), current.renumbered(items)
        subjects = Subjects(
            log.users[events].astype(np.int64),
            history,
            session,
            np.where(session.lengths > 0, last_of(session), last_of(history)),
            history_stamps=log.stamps(earlier.values),
            session_stamps=log.stamps(current.values),
        )
        groups = np.unique(self.starts, return_inverse=True)[1]
        return Cases(subjects, Ragged(items[events], np.arange(len(events) + 1)), groups)

    def visits(self) -> Cases:
        """Returns a case for each session whose first click is one of these. All of its items are the targets."""
        firsts = self.where(self.events == self.starts)
        sizes = np.bincount(self.log.sessions - NONE)[self.log.sessions[firsts.events] - NONE]
        targets = Ragged.of_ranges(self.log.items.astype(np.int64), firsts.events, firsts.events + sizes)
        return replace(firsts.cases(), targets=targets.distinct())


def make_cases(log: EventLog, audience: Audience, known_users: Mask | None = None) -> Cases:
    """Makes a case of each of `Clicks`, or of each user, in the log's own numbering."""
    return Clicks.of(log, known_users).cases() if audience == "sessions" else _user_cases(log)


def _user_cases(log: EventLog) -> Cases:
    events = np.flatnonzero(log.users != NONE)
    # A pair counts once, with its last rating.
    pairs = log.users[events].astype(np.int64) * len(log.item_ids) + log.items[events]
    events = events[::-1][np.unique(pairs[::-1], return_index=True)[1]]
    users, starts = np.unique(log.users[events], return_index=True)
    targets = Ragged(log.items[events].astype(np.int64), np.append(starts, len(events)))
    ratings = None if log.ratings is None else log.ratings[events]
    return Cases(Subjects.of_users(users.astype(np.int64)), targets, np.arange(len(users)), ratings)
