"""Embeds users for an inner-product model."""

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.embedders import LinearFoldIn
from backlist.core.arrays import Floats, Mask
from backlist.core.histories import history_weights, weighted_sums
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Subjects
from backlist_encoder.embedders.users import UserEmbedder

# Against fresh events, a trained user counts as at most this many, so that a long past cannot drown them.
_TRAINED_EVENTS = 20


class LinearFoldInEmbedder(UserEmbedder):
    """Maps the mean of a subject's fresh items to a user's vector, and blends that with their trained one."""

    def __init__(self, bundle: Bundle, part: LinearFoldIn) -> None:
        super().__init__(bundle)
        assert bundle.user_vectors is not None
        self._item_vectors, self._user_vectors = bundle.items.vectors, bundle.user_vectors.vectors
        self._map, self._length = part.affine_map, part.length
        self._state_width = bundle.state_width

    def fold_in(self, subjects: Subjects) -> tuple[Floats, Floats, Mask]:
        """Returns each subject's vector, a zero state, and whether it has a fresh event."""
        fresh, users = subjects.events.distinct(), subjects.users
        means = weighted_sums(fresh.values, fresh.offsets, history_weights(fresh.offsets, 0.0), self._item_vectors)
        vectors = _units(np.einsum("bi,io->bo", _units(means), self._map[:-1]) + self._map[-1])
        if users.max() != UNKNOWN:
            past = np.minimum(self._histories.trained_lengths(users), _TRAINED_EVENTS)[:, np.newaxis]
            vectors = _units(fresh.lengths[:, np.newaxis] * vectors + past * _units(self._user_vectors[users]))
        return (self._length * vectors, np.zeros((len(subjects), self._state_width), np.float32), fresh.lengths > 0)


def _units(vectors: Floats) -> Floats:
    units: Floats = vectors / np.maximum(np.sqrt(np.vecdot(vectors, vectors)[:, np.newaxis]), np.float32(1e-12))
    return units
