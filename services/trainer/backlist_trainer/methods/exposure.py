"""Which items a user is likely to come across. A rating model says only how much they would like one."""

from dataclasses import dataclass

from torch import Tensor

from backlist.histories import history_weights
from backlist_trainer.methods.base import State
from backlist_trainer.methods.interactions import Interactions
from backlist_trainer.methods.ranking import HeldOutUsers
from backlist_trainer.methods.sparse import Sparse

# Directions fade out from one of these places in the spectrum on, as shares of its length.
_CUTOFFS = (0.05, 0.2, 0.6)
# The share of a history's weight that goes to its latest items.
_RECENCIES = (0.0, 0.2, 0.4)
_TUNING_USERS = 1000


@dataclass(frozen=True)
class Exposure:
    """A user's vector is a weighted mean of `history_vectors`. Times `item_vectors`, it scores each item."""

    history_vectors: Tensor
    item_vectors: Tensor
    recency: float


def fit_exposure(data: Interactions, rank: int, hide_seen: bool, tuned: State) -> Exposure:
    """A low-pass filter on the graph of users and items. Unless `tuned` has them, validation picks its two numbers."""
    basis, squares = data.spectrum(rank)
    history_vectors = basis * data.item_scales

    def item_vectors(cutoff: float) -> Tensor:
        bar = squares[int(cutoff * int(squares.count_nonzero()))]
        return basis / data.item_scales * (squares**2 / (squares**2 + bar**2))

    if "exposure" not in tuned:
        users = HeldOutUsers(data, hide_seen, _TUNING_USERS)
        histories = Sparse(users.histories, data.item_count, data.worker)
        # Without times, the order of a history means nothing.
        queries = {
            recency: histories.times(
                history_vectors, data.worker.tensor(history_weights(users.histories.offsets, recency))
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
    return Exposure(history_vectors, item_vectors(cutoff), recency)
