"""What the embedders of all user models share."""

from abc import ABC, abstractmethod

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Floats, Mask, Ragged
from backlist.core.queries import Embeddings, Source, Subjects


class UserEmbedder(ABC):
    """Looks a trained user's vector up, and has its subclass fold in everyone who is new or has fresh events."""

    def __init__(self, bundle: Bundle) -> None:
        self._histories, self._trained = bundle.histories, bundle.user_vectors
        self._session_weight = bundle.manifest.ranking.session_weight

    @abstractmethod
    def fold_in(self, subjects: Subjects) -> tuple[Floats, Floats, Mask]:
        """Returns each subject's vector and state, and whether anything was known of it."""

    def embed(self, subjects: Subjects) -> Embeddings:
        """Returns each subject's vector and state."""
        count, users = len(subjects), subjects.users
        assert self._trained is not None
        # First as if all were trained users with nothing new, which most are.
        states = self._trained.states
        state = np.empty((count, 0), np.float32) if states is None else states.take(users, axis=0)
        sources, boosts = np.full(count, Source.MODEL.value), np.empty(0, np.float32)
        embeddings = Embeddings(self._trained.vectors.take(users, axis=0), sources, Ragged.empty(count), boosts, state)
        trained = (self._histories.trained_lengths(users) > 0) & (subjects.events.lengths == 0)
        if not trained.all():
            rows = np.flatnonzero(~trained)
            vectors, states, known = self.fold_in(subjects if len(rows) == len(subjects) else subjects.take(rows))
            embeddings.vectors[rows], embeddings.state[rows] = (
                vectors * known[:, np.newaxis],
                states * known[:, np.newaxis],
            )
            embeddings.sources[rows] = np.where(known, Source.FOLD_IN.value, Source.FALLBACK.value)
            self._follow_sessions(subjects, embeddings.vectors)
        return embeddings

    def _follow_sessions(self, subjects: Subjects, vectors: Floats) -> None:
        """Moves the vectors of subjects with a past toward those of their sessions, which that past would drown."""
        odds = self._session_weight * subjects.session.lengths
        rows = np.flatnonzero(odds * (self._histories.trained_lengths(subjects.users) + subjects.history.lengths))
        if len(rows):
            alone = self.fold_in((subjects if len(rows) == len(subjects) else subjects.take(rows)).as_strangers())[0]
            vectors[rows] += (alone - vectors[rows]) * (odds / (1 + odds))[rows, np.newaxis]
