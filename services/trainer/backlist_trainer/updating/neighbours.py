"""Finds what later events say of which items go together, and adds that to the neighbour table."""

from dataclasses import replace

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.terms import NeighbourTerm
from backlist.core.arrays import Ints, Ragged, first_of_equals, group_order, offsets_of
from backlist.core.ids import UNKNOWN
from backlist.core.novelty import log_clicks
from backlist_ranker.candidates.spreading import SparseRows
from backlist_trainer.dataset.events import EventLog
from backlist_trainer.fitting.gram import LONGEST_HISTORY, diagonal, discounts, gram_rows, ridged
from backlist_trainer.terms.features import shaped

# A user's later events go with this many of their trained items.
_PAST_ITEMS = 10
_WIDTH = 64
# Shared in proportion, a credit is spread thin, and would hardly count beside the fitted weights.
_STEP = 3


class Company:
    """Holds how often items have been chosen together since a training run."""

    def __init__(self, trained: Bundle, log: EventLog, rows: Ints, count: int) -> None:
        """`rows` has each of the log's items' row among `count`, of which the first are the trained version's."""
        parts = [log.session_rows()[0].renumbered(rows)] if trained.audience == "sessions" else []
        if trained.users:
            users = trained.users.rows_of(log.user_ids)
            seen = trained.users.seen.padded(len(trained.users) + 1)
            pasts = seen.take(np.where(users == UNKNOWN, len(trained.users), users)).latest(_PAST_ITEMS)
            parts.append(Ragged(pasts.values.astype(np.int64), pasts.offsets).beside(log.user_items().renumbered(rows)))
        lengths = np.concatenate([part.lengths for part in parts])
        histories = Ragged(np.concatenate([part.values for part in parts]), offsets_of(lengths))
        self._histories = histories = histories.distinct().latest(LONGEST_HISTORY)
        columns, values, lengths = map(
            np.concatenate, zip(*gram_rows(histories, count, range(count), _WIDTH), strict=True)
        )
        self._gram, self._diagonal = SparseRows(columns, offsets_of(lengths), values), diagonal(histories, count)

    def donors(self, reach: Ints) -> SparseRows:
        """Returns the learned items that each item was chosen with. `reach` has a row for each of those."""
        learned = self._gram.where(self._gram.columns < len(reach))
        # A bestseller keeps company with everything.
        return learned._replace(values=(learned.values / np.sqrt(1 + reach[learned.columns])).astype(np.float32))

    def added_to(self, term: NeighbourTerm, trained: Bundle, rows: Ints, clicks: Ints) -> NeighbourTerm:
        """Returns the table with one step toward the later events. `rows` has each item's row in it, or UNKNOWN.

        A full fit shares an item's credit among its predictors by least squares. Here they share it in proportion.
        """
        gram, count, before = self._gram, len(term.items), trained.catalogue
        targets, known = gram.pattern.row_of_value, rows != UNKNOWN
        later, earlier = self._diagonal[known], np.zeros(count)
        earlier[: len(before)] = before.reach * discounts(self._histories)[self._histories.row_of_value].mean()
        credits = (
            gram.values * (self._diagonal / np.maximum(np.bincount(targets, gram.values, len(rows)), 1e-9))[targets]
        )
        kept = np.flatnonzero(known[targets] & known[gram.columns])
        kept = kept[group_order(rows[gram.columns[kept]], count)]
        lengths = np.bincount(rows[gram.columns[kept]], minlength=count)
        fresh = SparseRows(rows[targets[kept]], offsets_of(lengths), (_STEP * credits[kept]).astype(np.float32))

        plain = term.strengths * np.exp(term.discount * log_clicks(before.clicks))[term.items.values]
        totals = plain ** np.float32(1 / term.power) * np.repeat(ridged(earlier), term.items.lengths)
        both = SparseRows(term.items.values, term.items.offsets, totals).beside(fresh)
        firsts = first_of_equals(both.columns, both.offsets)
        sums = np.bincount(firsts, both.values, len(firsts)) / np.repeat(ridged(earlier + later), both.pattern.lengths)
        table = both._replace(values=sums.astype(np.float32)).where(firsts == np.arange(len(firsts)))
        return shaped(replace(term, items=table.pattern, strengths=table.values), term.power, term.discount, clicks)
