"""Makes lists that obey rules. It picks from a deep pool, and retrieves again wherever that was not enough."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged
from backlist.core.kernels import kernel
from backlist.core.queries import Queries
from backlist_ranker.candidates.filters import Eligible, masks_per_pass
from backlist_ranker.scoring.novelty import NoveltyScorer
from backlist_ranker.scoring.relevance import ScoredCandidates
from backlist_ranker.scoring.similarity import Similarity
from backlist_ranker.selection.dial import Lists, applied_xs
from backlist_ranker.selection.fallback import Fallback
from backlist_ranker.selection.greedy import Likeness, Ranking, close_full_groups, keep_pins, pick
from backlist_ranker.selection.options import Options
from backlist_ranker.selection.rules import Rules

# Rules choose among this many times the pool, from the candidates that were scored anyway.
DEPTH = 4
# A list that caps leave short is retrieved for this often. Then bestsellers that fit fill it, which bounds the work.
_ROUNDS, _BOOST_ROUNDS = 5, 3
_NO_BOOSTS = np.empty(0, np.float32)

# Returns the pools of some queries among their eligible items, with up to this many in each.
type Retrieve = Callable[[Queries, Options, Eligible, int], ScoredCandidates]


@dataclass(slots=True)
class Constraints:
    """Holds what the lists of a batch must obey."""

    eligible: Eligible
    rules: Rules | None = None
    earlier: Ragged | None = (
        None  # The items of each query's earlier pages, which are not eligible. Some may be UNKNOWN.
    )

    def take(self, rows: Array) -> Constraints:
        """Returns the constraints of these queries."""
        return Constraints(self.eligible.take(rows), self.rules, self.earlier and self.earlier.take(rows))


class _Scored(NamedTuple):
    ranking: Ranking  # The pools by their boosted scores' logarithms.
    numbers: Floats  # [3, entries of the ranking]: scores, relevance and novelty.
    lowest: Floats  # [queries], the logarithm of each pool's lowest score before any boost.


class _Picks(NamedTuple):
    items: Ragged
    numbers: Floats  # [3, len(items.values)]

    def beside(self, others: _Picks) -> _Picks:
        order = self.items.order_beside(others.items)
        items = order.renumbered(np.append(self.items.values, others.items.values))
        return _Picks(items, np.hstack([self.numbers, others.numbers]).take(order.values, axis=1))


class Arranger:
    """Applies rules for one bundle."""

    def __init__(self, novelty: NoveltyScorer, similarity: Similarity, fallback: Fallback) -> None:
        self.novelty, self.fallback = novelty, fallback
        self.likeness = Likeness(similarity.item_vectors, similarity.weights, similarity.lengths)

    def arrange(self, queries: Queries, options: Options, constraints: Constraints, retrieve: Retrieve) -> Lists:
        """Returns each query's list. `constraints` must have rules."""
        if len(queries) <= (most := masks_per_pass(constraints.eligible.masks.shape[1])):
            return _Arrangement(self, queries, options, constraints, retrieve).lists()
        rows = np.arange(len(queries))
        passes = np.array_split(rows, -(-len(rows) // most))
        return Lists.gathered(
            [self.arrange(queries.take(own), options, constraints.take(own), retrieve) for own in passes], rows
        )


class _Arrangement:
    """Works out the lists of one batch."""

    def __init__(
        self, arranger: Arranger, queries: Queries, options: Options, constraints: Constraints, retrieve: Retrieve
    ) -> None:
        assert constraints.rules is not None
        self._arranger, self._queries, self._options, self._retrieve = arranger, queries, options, retrieve
        self._rules, self._eligible = constraints.rules, constraints.eligible
        self._earlier = constraints.earlier or Ragged.empty(len(queries))
        self._rows, self._xs = np.arange(len(queries)), applied_xs(queries.embeddings.sources, options.x)
        if options.repeats_only:
            self._eligible = Eligible.of(self._masks(self._eligible, self._rows) & self._own_items())
        # Every later pool's relevance is a share of the first one's total, so that all scores compare.
        self._log_totals = np.full(len(queries), np.nan)

    def lists(self) -> Lists:
        options, pool = (
            self._options,
            self._retrieve(self._queries, self._options, self._eligible, DEPTH * self._options.pool),
        )
        first = self._scored(pool)
        pins, slots, wanted = self._pins()
        taken = self._earlier.known().beside(pins)
        picks, has_more = self._round(pool, first, self._eligible, wanted, taken), pool.sizes > 0
        for number in range(_ROUNDS + 1):
            if not (missing := (wanted - picks.items.lengths) * has_more).any():
                break
            found = self._refill(missing, taken.beside(picks.items), with_bestsellers=number == _ROUNDS)
            picks, has_more = picks.beside(found), found.items.lengths > 0
        own = (picks.items.values, picks.items.offsets, picks.numbers, pins.values, pins.offsets, slots)
        items, numbers, sizes = _interleaved(
            *own, first.ranking.items, first.ranking.offsets, first.numbers, options.length
        )
        return Lists(items, numbers[0], numbers[1], numbers[2], sizes, self._xs, self._queries.embeddings.sources)

    def _pins(self) -> tuple[Ragged, Ints, Ints]:
        """Returns the pins that each list may hold, their slots on this page, and how many slots they leave."""
        rules, earlier, length = self._rules, self._earlier, self._options.length
        if not len(rules.pinned):
            return Ragged.empty(len(self._rows)), rules.positions, np.full(len(self._rows), length)
        return keep_pins(rules, self._eligible, self._queries.hidden(self._options.exclude_seen), earlier, length)

    def _refill(self, missing: Ints, taken: Ragged, *, with_bestsellers: bool) -> _Picks:
        """Picks more for the lists that are short, among the items for which the caps still have room."""
        rows, caps = np.flatnonzero(missing), self._rules.caps
        masks, own = self._masks(self._eligible, rows), taken.take(rows)
        close_full_groups(masks, own, caps)
        if with_bestsellers:
            hidden = self._queries.hidden(self._options.exclude_seen).take(rows)
            ranked = self._arranger.fallback.bestsellers(hidden, Eligible.of(masks), masks.shape[1]).items
            fitting = pick(Ranking.of(ranked), missing[rows], own, caps, self._arranger.likeness)
            masks[:] = False
            masks[fitting.row_of_value, ranked.values[fitting.values]] = True
        eligible = Eligible.of(masks, np.maximum(np.cumsum(missing > 0) - 1, 0))
        pool = self._retrieved(rows, eligible.take(rows))
        return self._round(pool, self._scored(pool), eligible, missing, taken)

    def _round(
        self, pool: ScoredCandidates, scored: _Scored, eligible: Eligible, wanted: Ints, taken: Ragged
    ) -> _Picks:
        """Picks from the pools, after adding the items outside them that a boost could lift into a list."""
        rules, found = self._rules, pool.sizes
        for number in range(_BOOST_ROUNDS + 1):
            chosen = pick(scored.ranking, wanted, taken, rules.caps, self._arranger.likeness, rules.diversity)
            if rules.boosts is None or number == _BOOST_ROUNDS:
                break
            rows, margins = _within_reach(
                scored.ranking.values, chosen.values, chosen.offsets, scored.lowest, found, rules.boosts.largest
            )
            if not len(rows):
                break
            masks = self._masks(eligible, rows) & (rules.boosts.logs > margins[:, np.newaxis])
            pooled = pool.as_candidates().items.take(rows)
            masks[pooled.row_of_value, pooled.values] = False
            more = self._retrieved(rows, Eligible.of(masks))
            pool, found = pool.merged(more), more.sizes
            scored = self._scored(pool)
        entries = chosen.values
        if self._options.by_relevance:
            entries = entries[np.lexsort((-scored.numbers[1, entries], chosen.row_of_value))]
        return _Picks(Ragged(scored.ranking.items.take(entries), chosen.offsets), scored.numbers.take(entries, axis=1))

    def _scored(self, pool: ScoredCandidates) -> _Scored:
        options, boosts, novelty = self._options, self._rules.boosts, self._arranger.novelty
        # A scoring that only reranks a pool keeps its budget by that pool's size, so the deeper items come after it.
        reranked = pool.items.shape[1] if options.pool_x == options.x else options.pool
        own = (pool.items, pool.logits, pool.sizes, novelty.values(pool.items, self._queries.profiles, options.scoring))
        logs = _NO_BOOSTS if boosts is None else boosts.logs
        items, keys, offsets, numbers, lowest = _ranked(
            *own, self._log_totals, novelty.temperature, self._xs, reranked, logs
        )
        return _Scored(Ranking(items, keys, offsets), numbers, lowest)

    def _retrieved(self, rows: Ints, eligible: Eligible) -> ScoredCandidates:
        """Returns new pools for these rows, and empty ones for the others."""
        pools = ScoredCandidates.blank(len(self._rows), width := DEPTH * self._options.pool)
        pools.replace(rows, self._retrieve(self._queries.take(rows), self._options, eligible, width))
        return pools

    def _masks(self, eligible: Eligible, rows: Ints) -> Mask:
        return eligible.masks[eligible.rows_of(len(self._rows))[rows]]

    def _own_items(self) -> Mask:
        seen, session = self._queries.seen, self._queries.session
        flags = np.zeros((len(self._rows), self._eligible.masks.shape[1]), bool)
        flags[seen.row_of_value, seen.values], flags[session.row_of_value, session.values] = True, False
        return flags


@kernel
def _ranked(
    pools: Ints,
    logits: Floats,
    sizes: Ints,
    novelties: Floats,
    log_totals: Array,
    temperature: float,
    xs: Array,
    reranked: int,
    boosts: Floats,
) -> tuple[Ints, Floats, Ints, Floats, Floats]:
    """Scores the pools as the dial does, with boosts, and sorts them. It fills in the totals that are still NaN."""
    offsets, lowest = np.zeros(len(pools) + 1, np.int64), np.full(len(pools), np.inf, np.float32)
    items, keys, numbers = (
        np.empty(sizes.sum(), np.int64),
        np.empty(sizes.sum(), np.float32),
        np.empty((3, sizes.sum()), np.float32),
    )
    for row, size in enumerate(sizes):
        tempered, own, floor = logits[row, :size] / temperature, np.empty(size, np.float32), np.inf
        if size and np.isnan(log_totals[row]):
            log_totals[row] = tempered[0] + np.log(np.exp(tempered - tempered[0]).sum())
        log_shares = np.minimum(tempered - log_totals[row], 0)
        for place in range(size):
            key = 2 * np.log(100) + (1 + xs[row]) * log_shares[place] + (1 - xs[row]) * np.log(novelties[row, place])
            key, floor = (key, min(floor, key)) if place < reranked else (min(floor, key), floor)
            lowest[row], own[place] = min(lowest[row], key), key + (boosts[pools[row, place]] if len(boosts) else 0)
        for entry, place in enumerate(np.argsort(-own, kind="mergesort"), offsets[row]):
            items[entry], keys[entry], numbers[0, entry] = pools[row, place], own[place], np.exp(own[place])
            numbers[1, entry], numbers[2, entry] = np.exp(log_shares[place]), novelties[row, place]
        offsets[row + 1] = offsets[row] + size
    return items, keys, offsets, numbers, lowest


@kernel
def _within_reach(
    keys: Floats, chosen: Ints, offsets: Ints, lowest: Floats, found: Ints, largest_boost: float
) -> tuple[Ints, Floats]:
    """Returns the rows whose list a boosted item from outside the pool could enter, and the boost that it needs.

    Such an item scores no more than the pool's last. A row whose latest search has `found` nothing has no such item.
    """
    margins = np.full(len(lowest), np.inf, np.float32)
    for row in range(len(lowest)):
        for entry in chosen[offsets[row] : offsets[row + 1] if found[row] else 0]:
            margins[row] = min(margins[row], keys[entry] - lowest[row] + 1e-4)
    rows = np.flatnonzero(margins < largest_boost)
    return rows, margins[rows]


@kernel
def _interleaved(
    picks: Ints,
    pick_offsets: Ints,
    pick_numbers: Floats,
    pins: Ints,
    pin_offsets: Ints,
    slots: Ints,
    pooled: Ints,
    pool_offsets: Ints,
    pool_numbers: Floats,
    length: int,
) -> tuple[Ints, Floats, Ints]:
    """Puts each pin in its slot, or in the next one that is free, and the picks around them."""
    count = len(pick_offsets) - 1
    items, numbers = np.zeros((count, length), np.int64), np.zeros((3, count, length), np.float32)
    sizes = np.minimum(np.diff(pick_offsets) + np.diff(pin_offsets), length)
    for row in range(count):
        own, pin = pick_offsets[row], pin_offsets[row]
        for slot in range(sizes[row]):
            if pin < pin_offsets[row + 1] and (slots[pin] <= slot or own == pick_offsets[row + 1]):
                items[row, slot], pin = pins[pin], pin + 1
                for entry in range(pool_offsets[row], pool_offsets[row + 1]):
                    for kind in range(3 if pooled[entry] == items[row, slot] else 0):
                        numbers[kind, row, slot] = pool_numbers[kind, entry]
            else:
                for kind in range(3):
                    numbers[kind, row, slot] = pick_numbers[kind, own]
                items[row, slot], own = picks[own], own + 1
    return items, numbers, sizes
