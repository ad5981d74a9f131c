"""Subjects' histories, and sums over them. Training and serving share this."""

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Ragged, last_of_equals, spans
from backlist.core.ids import UNKNOWN
from backlist.core.kernels import kernel
from backlist.core.queries import Subjects

# Fading goes by position, not by date: many users give all their ratings on one day.
HALF_LIFE_ITEMS = 10


class Histories:
    """Joins what trained users chose with their subjects' fresh events."""

    def __init__(self, seen: Ragged, ratings: Floats | None, disliked: Ragged | None, dislikes_below: float) -> None:
        """The first three have the trained users' rows, as in the bundle's `Users`."""
        self._items, self._ratings, self._dislikes_below = seen.values, ratings, dislikes_below
        # Each table gets an empty row at the end, which is where UNKNOWN points.
        self._starts, self._stops = np.append(seen.offsets[:-1], 0), np.append(seen.offsets[1:], 0)
        self._disliked = disliked and Ragged(disliked.values, np.append(disliked.offsets, disliked.offsets[-1]))

    def trained_lengths(self, users: Ints) -> Ints:
        """Returns how many distinct items each user had in training."""
        lengths: Ints = self._stops[users] - self._starts[users]
        return lengths

    def seen(self, subjects: Subjects) -> tuple[Ragged, Ints]:
        """Returns each subject's items, oldest first, and its latest one."""
        fresh = subjects.events
        if not len(self._items):
            return fresh, subjects.last
        items, offsets, last = _joined(
            self._items, self._starts, self._stops, subjects.users, fresh.values, fresh.offsets, subjects.last
        )
        return Ragged(items, offsets), last

    def disliked(self, subjects: Subjects) -> Ragged:
        """Returns the items that each subject has turned down, in training or by a fresh rating."""
        trained = self._disliked
        items = trained.take(subjects.users % len(trained)) if trained else Ragged.empty(len(subjects))
        if subjects.ratings is None:
            return items
        fresh, ratings = distinct_with_ratings(subjects.history, subjects.ratings)
        return items.beside(fresh.where(ratings < self._dislikes_below))

    def rated_up_to(self, subjects: Subjects, rating: float) -> Ragged:
        """Returns each subject's items whose latest rating is at most this."""
        items, ratings = self.rated(subjects)
        return items.where(ratings <= rating)

    def rated(self, subjects: Subjects) -> tuple[Ragged, Floats]:
        """Returns each subject's distinct items, with their latest ratings or NaN."""
        seen, history = self.seen(subjects)[0], subjects.history
        ratings = np.full(len(seen.values), np.nan, np.float32)
        starts, stops = self._starts[subjects.users], self._stops[subjects.users]
        fresh_starts = seen.offsets[:-1] + stops - starts
        if self._ratings is not None and subjects.users.max() != UNKNOWN:
            ratings[spans(seen.offsets[:-1], fresh_starts)[0]] = self._ratings[spans(starts, stops)[0]]
        if subjects.ratings is not None:
            ratings[spans(fresh_starts, fresh_starts + history.lengths)[0]] = subjects.ratings
        return distinct_with_ratings(seen, ratings)


@kernel
def _joined(
    trained: Array, starts: Ints, stops: Ints, users: Ints, fresh: Ints, fresh_offsets: Ints, fresh_last: Ints
) -> tuple[Ints, Ints, Ints]:
    offsets, last = np.zeros(len(users) + 1, np.int64), fresh_last.copy()
    for row, user in enumerate(users):
        offsets[row + 1] = offsets[row] + stops[user] - starts[user] + fresh_offsets[row + 1] - fresh_offsets[row]
    items = np.empty(offsets[-1], np.int64)
    for row, user in enumerate(users):
        middle = offsets[row] + stops[user] - starts[user]
        for position in range(offsets[row], offsets[row + 1]):
            in_trained = position < middle
            items[position] = (
                trained[starts[user] + position - offsets[row]]
                if in_trained
                else fresh[fresh_offsets[row] + position - middle]
            )
        if offsets[row] < middle == offsets[row + 1]:
            last[row] = items[middle - 1]
    return items, offsets, last


@kernel
def history_weights(offsets: Ints, recency: float) -> Floats:
    """Weighs each history's items. The weights add up to 1, of which `recency` goes to the latest items."""
    weights = np.empty(offsets[-1], np.float32)
    fade = 0.5 ** (1 / HALF_LIFE_ITEMS)
    for row in range(len(offsets) - 1):
        length = offsets[row + 1] - offsets[row]
        fresh = recency * (1 - fade) / (1 - fade**length)
        for position in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            weights[position] = (1 - recency) / length + fresh
            fresh *= fade
    return weights


@kernel
def weighted_sums(items: Ints, offsets: Ints, weights: Floats, table: Floats) -> Floats:
    """Returns the weighted sum of the table's rows for each history."""
    sums = np.zeros((len(offsets) - 1, table.shape[1]), np.float32)
    for row in range(len(sums)):
        for position in range(offsets[row], offsets[row + 1]):
            for column in range(table.shape[1]):
                sums[row, column] += weights[position] * table[items[position], column]
    return sums


def distinct_with_ratings(histories: Ragged, ratings: Floats) -> tuple[Ragged, Floats]:
    """Returns each item once, where it last stood, with the latest rating that it was given, or NaN."""
    latest = last_of_equals(histories.values, histories.offsets)
    if latest.all():
        return histories, ratings
    return histories.where(latest), _carried_forward(histories.values, histories.offsets, ratings)[latest]


@kernel
def _carried_forward(items: Ints, offsets: Ints, ratings: Floats) -> Floats:
    carried, known = ratings.copy(), np.full(items.max() + 1, np.nan, np.float32)
    for row in range(len(offsets) - 1):
        for position in range(offsets[row], offsets[row + 1]):
            if np.isnan(ratings[position]):
                carried[position] = known[items[position]]
            known[items[position]] = carried[position]
        for position in range(offsets[row], offsets[row + 1]):
            known[items[position]] = np.nan
    return carried
