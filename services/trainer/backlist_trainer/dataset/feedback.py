"""Dislikes: items that a user has turned down, by an event of that type or by a rating."""

from dataclasses import replace

import numpy as np

from backlist.core.arrays import Mask, Ragged
from backlist.core.histories import distinct_with_ratings
from backlist.core.ids import rows_by_id
from backlist_trainer.dataset.events import EventLog


def dislike_threshold(log: EventLog) -> float:
    """Returns the rating under which an event is a dislike: 0, or 0.5 on a scale of 0 and 1. One star is none."""
    given = set() if log.ratings is None else set(np.unique(log.ratings[~np.isnan(log.ratings)]).tolist())
    return 0.5 if given == {0, 1} else 0.0


def rated_below(log: EventLog, threshold: float) -> Mask:
    """Flags the events that are rated under the threshold."""
    return np.zeros(len(log), bool) if log.ratings is None else log.ratings < threshold


def with_dislikers(log: EventLog, dislikes: list[tuple[str, str]]) -> EventLog:
    """Returns the log with a number for each user who has done nothing but dislike."""
    new = {user for user, _ in dislikes}.difference(log.user_ids) if dislikes else set()
    return replace(log, user_ids=[*log.user_ids, *sorted(new)]) if new else log


def disliked_items(log: EventLog, dislikes: list[tuple[str, str]], threshold: float) -> Ragged:
    """Returns each user's items of `dislikes`, and those whose latest rating is under the threshold."""
    disliked = Ragged.empty(len(log.user_ids))
    if dislikes:
        users, items = rows_by_id(log.user_ids), rows_by_id(log.item_ids)
        pairs = np.array([(users[user], items[item]) for user, item in dislikes if item in items], np.int64)
        owners, own = pairs.reshape(-1, 2).T
        disliked = Ragged.grouped(owners, own, len(users))
    if log.ratings is not None and rated_below(log, threshold).any():
        histories, ratings = distinct_with_ratings(log.user_items(), log.ratings[log.user_rows().values])
        disliked = disliked.beside(histories.where(ratings < threshold))
    return disliked


def as_ids(log: EventLog, items: Ragged) -> list[tuple[str, str]]:
    """Returns each user's items as pairs of the user's id and the item's."""
    pairs = zip(items.row_of_value.tolist(), items.values.tolist(), strict=True)
    return [(log.user_ids[user], log.item_ids[item]) for user, item in pairs]
