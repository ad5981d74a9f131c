"""The list for a subject of which nothing is known: recent bestsellers, and as much of the tail as a budget allows."""

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.manifest import Budget
from backlist.core.arrays import Array, Ints, Mask, Ragged
from backlist.core.kernels import kernel
from backlist_ranker.candidates.filters import Eligible
from backlist_ranker.candidates.retrieval import Candidates, Retriever
from backlist_ranker.scoring.relevance import ScoredCandidates
from backlist_ranker.selection.options import Options


class Fallback:
    """Ranks by recent popularity, which also estimates a list's hit rate: its items' share of the recent sales."""

    def __init__(self, bundle: Bundle, retriever: Retriever) -> None:
        catalogue, self._retriever, self._budgets = bundle.catalogue, retriever, bundle.manifest.ranking.budgets
        self._logits, self._tail, live = np.log(catalogue.recent_popularity), catalogue.tail, catalogue.live
        self._shares = catalogue.recent_popularity / catalogue.recent_popularity[live].sum(dtype=np.float64)
        # The tail's best sellers are partly just lucky, so none is trusted to beat its share of all the clicks.
        overall = catalogue.clicks / catalogue.clicks[live].sum()
        self._shares = np.where(self._tail, np.minimum(self._shares, overall), self._shares)
        order = np.argsort(-self._logits, kind="stable")
        self.order, self._tail_order = order[live[order]], order[self._tail[order]]

    def bestsellers(self, hidden: Ragged, eligible: Eligible, size: int) -> Candidates:
        """Returns the permitted items that sold best lately, best first."""
        return self._retriever.first_of(self.order, hidden, eligible, size)

    def pools(self, hidden: Ragged, eligible: Eligible, size: int) -> ScoredCandidates:
        """Returns pools of those bestsellers."""
        return self._scored(self.bestsellers(hidden, eligible, size), size)

    def follows(self, options: Options) -> bool:
        """Says whether these options let the fallback give up any hits."""
        return bool(self._budgets) and (options.mode is not None or options.x < 1)

    def lists(self, hidden: Ragged, eligible: Eligible, options: Options) -> ScoredCandidates:
        """Returns pools as long as the lists, in which the weakest bestsellers have made way for the tail's best.

        A mode spends its own budget. An explicit x spends (1 - x) / 2 of the hits.
        """
        budget = self._budgets[options.mode] if options.mode else Budget(points=100, percent=50 * (1 - options.x))
        listed = self.bestsellers(hidden, eligible, options.length)
        items = listed.items
        others = self._retriever.first_of(self._tail_order, hidden.beside(items), eligible, options.length).items
        hit_rates = np.bincount(items.row_of_value, self._shares[items.values], len(items))
        allowed = np.array([budget.allowed_loss(rate) for rate in hit_rates.tolist()])
        _swap(items.values, items.offsets, others.values, others.offsets, self._tail, self._shares, allowed)
        return self._scored(listed, options.pool)

    def _scored(self, candidates: Candidates, size: int) -> ScoredCandidates:
        return ScoredCandidates.best(candidates, self._logits[candidates.items.values], size)


@kernel
def _swap(
    items: Ints, offsets: Ints, others: Ints, other_offsets: Ints, tail: Mask, shares: Array, allowed: Array
) -> None:
    """Replaces each row's head items by its `others`, from the last one up, while the loss is allowed."""
    for row in range(len(allowed)):
        lost, other = 0.0, other_offsets[row]
        for position in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            if other < other_offsets[row + 1] and not tail[items[position]]:
                lost += shares[items[position]] - shares[others[other]]
                if lost > allowed[row]:
                    break
                items[position], other = others[other], other + 1
