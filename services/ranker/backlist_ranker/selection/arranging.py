"""Makes lists that obey rules. It picks from a deep pool, and retrieves again wherever that was not enough."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged, kernel
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Queries
from backlist_ranker.candidates.filters import Eligible, masks_per_pass
from backlist_ranker.scoring.novelty import NoveltyScorer
from backlist_ranker.scoring.relevance import ScoredCandidates
from backlist_ranker.scoring.similarity import Similarity
from backlist_ranker.selection.dial import Lists, applied_xs
from backlist_ranker.selection.fallback import Fallback
from backlist_ranker.selection.greedy import Likeness, Ranking, close_full_groups, pick
from backlist_ranker.selection.options import Options
from backlist_ranker.selection.rules import Rules

# Rules choose among this many times the pool, from the candidates that were scored anyway.
DEPTH = 4
# A list that caps leave short is retrieved for this often. Then bestsellers that fit fill it, which bounds the work.
_ROUNDS, _BOOST_ROUNDS = 5, 3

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


class _Picks(NamedTuple):
    items: Ragged
    numbers: Floats  # [3, len(items.values)]: scores, relevance and novelty.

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
        self._pool = retrieve(queries, options, self._eligible, DEPTH * options.pool)
        # Every later pool's relevance is a share of the first one's total, so that all scores compare.
        self._shifts = arranger.novelty.log_percent_shifts(self._pool)

    def lists(self) -> Lists:
        earlier, length = self._earlier.known(), self._options.length
        pins, slots = self._pins(earlier)
        taken = earlier.beside(pins.items)
        wanted = np.maximum(length - pins.items.where(slots < length).lengths, 0)
        picks = found = self._round(self._pool, self._eligible, wanted, taken)
        for number in range(_ROUNDS + 1):
            # A round that has found nothing has run out of items.
            missing = (wanted - picks.items.lengths) * (
                (found.items.lengths > 0) | ((number == 0) & (self._pool.sizes > 0))
            )
            if not missing.any():
                break
            found = self._refill(missing, taken.beside(picks.items), with_bestsellers=number == _ROUNDS)
            picks = picks.beside(found)
        own = (picks.items.values, picks.items.offsets, picks.numbers)
        items, numbers, sizes = _interleaved(*own, pins.items.values, pins.items.offsets, pins.numbers, slots, length)
        return Lists(items, numbers[0], numbers[1], numbers[2], sizes, self._xs, self._queries.embeddings.sources)

    def _pins(self, earlier: Ragged) -> tuple[_Picks, Ints]:
        """Returns the pins that each list may hold and that keep the caps, and their slots on this page."""
        rules, rows, pool = self._rules, self._rows, self._pool
        if not (count := len(rules.pinned)):
            return _Picks(Ragged.empty(len(rows)), np.empty((3, 0), np.float32)), rules.positions
        pins = Ragged(np.tile(rules.pinned, len(rows)), np.arange(0, count * len(rows) + 1, count))
        allowed = self._eligible.masks[self._eligible.rows_of(len(rows))[:, np.newaxis], rules.pinned].ravel()
        allowed &= ~pins.found_in(self._queries.hidden(self._options.exclude_seen))
        pins = pins.where(allowed)
        kept = pick(Ranking.of(pins), pins.lengths, earlier, rules.caps, self._arranger.likeness)
        items, owners = kept.renumbered(pins.values), kept.row_of_value
        slots = rules.positions[np.flatnonzero(allowed)[kept.values] % count] - self._earlier.lengths[owners]
        pooled = Ragged(
            np.where(pool.filled, pool.items, UNKNOWN).ravel(), np.arange(0, pool.items.size + 1, pool.items.shape[1])
        )
        places = items.places_in(pooled)
        return _Picks(items, self._scored(pool)[0].reshape(3, -1).take(places, axis=1) * (places >= 0)), slots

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
        return self._round(self._retrieved(rows, eligible.take(rows)), eligible, missing, taken)

    def _round(self, pool: ScoredCandidates, eligible: Eligible, wanted: Ints, taken: Ragged) -> _Picks:
        """Picks from the pools, after adding the items outside them that a boost could lift into a list."""
        rules, is_open = self._rules, pool.sizes > 0
        for number in range(_BOOST_ROUNDS + 1):
            numbers, keys, lowest = self._scored(pool)
            starts = np.arange(0, keys.size, keys.shape[1])
            order = (np.argsort(-keys, kind="stable") + starts[:, np.newaxis]).ravel()
            ranking = Ranking(pool.items.take(order), keys.take(order), starts, starts + pool.sizes)
            chosen = pick(ranking, wanted, taken, rules.caps, self._arranger.likeness, rules.diversity).renumbered(
                order
            )
            if rules.boosts is None or number == _BOOST_ROUNDS:
                break
            # An item outside a pool scores no more than the pool's last, so it needs a boost beyond this margin.
            margins = np.full(len(keys), np.inf, np.float32)
            np.minimum.at(margins, chosen.row_of_value, keys.take(chosen.values))
            margins -= lowest
            if not len(rows := np.flatnonzero(is_open & (margins < rules.boosts.largest - 1e-4))):
                break
            masks = self._masks(eligible, rows) & (rules.boosts.logs > margins[rows, np.newaxis] + 1e-4)
            pooled = pool.as_candidates().items.take(rows)
            masks[pooled.row_of_value, pooled.values] = False
            more = self._retrieved(rows, Eligible.of(masks))
            pool, is_open = pool.merged(more), more.sizes > 0
        places = np.sort(chosen.values) if self._options.by_relevance else chosen.values
        return _Picks(Ragged(pool.items.take(places), chosen.offsets), numbers.reshape(3, -1).take(places, axis=1))

    def _scored(self, pool: ScoredCandidates) -> tuple[Floats, Floats, Floats]:
        """Returns the pools' three numbers, the logarithms of their scores, and each pool's lowest before any boost."""
        options, boosts, novelty = self._options, self._rules.boosts, self._arranger.novelty
        terms = novelty.terms(pool, self._queries.profiles, options.scoring)
        shifts = self._shifts - novelty.log_percent_shifts(pool)
        # A scoring that only reranks a pool keeps its budget by that pool's size, so the deeper items come after it.
        reranked = pool.items.shape[1] if options.pool_x == options.x else options.pool
        logs = np.empty(0, np.float32) if boosts is None else boosts.logs
        own = (terms.relevance_term, terms.novelty, terms.novelty_term)
        return _scores(pool.items, pool.sizes, *own, shifts, self._xs, reranked, logs)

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
def _scores(
    items: Ints,
    sizes: Ints,
    relevance_terms: Floats,
    novelties: Floats,
    novelty_terms: Floats,
    shifts: Floats,
    xs: Array,
    reranked: int,
    boosts: Floats,
) -> tuple[Floats, Floats, Floats]:
    numbers, keys = np.zeros((3, len(items), items.shape[1]), np.float32), np.full(items.shape, -np.inf, np.float32)
    lowest = np.zeros(len(items), np.float32)
    for row in range(len(items)):
        floor = least = np.inf
        for place in range(sizes[row]):
            log_percent = min(relevance_terms[row, place] + shifts[row], np.log(np.float32(100)))
            key = (1 + xs[row]) * log_percent + (1 - xs[row]) * novelty_terms[row, place]
            key, floor = (key, min(floor, key)) if place < reranked else (min(floor, key), floor)
            least, keys[row, place] = min(least, key), key + (boosts[items[row, place]] if len(boosts) else 0)
            numbers[0, row, place], numbers[1, row, place] = np.exp(keys[row, place]), np.exp(log_percent) / 100
            numbers[2, row, place], lowest[row] = novelties[row, place], least
    return numbers, keys, lowest


@kernel
def _interleaved(
    picks: Ints,
    pick_offsets: Ints,
    pick_numbers: Floats,
    pins: Ints,
    pin_offsets: Ints,
    pin_numbers: Floats,
    slots: Ints,
    length: int,
) -> tuple[Ints, Floats, Ints]:
    """Puts each pin in its slot, or in the next one that is free, and the picks around them."""
    count = len(pick_offsets) - 1
    items, numbers = np.zeros((count, length), np.int64), np.zeros((3, count, length), np.float32)
    sizes = np.minimum(np.diff(pick_offsets) + np.diff(pin_offsets), length)
    for row in range(count):
        own, pin = pick_offsets[row], pin_offsets[row]
        for slot in range(sizes[row]):
            is_pin = pin < pin_offsets[row + 1] and (slots[pin] <= slot or own == pick_offsets[row + 1])
            items[row, slot] = pins[pin] if is_pin else picks[own]
            for kind in range(3):
                numbers[kind, row, slot] = pin_numbers[kind, pin] if is_pin else pick_numbers[kind, own]
            own, pin = own + (not is_pin), pin + is_pin
    return items, numbers, sizes
