"""Which methods a log can train, and why not the others. It goes by what each `Method` declares."""

from typing import Any

import numpy as np

from backlist.core.arrays import Array, Ints
from backlist.core.choices import Audience
from backlist_trainer.dataset.events import NONE, EventLog
from backlist_trainer.dataset.visitors import visitors_of
from backlist_trainer.fitting.method import Method
from backlist_trainer.fitting.settings import Settings
from backlist_trainer.methods.registry import default_method

MIN_EVENTS = 100
MIN_SUBJECTS = 10


def objection(log: EventLog, method: Method[Any], settings: Settings | None = None) -> str | None:
    """Returns why the method cannot be trained on the log and what to do instead, or None if it can."""
    if method.audience == "users":
        return _to_users(log, method)
    return _to_sessions(log, method, settings or method.settings.model_construct())


def _to_sessions(log: EventLog, method: Method[Any], settings: Settings) -> str | None:
    if not len(log.baskets):
        return (
            f"{method.name} needs a session column, or users with times. Use {_option_for('users')} or, "
            "if each user's rows are in order, pass --columns session=COLUMN"
        )
    if settings.reads_pasts and log.user_ids:
        return _to_events(log, method, np.where(log.sessions == NONE, NONE, visitors_of(log)), "visitors")
    return _to_events(log, method, log.sessions, "sessions")


def _to_users(log: EventLog, method: Method[Any]) -> str | None:
    if not log.user_ids:
        return f"{method.name} needs a user column: use {_option_for('sessions')}, or pass --columns user=COLUMN"
    return _to_events(log, method, log.users, "users")


def _to_events(log: EventLog, method: Method[Any], owners: Array, subjects: str) -> str | None:
    """Checks the events that the method can use. `owners` has each event's user or session."""
    usable = owners != NONE
    if method.models_ratings:
        instead = f"use {_option_for(method.audience)}"
        if log.ratings is None:
            return f"{method.name} needs ratings, and the log has none: {instead}, or pass --columns rating=COLUMN"
        usable &= ~np.isnan(log.ratings)
        if usable.any() and not np.ptp(log.ratings[usable]):
            return f"{method.name} needs ratings that differ, and the log's are all the same: {instead}"
    return _too_little(np.bincount(owners[usable]), subjects)


def _option_for(audience: Audience) -> str:
    return f"--method {default_method(audience).name}"


def _too_little(sizes: Ints, subjects: str) -> str | None:
    sizes = sizes[sizes > 1]
    if len(sizes) >= MIN_SUBJECTS and sizes.sum() >= MIN_EVENTS:
        return None
    return (
        f"too little data: {len(sizes):,} {subjects} have two or more events, {sizes.sum():,} in all, "
        f"and training needs at least {MIN_SUBJECTS} with {MIN_EVENTS} events"
    )
