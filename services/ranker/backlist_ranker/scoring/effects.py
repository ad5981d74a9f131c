"""Splits a term that is a function of a sum over a subject's items: what would it lose without each of them?"""

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Ragged
from backlist.core.kernels import kernel
from backlist_ranker.candidates.spreading import SparseRows

# Only this many of a subject's latest items can be reasons, which bounds a request's work.
LATEST_SOURCES = 100


class Effects:
    """Holds what each of a subject's items adds to the logit of each item of its list."""

    def __init__(self, interests: Ragged, listed: Ints) -> None:
        """`listed` is [subjects, places]."""
        self.listed, self.flat = listed, Ragged(listed.ravel(), np.arange(0, listed.size + 1, listed.shape[1]))
        self.sources = Ragged(*_latest_distinct(interests.values, interests.offsets))  # The latest comes first.
        self.values = np.zeros((len(self.sources.values), listed.shape[1]), np.float32)

    def add_logarithmic(self, history: SparseRows, table: SparseRows, weight: float, scores: Floats) -> None:
        """Adds the effects on `weight ln(1 + score)`, where a score is a weighted sum of the table's entries."""
        links = _entries(*table, history.columns, history.offsets, self.listed)
        _add(self.values, self.sources.values, self.sources.offsets, *history, links, scores, weight)

    def add_root(self, history: SparseRows, vectors: SparseRows, size: int, terms: Floats) -> None:
        """Adds the effects on terms that are roots of a weighted sum of the products of sparse vectors."""
        links = _products(*vectors, size, history.columns, history.offsets, self.listed)
        _add(self.values, self.sources.values, self.sources.offsets, *history, links, terms, 0.0)


@kernel
def _latest_distinct(items: Ints, offsets: Ints) -> tuple[Ints, Ints]:
    kept, kept_offsets, end = np.empty(len(items), np.int64), np.zeros(len(offsets), np.int64), 0
    for row in range(len(offsets) - 1):
        for position in range(offsets[row + 1] - 1, offsets[row] - 1, -1):
            if (
                end - kept_offsets[row] < LATEST_SOURCES
                and _place(kept, kept_offsets[row], end, items[position]) == end
            ):
                kept[end], end = items[position], end + 1
        kept_offsets[row + 1] = end
    return kept[:end], kept_offsets


@kernel
def _place(items: Ints, start: int, stop: int, item: int) -> int:
    while start < stop and items[start] != item:
        start += 1
    return start


@kernel
def _entries(columns: Array, offsets: Ints, values: Floats, history: Ints, bounds: Ints, listed: Ints) -> Floats:
    """Looks up a square sparse table's entry for each item of a history and each item of its list."""
    links, places = np.zeros((len(history), listed.shape[1] + 1), np.float32), np.zeros(len(offsets), np.int16)
    for row in range(len(listed)):
        for place in range(listed.shape[1] - 1, -1, -1):
            places[listed[row, place]] = place + 1  # Any other item's entry goes to the spare first column.
        for at in range(bounds[row], bounds[row + 1]):
            for entry in range(np.uint64(offsets[history[at]]), np.uint64(offsets[history[at] + 1])):
                links[at, np.uint16(places[np.uint32(columns[entry])])] = values[entry]
        for place in range(listed.shape[1]):
            places[listed[row, place]] = 0
    return links[:, 1:].copy()


@kernel
def _products(
    tokens: Array, offsets: Ints, values: Floats, size: int, history: Ints, bounds: Ints, listed: Ints
) -> Floats:
    """Multiplies the sparse vector of each item of a history with that of each item of its list.

    The list's vectors become the columns of a small dense table, so that a history's tokens add whole rows of it.
    """
    links, rows = np.zeros((len(history), listed.shape[1]), np.float32), np.zeros(size, np.int32)
    for row in range(len(listed)):
        count = 1  # Row 0 is for the tokens that the history lacks.
        for item in history[bounds[row] : bounds[row + 1]]:
            for entry in range(offsets[item], offsets[item + 1]):
                if not rows[tokens[entry]]:
                    rows[tokens[entry]], count = count, count + 1
        table = np.zeros((count, listed.shape[1]), np.float32)
        for place, item in enumerate(listed[row]):
            for entry in range(offsets[item], offsets[item + 1]):
                table[rows[tokens[entry]], place] = values[entry]
        for at in range(bounds[row], bounds[row + 1]):
            for entry in range(offsets[history[at]], offsets[history[at] + 1]):
                own, value = table[rows[tokens[entry]]], values[entry]
                for place in range(len(own)):
                    links[at, place] += value * own[place]
        for item in history[bounds[row] : bounds[row + 1]]:
            for entry in range(offsets[item], offsets[item + 1]):
                rows[tokens[entry]] = 0
    return links


@kernel
def _add(
    effects: Floats,
    sources: Ints,
    source_offsets: Ints,
    history: Ints,
    bounds: Ints,
    weights: Floats,
    links: Floats,
    wholes: Floats,
    log_weight: float,
) -> None:
    """`wholes` has each listed item's score, or its term if there is no `log_weight`."""
    places = links.shape[1]
    parts, totals = np.empty((LATEST_SOURCES + 1, places), np.float32), np.empty(places, np.float32)
    for row in range(len(bounds) - 1):
        start, stop = source_offsets[row], source_offsets[row + 1]
        parts[: stop - start + 1], totals[:] = 0, 1e-30
        for at in range(bounds[row], bounds[row + 1]):
            own = parts[_place(sources, start, stop, history[at]) - start]
            for place in range(places):
                own[place] += weights[at] * links[at, place]
                totals[place] += weights[at] * links[at, place]
        for source in range(start, stop):
            for place in range(places):
                share, whole = min(parts[source - start, place] / totals[place], 1.0), wholes[row * places + place]
                if not log_weight:
                    effects[source, place] += whole * (1 - np.sqrt(1 - share))
                elif share > 0:
                    effects[source, place] -= log_weight * np.log1p(-share * whole / (1 + whole))
