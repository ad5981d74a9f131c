"""Decides which items and users a bundle holds, and counts what is known of each."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from backlist.bundle.catalogue import Catalogue, Timelines, Users
from backlist.bundle.parts import ItemNeighbours
from backlist.core import novelty
from backlist.core.arrays import Array, Ints, Mask, Ragged
from backlist.core.choices import Audience
from backlist.core.contexts import LOOKBACK
from backlist.core.histories import distinct_with_ratings
from backlist.core.ids import inverse
from backlist.errors import InputError
from backlist_trainer.dataset.events import DAY, NONE, Dataset, EventLog, Table
from backlist_trainer.dataset.feedback import rated_below
from backlist_trainer.dataset.visitors import later_by_visitor
from backlist_trainer.evaluation.baselines import item_neighbours
from backlist_trainer.fitting.method import Method
from backlist_trainer.fitting.settings import Settings

# The fallback halves an event's weight over this share of the log, or over two weeks if that is shorter.
_HALF_LIFE_SHARE, _HALF_LIFE_SECONDS = 0.1, 14 * DAY
# One visitor's events on one item count as at most this many clicks.
_MOST_CLICKS = 10


@dataclass(frozen=True)
class Unfitted:
    """Holds what a bundle knows of each user of the log, beyond the events that it was fitted on."""

    seen: Ragged  # The items of an outlier's cut events.
    disliked: Ragged
    dislikes_below: float


@dataclass(frozen=True)
class Contents:
    """Holds the parts of a bundle that come from the data, whatever the method."""

    catalogue: Catalogue
    users: Users
    timelines: Timelines | None
    baseline: ItemNeighbours
    histories: Ragged  # The distinct items of each user, or of each session.
    item_numbers: Ints  # [items], each one's number in the log.
    user_numbers: Ints  # [users], likewise.
    population_mean: float  # Of the rarity of the items in all histories.
    population_spread: float


def idle_items(log: EventLog, days: float) -> Mask:
    """Flags the items with no event in the log's last days."""
    assert log.times is not None
    return np.logical_not(log.take(log.times > log.times.max() - days * DAY).item_counts())


def live_items(log: EventLog, items: Table | None, settings: Settings) -> Mask:
    """Flags the items that the shop still sells, as far as the item file and these events tell."""
    live = np.ones(len(log.item_ids), bool)
    if items is not None:
        listed = set(items.ids)
        live &= np.array([item_id in listed for item_id in log.item_ids])
    if settings.retire_after_days is not None:
        if log.times is None:
            raise InputError("retire_after_days needs a time column")
        live &= ~idle_items(log, settings.retire_after_days)
    return live


def learned_items(log: EventLog, audience: Audience) -> Mask:
    """Flags the items that these events teach. A user model learns nothing from anonymous events."""
    items = log.items[log.users != NONE] if audience == "users" else log.items
    return np.bincount(items, minlength=len(log.item_ids)) > 0


def build_contents(
    dataset: Dataset, log: EventLog, unfitted: Unfitted, live: Mask, method: Method[Any], with_pasts: bool
) -> Contents:
    """Describes the items and users that a model learned from `log`, which holds only what it was fitted on."""
    repeats, items = later_by_visitor(log), np.flatnonzero(learned_items(log, method.audience))
    clicks, rows = count_clicks(log, repeats, unfitted.dislikes_below)[items], inverse(items, len(live))
    if not (served := live[items] & (clicks > 0)).any():
        raise InputError("no item is left to recommend: check --items and retire_after_days")

    # Sessions count as users for a session model.
    distinct = log.histories(method.audience).renumbered(rows).distinct()
    reach = np.bincount(distinct.values, minlength=len(items))
    ids = [log.item_ids[item] for item in items.tolist()]
    table = dataset.items.aligned(ids) if dataset.items else Table(ids)
    catalogue = Catalogue(
        ids=ids,
        live=served,
        clicks=clicks,
        reach=reach,
        rarities=novelty.rarity(reach, int(np.count_nonzero(distinct.lengths))),
        recent_popularity=recent_popularity(log, repeats == 0, *event_ages(log))[items].astype(np.float32),
        names=table.names or (list(map(dataset.item_names.get, ids)) if dataset.item_names else None),
        attributes=table.attributes,
    )
    users, user_numbers, timelines, related = Users.none(), np.empty(0, np.int64), None, distinct
    if method.audience == "users" or with_pasts:
        users, user_numbers = _users(log, unfitted, rows, method.models_ratings)
    if with_pasts and users:
        timelines = _timelines(log, user_numbers, rows)
        related = log.histories(method.audience, with_pasts).renumbered(rows).distinct()
    profile = float(catalogue.rarities[distinct.values].mean()), _usual_spread(distinct, catalogue.rarities)
    baseline = item_neighbours(related, len(items))
    return Contents(catalogue, users, timelines, baseline, distinct, items, user_numbers, *profile)


def _timelines(log: EventLog, users: Ints, rows: Ints) -> Timelines:
    events = log.user_rows().take(users).latest(LOOKBACK)
    return Timelines(
        items=events.renumbered(rows[log.items].astype(np.int32)),
        times=np.full(len(events.values), np.nan) if log.times is None else log.times[events.values].astype(np.float64),
        types=np.zeros(len(events.values), np.int8) if log.types is None else log.types[events.values],
    )


def _users(log: EventLog, unfitted: Unfitted, rows: Ints, with_ratings: bool) -> tuple[Users, Ints]:
    """Returns the users who have seen or disliked anything, and their numbers. `rows` has each item's row."""
    earlier, disliked = unfitted.seen.renumbered(rows).known(), unfitted.disliked.renumbered(rows).known()
    histories = log.user_items().renumbered(rows)
    seen, ratings = earlier.beside(histories), None
    if with_ratings and log.ratings is not None:
        unrated = np.repeat(histories.offsets[:-1], earlier.lengths)
        seen, ratings = distinct_with_ratings(seen, np.insert(log.ratings[log.user_rows().values], unrated, np.nan))
    else:
        seen = seen.distinct()
    numbers = np.flatnonzero(seen.lengths + disliked.lengths)
    bounds = np.append(numbers, -1)
    users = Users(
        ids=[log.user_ids[user] for user in numbers.tolist()],
        seen=Ragged(seen.values.astype(np.int32), seen.offsets[bounds]),
        ratings=ratings,
        disliked=Ragged(disliked.values, disliked.offsets[bounds]) if len(disliked.values) else None,
    )
    return users, numbers


def _usual_spread(histories: Ragged, rarities: Array) -> float:
    """The pooled standard deviation within histories."""
    spreads = novelty.profiles(histories.values, histories.offsets, rarities, 0.0, 0.0, 0.0)[:, 1]
    freedom = max(np.maximum(histories.lengths - 1, 0).sum(), 1)
    return max(float(np.sqrt((histories.lengths * spreads**2).sum() / freedom)), novelty.MIN_SPREAD)


def count_clicks(log: EventLog, repeats: Array, dislikes_below: float) -> Ints:
    """Counts each item's clicks. `repeats` says for each event how often its visitor comes back to the item."""
    counted = (repeats < _MOST_CLICKS) & ~rated_below(log, dislikes_below)
    return np.bincount(log.items[counted], minlength=len(log.item_ids))


def half_life_of(log_seconds: float) -> float:
    """Returns the seconds over which recent popularity halves, for a log of this length."""
    return max(min(_HALF_LIFE_SHARE * log_seconds, _HALF_LIFE_SECONDS), 1)


def event_ages(log: EventLog) -> tuple[Array, float]:
    """Returns each event's age and the half-life: in seconds, or else in sessions."""
    if log.times is not None:
        return log.times.max() - log.times, half_life_of(float(np.ptp(log.times)))
    if log.sessions.max() != NONE:
        return log.sessions.max() - log.sessions, _HALF_LIFE_SHARE * (log.sessions.max() + 1)
    return np.zeros(len(log)), 1


def recent_popularity(log: EventLog, votes: Mask, ages: Array, half_life: float) -> Array:
    """Sums each item's fading votes. `votes` flags one event for each visitor and item."""
    if log.ratings is not None:
        # A rating in the lower half of the scale recommends the item to nobody.
        lowest, highest = np.nanmin(log.ratings, initial=0), np.nanmax(log.ratings, initial=0)
        votes = votes & ~rated_below(log, 0 if lowest < 0 else float(highest) / 2)
    # The small constants order the items that have faded away by their overall votes, and keep every item above 0.
    return np.bincount(log.items[votes], 0.5 ** (ages[votes] / half_life) + 1e-6, len(log.item_ids)) + 1e-9
