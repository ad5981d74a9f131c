"""Chooses the method when none is named: the stable version's, or else the one that suits the log's shape."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from backlist.errors import InputError
from backlist_trainer.dataset.events import NONE, EventLog
from backlist_trainer.fitting.method import Method
from backlist_trainer.methods.registry import default_method, load_method
from backlist_trainer.methods.suitability import objection

# Times give an order if at least this share of users' events come after an earlier one. An export's date does not.
_ORDERED_SHARE = 0.25


class Choice(NamedTuple):
    """Holds a method, and why it was chosen."""

    method: Method[Any]
    reason: str


def choose_method(log: EventLog, names_sessions: bool, stable: str | None, settings: Mapping[str, Any]) -> Choice:
    """Returns the method to train. `stable` is that of the model's stable version, if it has one."""
    if stable:
        return Choice(load_method(stable), "the model's stable version has it")
    best, *others = _by_shape(log, names_sessions)
    if others and (objection(log, best.method) or not _takes(best.method, settings)):
        return others[0]
    return best


def _by_shape(log: EventLog, names_sessions: bool) -> Iterator[Choice]:
    for_sessions, for_users = default_method("sessions"), default_method("users")
    if names_sessions:
        yield Choice(for_sessions, "the log has sessions")
    elif _has_order(log):
        yield Choice(for_sessions, "the log has users and times, and the order of events tells much of the next one")
        yield Choice(for_users, f"the log has users, and {for_sessions.name} does not suit it or these settings")
    else:
        yield Choice(for_users, "the log has users, and no times that put their events in order")


def _has_order(log: EventLog) -> bool:
    if log.times is None:
        return False
    firsts = np.full(len(log.user_ids) + 1, np.inf)
    np.minimum.at(firsts, log.users, log.times)
    return bool(np.mean((log.times > firsts[log.users]) & (log.users != NONE)) >= _ORDERED_SHARE)


def _takes(method: Method[Any], settings: Mapping[str, Any]) -> bool:
    """A published variant would not answer users, and another method's settings ask for that method."""
    try:
        return bool(method.settings.parse(settings).reads_pasts)
    except InputError:
        return False
