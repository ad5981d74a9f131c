"""Which items a user is likely to come across. A rating model says only how much they would like one."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from backlist.arrays import Array, Floats
from backlist.histories import history_weights
from backlist_trainer.methods.base import State
from backlist_trainer.methods.interactions import Interactions
from backlist_trainer.methods.ranking import HeldOutUsers
from backlist_trainer.methods.ratings import as_floats
from backlist_trainer.methods.sparse import Sparse

# Directions fade out from one of these places in the spectrum on, as shares of its length.
_CUTOFFS = (0.05, 0.2, 0.6)
# The share of a history's weight that goes to its latest items.
_RECENCIES = (0.0, 0.2, 0.4)
_TUNING_USERS = 1000


@dataclass(frozen=True)
class Exposure:
    """A user's vector is a weighted mean of their items' vectors, which `arrays` scale by item and by dimension."""

    item_vectors: Floats
    arrays: dict[str, Array]
    recency: float


def fit_exposure(data: Interactions, rank: int, hide_seen: bool, tuned: State, weights: Array) -> Exposure:
    """A low-pass filter on the graph of users and items, whose scores for each item are times its weight.

    Unless `tuned` has them, validation picks the filter's two numbers.
    """
    basis, squares = data.spectrum(rank)

    def passed(cutoff: float) -> Tensor:
        bar = squares[int(cutoff * int(squares.count_nonzero()))]
        return squares**2 / (squares**2 + bar**2)

    def item_vectors(cutoff: float) -> Tensor:
        return (basis / data.item_scales).mul_(passed(cutoff))

    if "exposure" not in tuned:
        users = HeldOutUsers(data, hide_seen, _TUNING_USERS)
        histories = Sparse(users.histories, data.item_count, data.worker)
        # Without times, the order of a history means nothing.
        queries = {
            recency: histories.times(
                basis * data.item_scales, data.worker.tensor(history_weights(users.histories.offsets, recency))
            )
            for recency in (_RECENCIES if data.times is not None else (0.0,))
        }
        recency = (
            max(queries, key=lambda one: users.gain(queries[one], item_vectors(_CUTOFFS[1])))
            if len(queries) > 1
            else 0.0
        )
        tuned["exposure"] = (max(_CUTOFFS, key=lambda one: users.gain(queries[recency], item_vectors(one))), recency)
    cutoff, recency = tuned["exposure"]
    factors, shares = data.worker.tensor(weights.astype(np.float32)), passed(cutoff)
    arrays = {
        "item_history_scales": as_floats(data.item_scales[:, 0] ** 2 / factors),
        "history_scales": as_floats(torch.where(shares > 0, 1 / shares, 0)),
    }
    return Exposure(as_floats(item_vectors(cutoff).mul_(factors.unsqueeze(1))), arrays, recency)
