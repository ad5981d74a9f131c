"""Proposes more candidates by one step of spreading activation: a weighted sum of the rows of a sparse table."""

from typing import NamedTuple

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged
from backlist.core.kernels import kernel
from backlist.core.topk import highest, push
from backlist_ranker.candidates.filters import Eligible
from backlist_ranker.candidates.retrieval import Candidates
from backlist_ranker.candidates.steering import Tilt

# A query's sums are divided by the mean of this many of the highest, so that long and short histories score alike.
_SCALE_ITEMS = 30


class SparseRows(NamedTuple):
    """Holds a sparse matrix in compressed rows."""

    columns: Array  # [entries]
    offsets: Ints  # [rows + 1]
    values: Floats  # [entries]

    @classmethod
    def empty(cls, rows: int) -> SparseRows:
        """Makes rows with no entries."""
        return cls(np.empty(0, np.int32), np.zeros(rows + 1, np.int64), np.empty(0, np.float32))

    @property
    def pattern(self) -> Ragged:
        """Each row's columns."""
        return Ragged(self.columns, self.offsets)

    def take(self, rows: Array) -> SparseRows:
        """Returns these rows."""
        positions, offsets = self.pattern.positions(rows)
        return SparseRows(self.columns[positions], offsets, self.values[positions])

    def where(self, keep: Mask) -> SparseRows:
        """Returns the same rows with only the entries to keep."""
        kept = self.pattern.where(keep)
        return SparseRows(kept.values, kept.offsets, self.values[keep])

    def beside(self, others: SparseRows) -> SparseRows:
        """Returns each row followed by the same row of `others`. A column may then stand in a row twice."""
        order = self.pattern.order_beside(others.pattern)
        columns = np.concatenate([self.columns, others.columns], dtype=self.columns.dtype)
        return SparseRows(columns[order.values], order.offsets, np.append(self.values, others.values)[order.values])


class Proposals(NamedTuple):
    """Says how many items `spread` adds, and by what it ranks them: their term, plus their tilted offsets."""

    number: int
    weight: float
    knee: float  # The term is `weight ln(1 + scaled score / knee)`. With a knee of 0 it is `weight sqrt(score)`.
    tilt: Tilt
    offsets: Floats  # [items, 2]
    hidden: Ragged
    eligible: Eligible


def spread(
    sources: SparseRows, table: SparseRows, candidates: Candidates, proposals: Proposals
) -> tuple[Candidates, Floats]:
    """Adds each query's best permitted items, by its row of `sources` times the table, to its candidates.

    It also returns that product for every candidate: given a knee, scaled so that the query's highest are about 1.
    """
    extra, weight, knee, tilt, item_offsets, hidden, eligible = proposals
    own = (candidates.items.values, candidates.items.offsets, candidates.boosts)
    items, offsets, boosts, scores = _spread(
        *sources,
        *table,
        *own,
        hidden.values,
        hidden.offsets,
        eligible.masks,
        eligible.rows,
        extra,
        weight,
        knee,
        item_offsets,
        *tilt,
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
    masks: Mask,
    mask_rows: Ints,
    extra: int,
    term_weight: float,
    knee: float,
    item_offsets: Floats,
    bias_weight: float,
    novelty_weight: float,
) -> tuple[Ints, Ints, Floats, Floats]:
    count = len(source_offsets) - 1
    room = len(given) + count * extra + 1
    items, boosts, scores = np.empty(room, np.int64), np.zeros(room, np.float32), np.empty(room, np.float32)
    offsets, end = np.zeros(count + 1, np.int64), 0
    totals, touched = np.zeros(masks.shape[1], np.float32), np.empty(masks.shape[1] + 1, np.uint32)
    for row in range(count):
        own = slice(source_offsets[row], source_offsets[row + 1])
        reached = touched[: _accumulate(sources[own], weights[own], columns, row_offsets, strengths, totals, touched)]
        for position in range(hidden_offsets[row], hidden_offsets[row + 1]):
            totals[hidden[position]] = 0
        sums = totals[reached]
        scale = _scale(sums) if knee else np.float32(1)
        for position in range(given_offsets[row], given_offsets[row + 1]):
            item = given[position]
            items[end], boosts[end], scores[end], totals[item] = item, given_boosts[position], totals[item] * scale, 0
            end += 1
        if extra:
            eligible = masks[mask_rows[row % len(mask_rows)]]
            keys = _rough_log1p(sums * np.float32(scale / knee)) if knee else np.sqrt(sums)
            for place, item in enumerate(reached):
                offset = bias_weight * item_offsets[item, 0] + novelty_weight * item_offsets[item, 1]
                keys[place] = term_weight * keys[place] + offset if (sums[place] > 0) & eligible[item] else -np.inf
            for place in highest(keys, extra):
                items[end], scores[end] = reached[place], sums[place] * scale
                end += totals[reached[place]] > 0  # A given item has been cleared.
        offsets[row + 1], totals[reached] = end, 0
    return items[:end], offsets, boosts[:end], scores[:end]


@kernel
def _accumulate(
    sources: Array, weights: Floats, columns: Array, offsets: Ints, strengths: Floats, totals: Floats, touched: Array
) -> int:
    """Adds the sources' weighted rows to `totals`, lists the items that they reach in `touched`, and counts those."""
    reached = np.uint64(0)  # Unsigned indexes spare numba's check for negative ones.
    for place, source in enumerate(sources):
        for entry in range(np.uint64(offsets[source]), np.uint64(offsets[source + 1])):
            item = touched[reached] = np.uint32(columns[entry])
            reached += np.uint64(totals[item] == 0)
            totals[item] += max(weights[place] * strengths[entry], np.float32(1e-30))
    return int(reached)


@kernel
def _scale(sums: Floats) -> np.float32:
    """Returns one over the mean of the highest sums."""
    places, values, size = np.empty(_SCALE_ITEMS, np.int64), np.empty(_SCALE_ITEMS, np.float32), 0
    for place in highest(np.sqrt(np.sqrt(sums)), 3 * _SCALE_ITEMS // 2):
        size = push(places, values, size, place, sums[place])
    return np.float32(_SCALE_ITEMS / max(float(values[:size].sum()), 1e-12))


@kernel
def _rough_log1p(values: Floats) -> Floats:
    """Reads the logarithm off a float's bits, to within 0.06."""
    bits = (values + np.float32(1)).view(np.int32)
    logs: Floats = (bits - np.int32(127 << 23)).astype(np.float32) * np.float32(np.log(2) / 2**23)
    return logs
