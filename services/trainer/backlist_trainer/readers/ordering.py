"""Puts events in order and cuts them into sessions. No step looks at an item's id, except within a basket."""

import zlib

import numpy as np
import pyarrow as pa

from backlist.core.arrays import Array, Ints, Mask, group_order
from backlist.core.kernels import kernel
from backlist_trainer.dataset.events import NONE, EventLog
from backlist_trainer.readers.options import ReadReport

# Columns by name: item, user and session as numbers, and any of time, position, rating, strength and type.
Columns = dict[str, Array]


def numbered(values: Array) -> tuple[Array, Array]:
    """Numbers the values as they first appear, leaving NONE as it is. It also returns each number's value."""
    encoded = pa.array(values, mask=values == NONE).dictionary_encode()
    return encoded.indices.fill_null(NONE).to_numpy(), encoded.dictionary.to_numpy()


def arrange(
    columns: Columns, ids: dict[str, list[str]], all_baskets: bool, idle_minutes: float, report: ReadReport
) -> EventLog:
    """Returns the events as an ordered log with sessions. It consumes `columns`, to keep one copy in memory."""
    item_ids, user_ids, session_ids = ids["item"], ids["user"], ids.get("session")
    if "time" in columns:
        _reorder(columns, np.argsort(columns["time"], kind="stable"))
    columns["session"], keys = numbered(
        _session_keys(columns, len(user_ids), len(session_ids or ()), idle_minutes, report)
    )
    count = int(columns["session"].max()) + 1
    _order_within(columns, columns["session"] if count else columns["user"])
    baskets = _baskets(columns, count, all_baskets)
    if baskets.any():
        report.note(f"{baskets.sum():,} of {count:,} sessions are baskets, whose row order is ignored")
        _scramble(columns, baskets, item_ids)
    items, item_order = numbered(columns["item"])
    users, user_order = numbered(columns["user"])
    return EventLog(
        [item_ids[at] for at in item_order.tolist()],
        [user_ids[at] for at in user_order.tolist()],
        items,
        users,
        columns["session"],
        baskets,
        columns.get("time"),
        columns.get("rating"),
        columns.get("strength"),
        [session_ids[key % len(session_ids)] if key >= 0 else None for key in keys.tolist()] if session_ids else None,
        all_baskets,
        columns.get("type"),
    )


def _reorder(columns: Columns, order: Ints) -> None:
    for name, column in columns.items():
        columns[name] = column[order]


def _session_keys(columns: Columns, users: int, named: int, idle_minutes: float, report: ReadReport) -> Array:
    sessions = columns["session"]
    if not users:
        return sessions
    keys = sessions.astype(np.int64)
    count = max(int(sessions.max()) + 1, named)
    # Some logs count each user's sessions from 1.
    if (shared := _shared_sessions(sessions, columns["user"], count)).any():
        report.note(f"{shared.sum():,} session ids are used by several users, and were split by user")
        rows = np.flatnonzero((sessions != NONE) & shared[sessions])
        keys[rows] += (columns["user"][rows].astype(np.int64) + 1) * count
    if "time" in columns and (cut := _cut(keys, columns["user"], columns["time"], users, 60 * idle_minutes)):
        report.note(f"{cut:,} sessions were made by cutting users' events at gaps of over {idle_minutes:g} minutes")
    return keys


@kernel
def _shared_sessions(sessions: Array, users: Array, count: int) -> Mask:
    owners, shared = np.full(count, NONE, np.int32), np.zeros(count, np.bool_)
    for event in range(len(sessions)):
        if sessions[event] != NONE and users[event] != NONE:
            shared[sessions[event]] |= owners[sessions[event]] != NONE and owners[sessions[event]] != users[event]
            owners[sessions[event]] = users[event]
    return shared


@kernel
def _cut(keys: Ints, users: Array, times: Array, user_count: int, gap: float) -> int:
    """Gives each event without a session a key below NONE, and counts those keys."""
    latest, current = np.full(user_count, -np.inf), np.zeros(user_count, np.int64)
    made = 0
    for event in range(len(keys)):
        if keys[event] == NONE:
            user = users[event]
            if times[event] - latest[user] > gap:
                made += 1
                current[user] = NONE - made
            keys[event], latest[user] = current[user], times[event]
    return made


def _order_within(columns: Columns, groups: Array) -> None:
    """Brings each session's events together, by time, then by position, then as they stood in the file."""
    if "position" in columns:
        times = [columns["time"]] if "time" in columns else []
        _reorder(columns, np.lexsort((columns["position"], *times, groups)))
    elif columns["session"].max() != NONE:
        _reorder(columns, group_order(groups - NONE, int(groups.max()) + 2))


def _baskets(columns: Columns, count: int, all_baskets: bool) -> Mask:
    if "position" in columns or not count:
        return np.zeros(count, bool)
    present = columns["session"] != NONE
    sizes = np.bincount(columns["session"][present], minlength=count)
    if all_baskets or "time" not in columns:
        return (sizes > 1) & all_baskets
    stops = np.cumsum(sizes)  # With times, every event has a session.
    baskets: Mask = (sizes > 1) & (columns["time"][stops - sizes] == columns["time"][stops - 1])
    return baskets


def _scramble(columns: Columns, baskets: Mask, item_ids: list[str]) -> None:
    """Orders each basket by a hash of its session and item: the same for any row order, and unlike in each."""
    sessions = columns["session"]
    rows = np.flatnonzero((sessions != NONE) & baskets[sessions])
    id_hashes = np.array([zlib.crc32(item_id.encode()) for item_id in item_ids], np.uint32)
    own = sessions[rows].astype(np.uint32)
    mixed = (id_hashes[columns["item"][rows]] + own * np.uint32(0x9E3779B9)) * np.uint32(0x85EBCA6B)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(0xC2B2AE35)
    order = rows[np.argsort((own.astype(np.uint64) << 32) | mixed, kind="stable")]
    for name, column in columns.items():
        columns[name] = column if column.flags.writeable else column.copy()
        columns[name][rows] = column[order]
