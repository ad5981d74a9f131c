"""Data as the methods take it: an event log in arrays, and the optional item and user tables."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from backlist.bundle.manifest import DataSummary
from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged, offsets_of
from backlist.core.choices import Audience
from backlist.core.ids import UNKNOWN, rows_by_id, rows_in
from backlist.core.stamps import stamps_of

DAY = 86_400.0
NONE = -1

_CATEGORY = re.compile("genre|categor|class|department|shelf|topic|tag", re.IGNORECASE)
_MAX_CATEGORIES = 256


@dataclass(frozen=True)
class EventLog:
    """Holds events as columns. A session's events stand together, in order.

    Items, users and sessions are numbered from 0, oldest first.
    """

    item_ids: list[str]
    user_ids: list[str]
    items: Array  # [events]
    users: Array  # [events]; NONE for an event without one.
    sessions: Array  # [events]; NONE for an event without one.
    baskets: Mask  # [sessions], whether its order means nothing.
    times: Array | None = None  # [events], in seconds since 1970.
    ratings: Floats | None = None  # [events]; NaN for an event without one.
    strengths: Floats | None = None  # [events]; 1 for a view, more for a purchase or for many plays.
    session_ids: list[str | None] | None = None  # Only if asked for. None for a session that was cut by time.
    has_orders: bool = False  # Whether its sessions come from a column of orders.
    types: Array | None = None  # [events], each an `EventType`.

    def __len__(self) -> int:
        return len(self.items)

    @property
    def is_of_baskets(self) -> bool:
        """Whether its sessions are mostly purchases made together, in which no item is wanted a second time."""
        sizes = np.bincount(self.sessions[self.sessions != NONE], minlength=len(self.baskets))
        return self.has_orders or bool(2 * sizes[self.baskets].sum() > sizes[sizes > 1].sum())

    def take(self, events: Array) -> "EventLog":
        """Returns some of the events. Items, users and sessions keep their numbers."""
        columns = {name: column[events] for name, column in self._columns().items()}
        return replace(self, **columns, types=None if self.types is None else self.types[events])

    def stamps(self, events: Array) -> Array | None:
        """Returns these events' times and types, or None if the log has neither."""
        times, types = (None if column is None else column[events] for column in (self.times, self.types))
        return None if times is None and types is None else stamps_of(len(self.items[events]), times, types)

    def session_rows(self) -> tuple[Ragged, Ints]:
        """Returns the items of each session that is present, and those sessions' numbers."""
        present = self.sessions != NONE
        sessions = self.sessions[present]
        starts = np.flatnonzero(np.diff(sessions, prepend=NONE))
        return Ragged(self.items[present].astype(np.int64), np.append(starts, len(sessions))), sessions[starts]

    def user_rows(self) -> Ragged:
        """Returns the positions of each user's events, oldest first."""
        events = np.flatnonzero(self.users != NONE)
        if self.times is not None:
            events = events[np.argsort(self.times[events], kind="stable")]
        return Ragged.grouped(self.users[events], events, len(self.user_ids))

    def user_items(self) -> Ragged:
        """Returns the items of each user's events, oldest first."""
        events = self.user_rows()
        return Ragged(self.items[events.values].astype(np.int64), events.offsets)

    def histories(self, audience: Audience, with_pasts: bool = False) -> Ragged:
        """Returns the items of each user, or for a model of sessions those of each session that is present.

        If that model reads pasts, the items of each user with several sessions come before those.
        """
        if audience == "users":
            return self.user_items()
        sessions = self.session_rows()[0]
        if not with_pasts:
            return sessions
        rows = self.user_rows()
        users = self.user_items().take(np.flatnonzero(rows.renumbered(self.sessions - NONE).distinct().lengths > 1))
        return Ragged(np.append(users.values, sessions.values), offsets_of(np.append(users.lengths, sessions.lengths)))

    def session_users(self) -> Array:
        """Returns the user of each event's session, who may have signed in only later, or else NONE."""
        owners = np.full(len(self.baskets) + 1, NONE, self.users.dtype)
        np.maximum.at(owners, self.sessions, self.users)
        return np.where(self.sessions == NONE, self.users, owners[self.sessions])

    def item_counts(self) -> Ints:
        """Returns the number of each item's events."""
        return np.bincount(self.items, minlength=len(self.item_ids))

    def summary(self) -> DataSummary:
        """Returns the log's counts, and a hash of its ids and columns."""
        digest = hashlib.sha256("\n".join([*self.item_ids, *self.user_ids]).encode())
        for column in self._columns().values():
            digest.update(np.ascontiguousarray(column).data)
        return DataSummary(
            fingerprint=digest.hexdigest(),
            events=len(self),
            items=len(self.item_ids),
            users=len(self.user_ids),
            sessions=len(self.baskets),
        )

    def _columns(self) -> dict[str, Any]:
        names = ("items", "users", "sessions", "times", "ratings", "strengths")
        return {name: column for name in names if (column := getattr(self, name)) is not None}


@dataclass(frozen=True)
class Table:
    """Holds an item file or a user file."""

    ids: list[str]
    names: list[str | None] | None = None
    attributes: dict[str, dict[str, list[int]]] = field(default_factory=dict)  # By name and value, the rows.

    def aligned(self, ids: list[str]) -> "Table":
        """Returns a table with a row for each of these ids, blank for those that the file lacks."""
        if ids[: len(self.ids)] == self.ids:
            return Table(ids, self.names and self.names + [None] * (len(ids) - len(self.ids)), self.attributes)
        new_rows = rows_in(self.ids, rows_by_id(ids)).tolist()
        names = None if self.names is None else list(map(dict(zip(self.ids, self.names, strict=True)).get, ids))
        attributes = {
            name: {
                value: kept
                for value, rows in values.items()
                if (kept := sorted(new_rows[row] for row in rows if new_rows[row] != UNKNOWN))
            }
            for name, values in self.attributes.items()
        }
        return Table(ids, names, attributes)


@dataclass(frozen=True)
class Dataset:
    """Holds everything that a training run is given: the log, and the optional item and user files."""

    log: EventLog
    items: Table | None = None  # If given, it is the live catalogue.
    users: Table | None = None
    item_names: dict[str, str] = field(default_factory=dict)  # As the log itself has them.
    dislikes: list[tuple[str, str]] = field(default_factory=list)  # User and item ids, from events of that type.


def category_matrix(attributes: dict[str, dict[str, list[int]]], rows: int) -> Floats:
    """Returns a multi-hot matrix, [rows, categories]. It has no column if no attribute is a genre or a category."""
    kinds = [name for name, values in attributes.items() if _CATEGORY.search(name) and len(values) <= _MAX_CATEGORIES]
    columns = [members for name in kinds for members in attributes[name].values()]
    matrix = np.zeros((rows, len(columns)), np.float32)
    for column, members in enumerate(columns):
        matrix[members, column] = 1
    return matrix
