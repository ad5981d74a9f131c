"""Which methods a log can train, and why not the others. It imports no method, so `inspect` stays quick."""

import numpy as np

from backlist.core.arrays import Ints
from backlist_trainer.dataset.events import NONE, EventLog

MIN_EVENTS = 100
MIN_SUBJECTS = 10


def objection(log: EventLog, method: str) -> str | None:
    return _to_sessions(log) if method == "srgnn" else _to_users(log, method)


def _to_sessions(log: EventLog) -> str | None:
    if not len(log.baskets):
        return (
            "srgnn needs a session column, or users with times. Use --method pnw or, if each user's rows "
            "are in order, pass --columns session=COLUMN"
        )
    return _too_little(np.bincount(log.sessions[log.sessions != NONE]), "sessions")


def _to_users(log: EventLog, method: str) -> str | None:
    if not log.user_ids:
        return f"{method} needs a user column: use --method srgnn, or pass --columns user=COLUMN"
    known = log.users != NONE
    if method in ("tfpgm", "mc-timesvd"):
        if log.ratings is None:
            return f"{method} needs ratings, and the log has none: use --method pnw, or pass --columns rating=COLUMN"
        known &= ~np.isnan(log.ratings)
        if known.any() and not np.ptp(log.ratings[known]):
            return f"{method} needs ratings that differ, and the log's are all the same: use --method pnw"
    return _too_little(np.bincount(log.users[known]), "users")


def _too_little(sizes: Ints, subjects: str) -> str | None:
    sizes = sizes[sizes > 1]
    if len(sizes) >= MIN_SUBJECTS and sizes.sum() >= MIN_EVENTS:
        return None
    return (
        f"too little data: {len(sizes):,} {subjects} have two or more events, {sizes.sum():,} in all, "
        f"and training needs at least {MIN_SUBJECTS} with {MIN_EVENTS} events"
    )
