"""Proposes each query's candidates: the permitted items that are worth scoring exactly."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import cycle, repeat

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged, offsets_of
from backlist.core.ids import positions_by_key
from backlist.core.kernels import kernel
from backlist.core.queries import Embeddings
from backlist.core.topk import dot, highest
from backlist_ranker.candidates.filters import Eligible
from backlist_ranker.candidates.index import Index
from backlist_ranker.candidates.steering import Tilt

# A filter that passes one item in n needs about n times the candidates; this is the largest margin on that.
_FILTER_MARGIN = 2
# A filter that takes away no more items than this is treated like a history.
_FEW_ITEMS = 256
_EXACT = (0, 0)
# A search's depth is rounded up to a step of this geometric ladder, so that most queries of a batch share one.
_FIRST_STEP, _DEPTH_STEP = 1.2, 1.4


@dataclass(slots=True)
class Candidates:
    """Holds distinct, permitted items for each query, in no order."""

    items: Ragged
    boosts: Floats  # [len(items.values)], what the query adds to each item's logit.

    @classmethod
    def gathered(cls, parts: list[tuple[Ints, Candidates]], count: int) -> Candidates:
        """Joins the candidates of some rows each into those of `count` rows. A later part replaces an earlier one."""
        rows = np.concatenate([rows for rows, _ in parts])
        lengths = np.concatenate([own.items.lengths for _, own in parts])
        items = Ragged(np.concatenate([own.items.values for _, own in parts]), offsets_of(lengths))
        latest = np.zeros(count, np.int64)
        np.maximum.at(latest, rows, np.arange(len(rows)))
        positions, offsets = items.positions(latest)
        return cls(
            Ragged(items.values[positions], offsets), np.concatenate([own.boosts for _, own in parts])[positions]
        )

    def merged(self, others: Candidates) -> Candidates:
        """Adds those of the others that each query does not have yet."""
        new = ~others.items.found_in(self.items)
        added = others.items.where(new)
        boosts = np.insert(self.boosts, np.repeat(self.items.offsets[1:], added.lengths), others.boosts[new])
        return Candidates(self.items.beside(added), boosts)


class Retriever:
    """Finds candidates among the indexed items. `hidden` has each query's own items that it may not be shown."""

    def __init__(self, index: Index, item_vectors: Floats, offsets: Floats) -> None:
        """`offsets` is [items, 2]. An index that is wider than the vectors has them as its last dimensions."""
        self._index, self._item_vectors, self._offsets = index, item_vectors, offsets
        self._has_offsets = index.shape[1] > item_vectors.shape[1]
        indexed = np.zeros(len(item_vectors), bool)
        indexed[index.rows] = True
        self.everything = Eligible.shared(indexed)

    def nearest(self, queries: Embeddings, hidden: Ragged, eligible: Eligible, size: int, tilt: Tilt) -> Candidates:
        """Returns each query's boosted items, and enough others to hold its `size` largest tilted inner products.

        It searches the index where that gives enough, and scans every eligible item where it does not. How deep a query
        searches depends on that query alone, so its candidates are the same in any batch.
        """
        wanted, indexed = math.ceil(size * self._index.oversample), len(self._index.rows)
        # A very long history is rarely all near the top, and gets exact search if it is.
        extras = np.minimum(hidden.lengths + queries.boosted.lengths, max(_FEW_ITEMS, indexed // 64))

        def search(queries: Embeddings, hidden: Ragged, eligible: Eligible, plan: tuple[int, int]) -> Candidates:
            if plan == _EXACT:
                return self._exact(queries, hidden, eligible, wanted, tilt)
            depth, most = plan
            proposed = self._index.search(
                tilted(queries.vectors, tilt) if self._has_offsets else queries.vectors, depth
            )
            candidates, found = self._permitted(queries, proposed, hidden, eligible, most)
            if found.min() >= wanted:
                return candidates
            short = np.flatnonzero(found < wanted)
            scanned = self._exact(queries.take(short), hidden.take(short), eligible.take(short), wanted, tilt)
            return Candidates.gathered([(np.arange(len(found)), candidates), (short, scanned)], len(found))

        choices = cycle([eligible.counts[row] for row in eligible.rows.tolist()])
        plans = list(map(_plan, repeat(wanted), repeat(indexed), choices, extras.tolist()))
        if min(plans) == max(plans):
            return search(queries, hidden, eligible, plans[0])
        groups = ((plan, np.array(rows)) for plan, rows in positions_by_key(plans).items())
        parts = [
            (rows, search(queries.take(rows), hidden.take(rows), eligible.take(rows), plan)) for plan, rows in groups
        ]
        return Candidates.gathered(parts, len(plans))

    def boosted(self, queries: Embeddings, hidden: Ragged, eligible: Eligible) -> Candidates:
        """Returns just each query's permitted boosted items."""
        return self._permitted(queries, np.full((1, 1), -1), hidden, eligible, 0)[0]

    def among(self, queries: Embeddings, items: Ints) -> Candidates:
        """Returns just these items, [queries, items], so a boosted item that is not one of them stays out."""
        boosted = queries.boosted
        others = boosted.where((items[boosted.row_of_value] != boosted.values[:, np.newaxis]).all(1))
        return self._permitted(queries, items, others, self.everything, items.shape[1])[0]

    def first_of(self, order: Ints, hidden: Ragged, eligible: Eligible, size: int) -> Candidates:
        """Returns, for each query, the first `size` permitted items of one order of the items."""
        return self._permitted(Embeddings.blank(len(hidden), 0), order[np.newaxis], hidden, eligible, size)[0]

    def _exact(self, queries: Embeddings, hidden: Ragged, eligible: Eligible, size: int, tilt: Tilt) -> Candidates:
        """Does as `nearest`, by a scan of every eligible item."""
        skipped, items = hidden.beside(queries.boosted), (self._item_vectors, self._offsets, *tilt)
        best = _scan(queries.vectors, *items, eligible.masks, eligible.rows, skipped.values, skipped.offsets, size)
        return self._permitted(queries, best, hidden, eligible, size)[0]

    def _permitted(
        self, queries: Embeddings, proposed: Ints, hidden: Ragged, eligible: Eligible, most: int
    ) -> tuple[Candidates, Ints]:
        boosted = (queries.boosted.values, queries.boosted.offsets, queries.boosts)
        items, offsets, boosts, found = _permitted(
            proposed, *boosted, hidden.values, hidden.offsets, eligible.masks, eligible.rows, most
        )
        return Candidates(Ragged(items, offsets), boosts), found


def with_items(queries: Embeddings, items: Ragged) -> Embeddings:
    """Makes these distinct items candidates too, by giving a boost of 0 to those that have none."""
    boosted = Candidates(queries.boosted, queries.boosts).merged(
        Candidates(items, np.zeros(len(items.values), np.float32))
    )
    return replace(queries, boosted=boosted.items, boosts=boosted.boosts)


def tilted(vectors: Floats, tilt: Tilt) -> Floats:
    """Returns queries for an index whose last dimensions are the items' offsets."""
    return _tilted(vectors, *tilt)


@kernel
def _tilted(vectors: Floats, bias_weight: float, novelty_weight: float) -> Floats:
    longer = np.empty((len(vectors), vectors.shape[1] + 2), np.float32)
    longer[:, :-2], longer[:, -2], longer[:, -1] = vectors, bias_weight, novelty_weight
    return longer


@lru_cache(4096)
def _plan(wanted: int, indexed: int, choices: int, extra: int) -> tuple[int, int]:
    """Returns how deep to search so that `extra` candidates can be skipped, and how many permitted ones to keep."""
    sparsity, is_filtered = indexed / max(choices, 1), indexed - choices > _FEW_ITEMS
    needed = extra + (
        wanted * sparsity * min(sparsity**2, _FILTER_MARGIN) if is_filtered else wanted + indexed - choices
    )
    depth = math.ceil(_FIRST_STEP * wanted)
    while depth < needed:
        depth = math.ceil(_DEPTH_STEP * depth)
    # What a filter leaves is further down, where scores lie closer than the index can tell: all of it stays.
    return _EXACT if 4 * depth >= choices else (depth, depth if is_filtered else wanted)


@kernel
def _permitted(
    proposed: Ints,
    boosted: Ints,
    boosted_offsets: Ints,
    all_boosts: Floats,
    hidden: Ints,
    hidden_offsets: Ints,
    masks: Mask,
    mask_rows: Ints,
    most: int,
) -> tuple[Ints, Ints, Floats, Ints]:
    """Keeps each query's permitted boosted items, and the first `most` permitted ones of its row of `proposed`.

    It also counts the latter. `proposed` may have one row for all queries, and is padded with -1.
    """
    count = len(hidden_offsets) - 1
    items, boosts = np.empty(len(boosted) + count * most, np.int64), np.empty(len(boosted) + count * most, np.float32)
    offsets, found, end = np.zeros(count + 1, np.int64), np.zeros(count, np.int64), 0
    skipped = np.zeros(masks.shape[1], np.bool_)
    for row in range(count):
        eligible = masks[mask_rows[row % len(mask_rows)]]
        _mark(skipped, hidden, hidden_offsets, row, True)
        for position in range(boosted_offsets[row], boosted_offsets[row + 1]):
            item = boosted[position]
            if eligible[item] and not skipped[item]:
                items[end], boosts[end], skipped[item] = item, all_boosts[position], True
                end += 1
        for item in proposed[row % len(proposed)]:
            if item >= 0 and eligible[item] and not skipped[item]:
                items[end], boosts[end] = item, 0
                end += 1
                found[row] += 1
                if found[row] == most:
                    break
        offsets[row + 1] = end
        _mark(skipped, hidden, hidden_offsets, row, False)
        _mark(skipped, boosted, boosted_offsets, row, False)
    return items[:end], offsets, boosts[:end], found


@kernel
def _scan(
    vectors: Floats,
    item_vectors: Floats,
    offsets: Floats,
    bias_weight: float,
    novelty_weight: float,
    masks: Mask,
    mask_rows: Ints,
    skip: Ints,
    skip_offsets: Ints,
    size: int,
) -> Ints:
    """Finds each query's `size` largest tilted products among the eligible, unskipped items, padded with -1."""
    best, products = np.full((len(vectors), size), -1, np.int64), np.empty(len(item_vectors), np.float32)
    skipped, choices, count = np.zeros(len(item_vectors), np.bool_), np.empty(len(item_vectors) + 1, np.int32), 0
    for row in range(len(vectors)):
        if row == 0 or mask_rows[row % len(mask_rows)] != mask_rows[(row - 1) % len(mask_rows)]:
            count = _list_flagged(masks[mask_rows[row % len(mask_rows)]], choices)
        _mark(skipped, skip, skip_offsets, row, True)
        for place, item in enumerate(choices[:count]):
            offset = np.float32(bias_weight * offsets[item, 0] + novelty_weight * offsets[item, 1])
            products[place] = -np.inf if skipped[item] else dot(vectors, row, item_vectors, item) + offset
        _mark(skipped, skip, skip_offsets, row, False)
        for slot, place in enumerate(highest(products[:count], size)):
            best[row, slot] = choices[place]
    return best


@kernel
def _list_flagged(flags: Mask, items: Array) -> int:
    """Writes the flagged items into `items`, and counts them. It skips eight at a time where none is flagged."""
    words, count = flags[: len(flags) // 8 * 8].view(np.uint64), np.uint64(0)
    for word in range(len(words) + 1):
        if word == len(words) or words[word]:
            for item in range(np.uint64(8 * word), np.uint64(min(8 * word + 8, len(flags)))):
                items[count] = item
                count += np.uint64(flags[item])
    return int(count)


@kernel
def _mark(flags: Mask, items: Array, offsets: Ints, row: int, flag: bool) -> None:
    for position in range(offsets[row], offsets[row + 1]):
        flags[items[position]] = flag
