"""Keeps the events that have come since a training run, each once."""

import hashlib
import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.upkeep import Journal
from backlist.core.arrays import Array, Mask, Ragged, later_repeats
from backlist.core.ids import UNKNOWN, rows_by_id, rows_in
from backlist.core.stamps import EventType
from backlist.errors import InputError
from backlist_trainer.dataset.events import DAY, NONE, Dataset, EventLog
from backlist_trainer.readers.options import ReadOptions, ReadReport
from backlist_trainer.readers.ordering import arrange

_COLUMNS = {
    "items": np.int32,
    "users": np.int32,
    "sessions": np.uint64,
    "times": np.float64,
    "ratings": np.float32,
    "strengths": np.float32,
    "types": np.int8,
    "keys": np.uint64,
}


def empty_journal() -> Journal:
    """Returns the journal of a version that has had no update."""
    columns = {name: np.empty(0, dtype) for name, dtype in _COLUMNS.items()}
    return Journal(
        changed_items={},
        item_names={},
        dislikes=[],
        idle_minutes=ReadOptions().idle_minutes,
        all_baskets=False,
        item_ids=[],
        user_ids=[""],
        **columns,
    )


def journal_of(dataset: Dataset, idle_minutes: float) -> Journal:
    """Returns a log's events as a journal. It must have been read with its sessions' ids."""
    log, count = dataset.log, len(dataset.log)
    users, sessions = log.users + 1, np.append(_hashes(log.session_ids or []), np.uint64(0))
    sessions = sessions[log.sessions] if log.session_ids else np.zeros(count, np.uint64)
    times, ratings = (np.full(count, np.nan) if own is None else own for own in (log.times, log.ratings))
    types = np.zeros(count, np.int8) if log.types is None else log.types
    # A session that was cut by time has no id, and another export may cut it elsewhere.
    keys = np.where(sessions == 0, _hashes(["", *log.user_ids])[users], sessions)
    facts = (np.nan_to_num(own, nan=-1).astype(np.float64).view(np.uint64) for own in (times, ratings, types))
    for part in (_hashes(log.item_ids)[log.items], *facts):
        keys = _mixed(keys ^ part)
    if log.times is None and log.session_ids:  # Only its place then tells a return to an item from the first click.
        keys = _mixed(
            keys ^ later_repeats(log.items[::-1], count - log.session_rows()[0].offsets[::-1])[::-1].astype(np.uint64)
        )
    strengths = np.ones(count) if log.strengths is None else log.strengths
    end = np.inf if log.times is None else float(log.times.max())
    values = (log.items, users, sessions, times, ratings, strengths, types, keys)
    return Journal(
        changed_items={},
        item_names=dataset.item_names,
        dislikes=[(user, item, end) for user, item in dataset.dislikes],
        idle_minutes=idle_minutes,
        all_baskets=log.has_orders,
        item_ids=log.item_ids,
        user_ids=["", *log.user_ids],
        **{name: own.astype(dtype) for (name, dtype), own in zip(_COLUMNS.items(), values, strict=True)},
    )


def joined(journal: Journal, later: Journal) -> Journal:
    """Adds the events that the journal does not have yet."""
    firsts = np.sort(np.unique(later.keys, return_index=True)[1])
    later = _taken(later, firsts[~np.isin(later.keys[firsts], journal.keys)])
    item_ids, items = _extended(journal.item_ids, later.item_ids, later.items)
    user_ids, users = _extended(journal.user_ids, later.user_ids, later.users)
    added = replace(later, items=items, users=users)
    dislikes = {(user, item): moment for user, item, moment in journal.dislikes}
    for user, item, moment in later.dislikes:
        moment = len(journal.keys) + len(later.keys) if np.isinf(moment) else moment
        dislikes[user, item] = max(moment, dislikes.get((user, item), moment))
    return Journal(
        changed_items=journal.changed_items,
        item_names={one: later.item_names[one] for one in item_ids if one in later.item_names} | journal.item_names,
        dislikes=[(*pair, moment) for pair, moment in dislikes.items()],
        idle_minutes=(later if len(later.keys) else journal).idle_minutes,
        all_baskets=later.all_baskets if len(later.keys) else journal.all_baskets,
        item_ids=item_ids,
        user_ids=user_ids,
        **{name: np.append(getattr(journal, name), getattr(added, name)) for name in _COLUMNS},
    )


def since_training(journal: Journal, trained: Bundle) -> Journal:
    """Leaves out the events that the training run has had.

    Those are the ones up to its latest, but for late arrivals of that last day which a user's history lacks. Without
    times they are the ones that a history has.
    """
    journal = journal if trained.users else _without_users(journal)
    end, users = trained.manifest.latest_event_time, trained.users.rows_of(journal.user_ids)[journal.users]
    if end is not None and np.isnan(journal.times).any():
        raise InputError("the model was trained on events with times, so these need a time column too")
    lacking = (journal.users > 0) & ~_in_histories(
        trained, users, trained.catalogue.rows_of(journal.item_ids)[journal.items]
    )
    if end is None:
        return _taken(journal, lacking | (journal.users == 0))
    return _taken(journal, (journal.times > end) | (lacking & (journal.times > end - DAY)))


def latest_likes(journal: Journal, dislikes_below: float) -> dict[tuple[str, str], float]:
    """Returns, by user and item, the moment of the latest event that takes a dislike back.

    An event's moment is its time, or without times its number in the journal.
    """
    moments = np.where(np.isnan(journal.times), np.arange(1, len(journal.keys) + 1), journal.times)
    events = np.flatnonzero((journal.types >= EventType.CART) | (journal.ratings >= dislikes_below))
    return {
        (journal.user_ids[journal.users[event]], journal.item_ids[journal.items[event]]): moments[event]
        for event in events[np.argsort(moments[events])]
    }


def as_log(journal: Journal, trained: Bundle) -> EventLog | None:
    """Returns the events in order and in sessions, as a reader would, or None if there are none."""
    if not len(journal.keys):
        return None
    sessions = np.unique(journal.sessions, return_inverse=True)[1].astype(np.int32)
    columns = {
        "item": journal.items,
        "user": journal.users - 1,
        "session": np.where(journal.sessions == 0, NONE, sessions),
        "strength": journal.strengths,
        "type": journal.types,
    }
    if (end := trained.manifest.latest_event_time) is not None:
        # One event from a wrong clock would otherwise make all others look old.
        columns["time"] = np.minimum(journal.times, max(time.time(), end) // DAY * DAY + 2 * DAY)
    if not np.isnan(journal.ratings).all():
        columns["rating"] = journal.ratings
    ids = {"item": journal.item_ids, "user": journal.user_ids[1:]}
    return arrange(columns, ids, journal.all_baskets, journal.idle_minutes, ReadReport())


def _without_users(journal: Journal) -> Journal:
    """A model that knows no users must hold none of their ids. Where a log has no sessions, a user's day is one."""
    days = (np.nan_to_num(journal.times) // DAY).astype(np.int64).view(np.uint64)
    sessions = np.where(
        journal.sessions == 0, _mixed(_hashes(journal.user_ids)[journal.users] ^ days), journal.sessions
    )
    return replace(journal, user_ids=[""], users=np.zeros_like(journal.users), sessions=sessions, dislikes=[])


def _in_histories(bundle: Bundle, users: Array, items: Array) -> Mask:
    events, found = np.flatnonzero((users != UNKNOWN) & (items != UNKNOWN)), np.zeros(len(users), bool)
    by_user = Ragged.grouped(users[events], events, len(bundle.users))
    found[by_user.values] = by_user.renumbered(items).found_in(bundle.users.seen)
    return found


def _taken(journal: Journal, events: Array) -> Journal:
    return replace(journal, **{name: getattr(journal, name)[events] for name in _COLUMNS})


def _extended(ids: list[str], others: list[str], numbers: Array) -> tuple[list[str], Array]:
    """Adds those of the other ids that the numbers use, and returns the numbers for the longer list."""
    ids = list(dict.fromkeys([*ids, *compress(others, np.bincount(numbers, minlength=len(others)))]))
    return ids, rows_in(others, rows_by_id(ids))[numbers].astype(np.int32)


def _hashes(ids: Iterable[str | None]) -> Array:
    """Returns 64 bits for each id that are the same in every process, and 0 for no id."""
    digests = (hashlib.blake2b(one.encode(), digest_size=8).digest() if one else bytes(8) for one in ids)
    return np.frombuffer(b"".join(digests), "<u8")


def _mixed(values: Array) -> Array:
    """The finaliser of SplitMix64."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    mixed: Array = values ^ (values >> 31)
    return mixed
