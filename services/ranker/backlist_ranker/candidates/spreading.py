"""Proposes more candidates by one step of spreading activation: a weighted sum of the rows of a sparse table."""

from typing import NamedTuple

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged, kernel
from backlist.core.topk import push
from backlist_ranker.candidates.retrieval import Candidates, Tilt

# A query's sums are divided by the mean of this many of the highest, so that long and short histories score alike.
_SCALE_ITEMS = 30


class SparseRows(NamedTuple):
    """Holds a sparse matrix in compressed rows."""

    columns: Array  # [entries]
    offsets: Ints  # [rows + 1]
    values: Floats  # [entries]


class Proposals(NamedTuple):
    """Says how many items `spread` adds, and by what it ranks them: their term, plus their tilted offsets."""

    number: int
    weight: float
    knee: float  # The term is `weight ln(1 + scaled score / knee)`. With a knee of 0 it is `weight sqrt(score)`.
    tilt: Tilt
    offsets: Floats  # [items, 2]
    hidden: Ragged
    eligible: Mask


def spread(
    sources: SparseRows, table: SparseRows, candidates: Candidates, proposals: Proposals
) -> tuple[Candidates, Floats]:
    """Adds each query's best permitted items, by its row of `sources` times the table, to its candidates.

    It also returns that product for every candidate, scaled so that the query's highest are about 1.
    """
    extra, weight, knee, tilt, item_offsets, hidden, eligible = proposals
    own = (candidates.items.values, candidates.items.offsets, candidates.boosts)
    items, offsets, boosts, scores = _spread(
        *sources, *table, *own, hidden.values, hidden.offsets, eligible, extra, weight, knee, item_offsets, *tilt
    )
    return Candidates(Ragged(items, offsets), boosts), scores


@kernel
def _spread(
    sources: Array,
    source_offsets: Ints,
    weights: Floats,
    columns: Array,
    row_offsets: Ints,
    strengths: Floats,
    given: Ints,
    given_offsets: Ints,
    given_boosts: Floats,
    hidden: Ints,
    hidden_offsets: Ints,
    eligible: Mask,
    extra: int,
    term_weight: float,
    knee: float,
    item_offsets: Floats,
    bias_weight: float,
    novelty_weight: float,
) -> tuple[Ints, Ints, Floats, Floats]:
    count = len(source_offsets) - 1
    room = len(given) + count * extra
    items, boosts, scores = np.empty(room, np.int64), np.zeros(room, np.float32), np.empty(room, np.float32)
    offsets, end = np.zeros(count + 1, np.int64), 0
    totals, touched = np.zeros(len(eligible), np.float32), np.empty(len(eligible) + 1, np.int32)
    best, best_keys = np.empty(extra, np.int64), np.empty(extra, np.float32)
    top, top_totals = np.empty(_SCALE_ITEMS, np.int64), np.empty(_SCALE_ITEMS, np.float32)
    for row in range(count):
        reached = 0
        for position in range(source_offsets[row], source_offsets[row + 1]):
            source, weight = sources[position], weights[position]
            for entry in range(row_offsets[source], row_offsets[source + 1]):
                item = columns[entry]
                touched[reached] = item
                reached += totals[item] == 0
                totals[item] += max(weight * strengths[entry], np.float32(1e-30))
        for position in range(hidden_offsets[row], hidden_offsets[row + 1]):
            totals[hidden[position]] = 0
        kept = highest = 0
        for item in touched[:reached]:
            total = totals[item]
            if total > 0 and (highest < _SCALE_ITEMS or total >= top_totals[0]):
                highest = push(top, top_totals, highest, item, total)
        scale = _SCALE_ITEMS / max(top_totals[:highest].sum(), np.float32(1e-12))
        for item in touched[: reached if extra else 0]:
            # For the logarithm this is an upper bound, which spares most items the logarithm itself.
            term = totals[item] * scale / knee if knee else np.sqrt(totals[item])
            offset = bias_weight * item_offsets[item, 0] + novelty_weight * item_offsets[item, 1]
            if (kept < extra or term_weight * term + offset >= best_keys[0]) and term > 0 and eligible[item]:
                key = term_weight * (np.log1p(term) if knee else term) + offset
                kept = push(best, best_keys, kept, item, np.float32(key))
        for position in range(given_offsets[row], given_offsets[row + 1]):
            item = given[position]
            items[end], boosts[end], scores[end], totals[item] = item, given_boosts[position], totals[item] * scale, 0
            end += 1
        for item in best[:kept]:
            if totals[item] > 0:
                items[end], scores[end] = item, totals[item] * scale
                end += 1
        offsets[row + 1] = end
        for item in touched[:reached]:
            totals[item] = 0
    return items[:end], offsets, boosts[:end], scores[:end]
