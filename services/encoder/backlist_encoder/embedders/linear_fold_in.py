"""Encodes users for an inner-product model: a learned linear map takes a history's items to a user's vector."""

import numpy as np

from backlist.core.arrays import Floats, Mask
from backlist.core.queries import UNKNOWN, Subjects
from backlist.bundle import Bundle
from backlist.core.histories import history_weights, weighted_sums
from backlist_encoder.embedders.users import UserEncoder

# Against fresh events, a trained user counts as at most this many, so that a long past cannot drown them.
_TRAINED_EVENTS = 20


class LinearFoldInEncoder(UserEncoder):
    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        self._item_vectors, self._map = bundle.arrays["item_vectors"], bundle.arrays["fold_in_map"]
        self._user_vectors = bundle.arrays["user_vectors"]
        self._length: float = bundle.manifest.encoder_options["length"]

    def fold_in(self, subjects: Subjects) -> tuple[Floats, Floats, Mask]:
        fresh, users = subjects.items.distinct(), subjects.users
        means = weighted_sums(fresh.values, fresh.offsets, history_weights(fresh.offsets, 0.0), self._item_vectors)
        vectors = _units(np.einsum("bi,io->bo", _units(means), self._map[:-1]) + self._map[-1])
        if users.max() != UNKNOWN:
            past = np.minimum(self._histories.trained_lengths(users), _TRAINED_EVENTS)[:, np.newaxis]
            vectors = _units(fresh.lengths[:, np.newaxis] * vectors + past * _units(self._user_vectors[users]))
        return (self._length * vectors, np.zeros((len(subjects), self._shape[1]), np.float32), fresh.lengths > 0)


def _units(vectors: Floats) -> Floats:
    units: Floats = vectors / np.maximum(np.sqrt(np.vecdot(vectors, vectors)[:, np.newaxis]), np.float32(1e-12))
    return units
