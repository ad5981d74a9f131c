"""The validation score that early stopping follows: the mean of Hit@20 and NDCG@20, over the whole catalogue."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from backlist.core.arrays import Ragged
from backlist.limits import DEFAULT_COUNT
from backlist_trainer.methods.common.interactions import Interactions

SHORTLIST = 50


def rows_per_pass(items: int) -> int:
    """How many subjects to score against the whole catalogue at once."""
    return max(16, 2**23 // items)


def summed_gain(scores: Tensor, is_target: Tensor) -> float:
    """Of the targets that are flagged in these shortlists. A tie counts against a target."""
    rows, places = is_target.nonzero(as_tuple=True)
    ranks = (scores[rows] >= scores[rows, places].unsqueeze(1)).sum(1)
    gains = (ranks <= DEFAULT_COUNT) * (1 + 1 / torch.log2(ranks + 1.0)) / 2
    return torch.nan if scores.isnan().any() else float(gains.sum())


class HeldOutUsers:
    """A sample of the users with held-out events. Who is in it does not depend on the number of workers."""

    def __init__(self, data: Interactions, hide_seen: bool, size: int) -> None:
        self._worker = worker = data.worker
        held_out = data.targets.lengths > 0
        draws = np.random.default_rng(0).random(data.user_count)[data.users]
        self.rows = np.flatnonzero(held_out & (draws * worker.total(held_out.sum()) < size))
        self.histories = data.items.take(self.rows)
        self._hidden = self.histories if hide_seen else Ragged.empty(len(self.rows))
        self._targets = data.targets.take(self.rows).distinct()
        self._unknown = worker.tensor(np.where(data.reach, 0, -torch.inf).astype(np.float32))

    @torch.no_grad()
    def gain(
        self, queries: Tensor, item_vectors: Tensor, rescore: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None
    ) -> float:
        """`queries` has a row for each of `rows`. `rescore` takes some of `rows`, their best items and the scores."""
        tensor, total = self._worker.tensor, 0.0
        for part in np.array_split(np.arange(len(self.rows)), 1 + len(self.rows) // rows_per_pass(len(item_vectors))):
            hidden, targets = self._hidden.take(part), self._targets.take(part)
            scores = torch.addmm(self._unknown, queries[tensor(part)], item_vectors.T)
            scores[tensor(hidden.row_of_value), tensor(hidden.values)] = -torch.inf
            scores, items = scores.topk(
                min(2 * SHORTLIST if rescore else DEFAULT_COUNT + 1, len(item_vectors)), sorted=False
            )
            if rescore:
                scores = torch.where(
                    scores.isinf(), scores, rescore(tensor(self.rows[part]), items, scores.nan_to_num(neginf=0))
                )
            owners = tensor(targets.row_of_value)
            is_target = (items[owners] == tensor(targets.values).unsqueeze(1)) & ~scores[owners].isinf()
            total += summed_gain(scores[owners], is_target)
        return self._worker.mean(total, len(self._targets.values))
