"""What a training run and an update both do for a bundle's users."""

from dataclasses import replace

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.catalogue import Users
from backlist.bundle.embedders import RatingFoldIn
from backlist.bundle.parts import UserVectors
from backlist.core.arrays import Ragged
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Subjects
from backlist_encoder.embedders.ratings import RatingsEmbedder
from backlist_encoder.embedders.users import UserEmbedder

_USERS_PER_PASS = 4096


def folded_in(embedder: UserEmbedder, subjects: Subjects) -> UserVectors:
    """Works out these subjects' vectors and states as a server would."""
    passes = np.array_split(np.arange(len(subjects)), 1 + len(subjects) // _USERS_PER_PASS)
    vectors, states, _ = zip(*(embedder.fold_in(subjects.take(some)) for some in passes), strict=True)
    return UserVectors(vectors=np.concatenate(vectors, dtype=np.float32), states=np.concatenate(states))


def fold_in_trained_users(bundle: Bundle) -> None:
    """A rating method's fold-in is exact, so it works out the trained users too, once."""
    if isinstance(bundle.embedder, RatingFoldIn):
        subjects = Subjects.of_users(np.arange(len(bundle.users)))
        bundle.user_vectors = folded_in(RatingsEmbedder(bundle, bundle.embedder), subjects)


def with_dislikes(bundle: Bundle, dislikes: list[tuple[str, str]]) -> Users:
    """Returns the bundle's users with these dislikes too. Those of users or items that it lacks are skipped."""
    users = bundle.users
    owners, items = users.rows_of(user for user, _ in dislikes), bundle.catalogue.rows_of(item for _, item in dislikes)
    if not (known := (owners != UNKNOWN) & (items != UNKNOWN)).any():
        return users
    added = Ragged.grouped(owners[known], items[known], len(users))
    return replace(users, disliked=(users.disliked or Ragged.empty(len(users))).beside(added).distinct())
