"""What every user model's encoder shares: trained users are looked up, and all others folded in."""

from abc import ABC, abstractmethod

import numpy as np

from backlist.core.arrays import Floats, Mask, Ragged
from backlist.core.queries import Embeddings, Source, Subjects
from backlist.bundle import Bundle
from backlist.core.histories import Histories


class UserEncoder(ABC):
    def __init__(self, bundle: Bundle) -> None:
        self._histories = Histories(bundle)
        self._vectors, self._states = bundle.arrays.get("user_vectors"), bundle.arrays.get("user_states")
        self._shape = (bundle.arrays["item_vectors"].shape[1], bundle.manifest.state_width)

    @abstractmethod
    def fold_in(self, subjects: Subjects) -> tuple[Floats, Floats, Mask]:
        """Each subject's vector and rescorer state, and whether anything was known of it."""

    def embed(self, subjects: Subjects) -> Embeddings:
        count, users = len(subjects), subjects.users
        if self._vectors is None:
            embeddings, trained = Embeddings.blank(count, *self._shape), np.zeros(count, bool)
        else:
            # As if all were trained users with nothing new, which most are.
            state = np.empty((count, 0), np.float32) if self._states is None else self._states.take(users, axis=0)
            sources, boosts = np.full(count, Source.MODEL.value), np.empty(0, np.float32)
            embeddings = Embeddings(self._vectors.take(users, axis=0), sources, Ragged.empty(count), boosts, state)
            trained = (self._histories.trained_lengths(users) > 0) & (subjects.items.lengths == 0)
        if not trained.all():
            rows = np.flatnonzero(~trained)
            vectors, states, known = self.fold_in(subjects if len(rows) == len(subjects) else subjects.take(rows))
            embeddings.vectors[rows], embeddings.state[rows] = (
                vectors * known[:, np.newaxis],
                states * known[:, np.newaxis],
            )
            embeddings.sources[rows] = np.where(known, Source.FOLD_IN.value, Source.FALLBACK.value)
        return embeddings
