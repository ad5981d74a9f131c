"""The validation score that early stopping follows: the mean of Hit@20 and NDCG@20, over the whole catalogue."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from backlist.core.arrays import Ragged
from backlist.core.choices import ExcludeSeen
from backlist.core.queries import last_of, seen_to_hide
from backlist.limits import DEFAULT_COUNT
from backlist_trainer.fitting.worker import Worker

_SCORES_PER_PASS = 2**23

# Takes a range of the subjects, and their best items and those items' scores, [subjects, depth]. Returns new logits.
Rescore = Callable[[slice, Tensor, Tensor], Tensor]


class Pinned(NamedTuple):
    """Holds items that lead each shortlist with logits of their own, whatever their inner products."""

    items: Tensor  # [subjects, width]
    logits: Tensor  # [subjects, width]; minus infinity for padding, which repeats an item of its row.


class Shortlists(NamedTuple):
    """Holds each subject's best items, in no order but that the pinned ones come first."""

    items: Tensor  # [subjects, length]
    logits: Tensor  # [subjects, length]; minus infinity where there is no item to list.
    is_target: Tensor  # [subjects, length]


class Validator:
    """Ranks the whole catalogue for held-out subjects, hiding their seen items as a server would."""

    def __init__(self, seen: Ragged, targets: Ragged, exclude_seen: ExcludeSeen, worker: Worker) -> None:
        """Both have a row for each of this worker's subjects. `seen` has the oldest item first."""
        self._hidden = seen_to_hide(seen, last_of(seen), exclude_seen)
        self._targets, self._worker = targets, worker

    @torch.no_grad()
    def shortlists(
        self,
        queries: Tensor,
        item_vectors: Tensor,
        biases: Tensor,
        depth: int = DEFAULT_COUNT + 1,
        rescore: Rescore | None = None,
        pinned: Pinned | None = None,
    ) -> Shortlists:
        """Returns each query's `depth` best items by inner product plus bias, in the type of the item vectors.

        An item whose bias is minus infinity is never listed.
        """
        tensor, count = self._worker.tensor, len(queries)
        queries, biases = queries.to(item_vectors.dtype), biases.to(item_vectors.dtype)
        hidden_rows, hidden_items = tensor(self._hidden.row_of_value), tensor(self._hidden.values)
        step, passes = max(16, _SCORES_PER_PASS // len(item_vectors)), []
        for start in range(0, max(count, 1), step):
            rows = slice(start, min(start + step, count))
            hidden = slice(*self._hidden.offsets[[rows.start, rows.stop]])
            scores = torch.addmm(biases, queries[rows], item_vectors.T)
            scores[hidden_rows[hidden] - start, hidden_items[hidden]] = -torch.inf
            passes.append(_best(scores, rows, min(depth, len(item_vectors)), rescore, pinned))
        items, logits = (torch.cat(parts) for parts in zip(*passes, strict=True))
        owners = tensor(self._targets.row_of_value)
        matches = (items[owners] == tensor(self._targets.values).unsqueeze(1)).int()
        is_target = torch.zeros_like(items, dtype=matches.dtype).index_add_(0, owners, matches) > 0
        return Shortlists(items, logits, is_target & ~logits.isneginf())

    def score(self, logits: Tensor, is_target: Tensor) -> float:
        """Returns the mean gain of all workers' targets. Shortlists that hold no target may be left out."""
        return self._worker.collectives.mean(summed_gain(logits, is_target), len(self._targets.values))


def _best(
    scores: Tensor, rows: slice, depth: int, rescore: Rescore | None, pinned: Pinned | None
) -> tuple[Tensor, Tensor]:
    """Returns the shortlists' items and logits, and overwrites `scores`, [subjects, items]."""
    if pinned:
        own = pinned.items[rows]
        own_logits = pinned.logits[rows].masked_fill(scores.gather(1, own).isneginf(), -torch.inf)
        scores.scatter_(1, own, -torch.inf)
    logits, items = scores.topk(depth, sorted=False)
    if rescore:
        absent = logits.isneginf()
        logits = rescore(rows, items, logits.masked_fill(absent, 0)).masked_fill(absent, -torch.inf)
    return (torch.cat([own, items], 1), torch.cat([own_logits, logits], 1)) if pinned else (items, logits)


def summed_gain(scores: Tensor, is_target: Tensor) -> float:
    """Sums the mean of hit and discounted gain over the flagged targets. A tie counts against a target."""
    rows, places = is_target.nonzero(as_tuple=True)
    ranks = (scores[rows] >= scores[rows, places].unsqueeze(1)).sum(1)
    gains = (ranks <= DEFAULT_COUNT) * (1 + 1 / torch.log2(ranks + 1.0)) / 2
    return torch.nan if scores.isnan().any() else float(gains.double().sum())
