"""Keeps any one visitor, such as a crawler or a monitoring probe, from deciding what a model learns."""

import numpy as np

from backlist.core.arrays import Array, Ints, Mask, Ragged, later_repeats
from backlist_trainer.dataset.events import NONE, EventLog

# An outlier has this many times the events of an ordinary heavy visitor, and is a visible part of the log.
_OUTLIER_FACTOR, _OUTLIER_EVENTS, _OUTLIER_SHARE = 20, 200, 0.001
_FEWEST_KEPT = 20


def visitors_of(log: EventLog) -> Array:
    """Returns a number for each event's visitor: its user, or without one its session."""
    return np.where(log.users != NONE, log.users, len(log.user_ids) + log.sessions)


def ordinary_size(sizes: Ints) -> int:
    """Returns the 95th percentile of the sizes above 0, rounded down so that the largest never sets it."""
    return int(np.quantile(sizes[sizes > 0], 0.95, method="lower")) if sizes.any() else 0


def later_by_visitor(log: EventLog) -> Array:
    """Counts for each event how often its visitor comes back to the same item later."""
    visitors = visitors_of(log)
    events = Ragged.grouped(visitors, np.arange(len(log)), int(visitors.max()) + 1)
    repeats = np.empty(len(log), np.int32)
    repeats[events.values] = later_repeats(log.items[events.values], events.offsets)
    return repeats


def without_outliers(log: EventLog) -> tuple[EventLog, EventLog]:
    """Returns the log with each outlying user or session cut to its latest events, and the events that were cut."""
    excess = _excess(log.users) | _excess(log.sessions)
    return (log.take(~excess) if excess.any() else log), log.take(excess)


def _outliers(owners: Array) -> tuple[Ints, int]:
    """Returns the users or sessions that have far too many events, and how many an ordinary heavy one has."""
    sizes = np.bincount(owners[owners != NONE])
    ordinary = ordinary_size(sizes)
    limit = max(_OUTLIER_FACTOR * ordinary, _OUTLIER_EVENTS, _OUTLIER_SHARE * len(owners))
    return np.flatnonzero(sizes > limit), ordinary


def _excess(owners: Array) -> Mask:
    outliers, ordinary = _outliers(owners)
    excess = np.zeros(len(owners), bool)
    for outlier in outliers:
        excess[np.flatnonzero(owners == outlier)[: -max(ordinary, _FEWEST_KEPT)]] = True
    return excess
