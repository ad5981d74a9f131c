"""The repeat term: what a subject's own items gain from how often and how lately it chose them."""

from typing import NamedTuple

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.terms import REPEAT_FEATURES
from backlist.core.arrays import Floats, Ints, Ragged
from backlist.core.kernels import kernel
from backlist.core.queries import Queries

_FEATURES = len(REPEAT_FEATURES)
# A faded count is at least this, so that the logarithm does not tell old from older.
_LEAST_VISITS = 0.02


class OwnItems(NamedTuple):
    """Holds the distinct seen items of each subject that has a past. Those of any other are left to its method."""

    items: Ragged
    features: Floats  # [len(items.values), features]

    def features_of(self, items: Ragged) -> Floats:
        """Returns the features of any items, which are 0 for those that are not their row's own."""
        places = items.places_in(self.items)
        return np.vstack([self.features, np.zeros((1, _FEATURES), np.float32)])[places]


class Repeats:
    """Finds and scores subjects' own items."""

    def __init__(self, bundle: Bundle) -> None:
        self.term, popularity = bundle.repeat_term, bundle.catalogue.recent_popularity
        self._offsets = bundle.users.seen.offsets
        self._visits = self.term.visits if self.term else np.empty((0, 3), np.float32)
        self._popularity, self._usual_popularity = popularity, float(popularity.mean())

    def own_items(self, queries: Queries) -> OwnItems:
        """Returns each subject's own items, with what the term reads of them."""
        subjects = (queries.seen.values, queries.seen.offsets, queries.users, queries.session_lengths)
        items, offsets, features = _own_items(
            *subjects, self._offsets, self._visits, self._popularity, self._usual_popularity
        )
        return OwnItems(Ragged(items, offsets), features)

    def logits(self, queries: Queries, own: OwnItems, items: Ragged) -> Floats:
        """Returns the term of each of these items."""
        if not self.term:
            return np.zeros(len(items.values), np.float32)
        weights = self.term.weights[np.repeat(np.sign(queries.session_lengths), own.items.lengths)]
        logits: Floats = np.append(np.vecdot(own.features, weights), np.float32(0))[items.places_in(own.items)]
        return logits


@kernel
def _own_items(
    seen: Ints,
    seen_offsets: Ints,
    users: Ints,
    session_lengths: Ints,
    user_offsets: Ints,
    visits: Floats,
    popularity: Floats,
    usual_popularity: float,
) -> tuple[Ints, Ints, Floats]:
    """Works out `REPEAT_FEATURES`. A trained user's items come first in `seen`, and each other event is one visit."""
    items, features = np.empty(len(seen), np.int64), np.zeros((len(seen), _FEATURES), np.float32)
    offsets, end = np.zeros(len(seen_offsets), np.int64), 0
    ends = np.zeros(len(popularity), np.int64)  # One more than each item's latest place in `items`.
    for row, user in enumerate(users):
        start, stop = seen_offsets[row], seen_offsets[row + 1]
        trained = user_offsets[user + 1] - user_offsets[user] if user >= 0 and len(visits) else 0
        for position in range(start, stop if stop - start > session_lengths[row] else start):
            item = seen[position]
            if ends[item] <= offsets[row]:
                items[end], ends[item], end = item, end + 1, end + 1
            place, in_session = ends[item] - 1, position >= stop - session_lengths[row]
            features[place, int(in_session)] = 1
            for way in range(0 if in_session else 3):
                is_trained = position - start < trained
                features[place, 2 + way] += visits[user_offsets[user] + position - start, way] if is_trained else 1
        offsets[row + 1], most = end, features[offsets[row] : end, 2].max() if end > offsets[row] else 1
        for place in range(offsets[row], end):
            if features[place, 0]:
                for way in range(3):
                    features[place, 2 + way] = np.log(features[place, 2 + way] + _LEAST_VISITS)
                features[place, 5], features[place, 6] = np.log(max(most, 1)), np.log(end - offsets[row])
                features[place, 7] = np.log(popularity[items[place]] / usual_popularity + _LEAST_VISITS)
    return items[:end], offsets, features[:end]
