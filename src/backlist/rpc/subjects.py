"""Reads the API's subjects, which hold ids, into a batch of arrays, which holds a bundle's rows."""

import math
from collections.abc import Sequence
from itertools import chain, repeat

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.embedders import SessionNetwork
from backlist.core.arrays import Array, Ragged
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Subjects
from backlist.core.stamps import stamps_of
from backlist.rpc.converters import UnknownIds
from backlist.v1 import types_pb2 as pb

_Events = dict[int, list[pb.Event]]  # By the position of a subject that has any.


def read_subjects(bundle: Bundle, messages: Sequence[pb.Subject]) -> tuple[Subjects, UnknownIds]:
    """Looks the subjects' ids up. It also returns each subject's ids that the catalogue does not have."""
    row_of = bundle.catalogue.rows.get
    histories: list[list[int]] = []
    sessions: list[list[int]] = []
    earlier: _Events = {}
    current: _Events = {}
    last: list[int] = []
    unknown: UnknownIds = []
    for position, subject in enumerate(messages):
        earlier_ids, ids = [], subject.session[:]
        if subject.history or subject.session_events:
            earlier[position], own = _in_order(subject)
            earlier_ids = [event.item_id for event in earlier[position]]
            if own:
                current[position], ids = own, [event.item_id for event in own]
        history, session = list(map(row_of, earlier_ids, repeat(UNKNOWN))), list(map(row_of, ids, repeat(UNKNOWN)))
        last.append(session[-1] if session else history[-1] if history else UNKNOWN)
        has_unknown = UNKNOWN in session or UNKNOWN in history
        unknown.append([one for one in dict.fromkeys(earlier_ids + ids) if row_of(one) is None] if has_unknown else [])
        histories.append(history)
        sessions.append(session)
    # Reading a field costs more than anything done with it here, so those that the model cannot use stay unread.
    users = bundle.users.rows_of([subject.user_id for subject in messages] if bundle.users else [""] * len(messages))
    subjects = Subjects(
        users,
        Ragged.of(histories) if earlier else Ragged.empty(len(messages)),
        Ragged.of(sessions),
        np.array(last, np.int64),
        attributes=[subject.attributes for subject in messages] if bundle.clusters else None,
    )
    if len(subjects.history.values):
        ratings = [event.rating if event.HasField("rating") else math.nan for event in chain(*earlier.values())]
        subjects.ratings = np.array(ratings, np.float32)
    if earlier and isinstance(bundle.embedder, SessionNetwork) and bundle.embedder.with_sides:
        subjects.history_stamps = _stamps(earlier, subjects.history)
        subjects.session_stamps = _stamps(current, subjects.session)
    return subjects.known() if any(unknown) else subjects, unknown


def _in_order(subject: pb.Subject) -> tuple[list[pb.Event], list[pb.Event]]:
    """Returns the events of the history and those of the session, oldest first. Only a history holds ratings."""
    earlier, current = subject.history[:], subject.session_events[:]
    for events in (earlier, current):
        if all(event.HasField("time") for event in events):
            events.sort(key=lambda event: event.time)
    rated = [event for event in current if event.HasField("rating")]
    return earlier + rated, [event for event in current if not event.HasField("rating")] if rated else current


def _stamps(events: _Events, items: Ragged) -> Array | None:
    """Returns the stamps beside `items.values`. Those of a subject that gave plain ids are unknown."""
    given = [(event.time if event.HasField("time") else math.nan, event.type) for event in chain(*events.values())]
    if not given:
        return None
    stamps, rows = stamps_of(len(items.values)), np.array(list(events))
    stamps[items.positions(rows)[0]] = given
    return stamps
