"""Which items and users a bundle holds, in which order, and what is known of each."""

from dataclasses import dataclass

import numpy as np

from backlist.core import novelty
from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged
from backlist.core.queries import UNKNOWN
from backlist.errors import InputError
from backlist.core.histories import distinct_with_ratings
from backlist_trainer.evaluation.baselines import neighbour_arrays
from backlist_trainer.dataset.events import DAY, NONE, EventLog, Table
from backlist_trainer.dataset.feedback import rated_below
from backlist_trainer.fitting.settings import Settings
from backlist_trainer.dataset.splits import Audience
from backlist_trainer.dataset.visitors import later_by_visitor

STALE_DAYS = 90
# The fallback halves an event's weight over this share of the log, or over two weeks if that is shorter.
_HALF_LIFE_SHARE, _HALF_LIFE_SECONDS = 0.1, 14 * DAY
# One visitor's events on one item count as at most this many clicks.
_MOST_CLICKS = 10


@dataclass(frozen=True)
class Unfitted:
    """What a bundle knows of its users beyond the events that it was fitted on. A row for each user of the log."""

    seen: Ragged  # The items of an outlier's cut events.
    disliked: Ragged
    dislikes_below: float


@dataclass(frozen=True)
class Catalogue:
    items: Ints  # The log's number of each row. Live items come first.
    live: int
    users: Ints
    arrays: dict[str, Array]  # For the bundle.
    population_profile: tuple[float, float]

    def rows_of_items(self, log: EventLog) -> Ints:
        return _inverse(self.items, len(log.item_ids))

    def rows_of_users(self, log: EventLog) -> Ints:
        return _inverse(self.users, len(log.user_ids))


def _inverse(numbers: Ints, count: int) -> Ints:
    rows = np.full(count, UNKNOWN, np.int64)
    rows[numbers] = np.arange(len(numbers))
    return rows


def idle_items(log: EventLog, days: float) -> Mask:
    """Those with no event in the log's last days."""
    assert log.times is not None
    return np.logical_not(log.take(log.times > log.times.max() - days * DAY).item_counts())


def live_items(log: EventLog, items: Table | None, settings: Settings) -> Mask:
    """Those that the shop still sells, as far as the item file and these events tell."""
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
    """Those that a fit on these events gives a vector. A user model learns nothing from anonymous events."""
    items = log.items[log.users != NONE] if audience == "users" else log.items
    return np.bincount(items, minlength=len(log.item_ids)) > 0


def build_catalogue(log: EventLog, unfitted: Unfitted, live: Mask, audience: Audience) -> Catalogue:
    """Of the items that the model learned from `log`, which holds only what it was fitted on."""
    repeats, learned = later_by_visitor(log), learned_items(log, audience)
    counted = (repeats < _MOST_CLICKS) & ~rated_below(log, unfitted.dislikes_below)
    clicks = np.bincount(log.items[counted], minlength=len(learned))
    served = learned & live & (clicks > 0)
    if not served.any():
        raise InputError("no item is left to recommend: check --items and retire_after_days")
    items = np.concatenate([np.flatnonzero(served), np.flatnonzero(learned & ~served)])
    rows = _inverse(items, len(clicks))

    events = log.user_rows() if audience == "users" else None
    # Sessions count as users for a session model, which meets no other kind of subject.
    histories = log.session_rows()[0] if events is None else Ragged(log.items[events.values], events.offsets)
    histories = Ragged(rows[histories.values], histories.offsets)
    distinct = histories.distinct()
    reach = np.bincount(distinct.values, minlength=len(items))
    rarities = novelty.rarity(reach, int(np.count_nonzero(distinct.lengths)))
    arrays = {
        **neighbour_arrays(distinct, len(items)),
        "item_reach": reach,
        "item_clicks": clicks[items],
        "item_rarities": rarities,
        "item_recent_popularity": _recent_popularity(log, repeats == 0)[items].astype(np.float32),
    }
    users = np.empty(0, np.int64)
    if events is not None:
        ratings = np.full(len(events.values), np.nan, np.float32) if log.ratings is None else log.ratings[events.values]
        users, own = _user_arrays(histories, ratings, unfitted, rows)
        arrays |= own
    profile = (float(rarities[distinct.values].mean()), _usual_spread(distinct, rarities))
    return Catalogue(items, int(served.sum()), users, arrays, profile)


def _user_arrays(histories: Ragged, ratings: Floats, unfitted: Unfitted, rows: Ints) -> tuple[Ints, dict[str, Array]]:
    """The users that the bundle holds, with what each has seen and disliked. `rows` has each item's row."""
    earlier, disliked = (Ragged(rows[own.values], own.offsets) for own in (unfitted.seen, unfitted.disliked))
    earlier, disliked = earlier.where(earlier.values != UNKNOWN), disliked.where(disliked.values != UNKNOWN)
    ratings = np.insert(ratings, np.repeat(histories.offsets[:-1], earlier.lengths), np.nan)
    seen, ratings = distinct_with_ratings(earlier.beside(histories), ratings)
    users = np.flatnonzero(seen.lengths + disliked.lengths)
    bounds = np.append(users, -1)
    arrays = {"seen_items": seen.values.astype(np.int32), "seen_offsets": seen.offsets[bounds], "seen_ratings": ratings}
    if len(disliked.values):
        arrays |= {"disliked_items": disliked.values, "disliked_offsets": disliked.offsets[bounds]}
    return users, arrays


def _usual_spread(histories: Ragged, rarities: Array) -> float:
    """The pooled standard deviation within histories."""
    spreads = novelty.profiles(histories.values, histories.offsets, rarities, 0.0, 0.0, 0.0)[:, 1]
    freedom = max(np.maximum(histories.lengths - 1, 0).sum(), 1)
    return max(float(np.sqrt((histories.lengths * spreads**2).sum() / freedom)), novelty.MIN_SPREAD)


def _recent_popularity(log: EventLog, votes: Mask) -> Array:
    """`votes` flags one event for each visitor and item."""
    if log.times is not None:
        ages = log.times.max() - log.times
        half_life = max(min(_HALF_LIFE_SHARE * ages.max(), _HALF_LIFE_SECONDS), 1)
    elif log.sessions.max() != NONE:
        ages, half_life = log.sessions.max() - log.sessions, _HALF_LIFE_SHARE * (log.sessions.max() + 1)
    else:
        ages, half_life = np.zeros(len(log)), 1
    if log.ratings is not None:
        # A rating in the lower half of the scale recommends the item to nobody.
        lowest, highest = np.nanmin(log.ratings, initial=0), np.nanmax(log.ratings, initial=0)
        votes = votes & ~rated_below(log, 0 if lowest < 0 else float(highest) / 2)
    # The small constants order the items that have faded away by their overall votes, and keep every item above 0.
    return np.bincount(log.items[votes], 0.5 ** (ages[votes] / half_life) + 1e-6, len(log.item_ids)) + 1e-9
