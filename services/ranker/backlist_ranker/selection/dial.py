"""The novelty dial. An item of relevance p and novelty n scores `(100 p)^(1 + x) * (100 n)^(1 - x)`."""

from dataclasses import dataclass, fields

import numpy as np

from backlist.core.arrays import Array, Floats, Ints
from backlist.core.kernels import kernel
from backlist.core.queries import Source
from backlist.core.topk import push, sort_heap
from backlist_ranker.scoring.novelty import ScoreTerms
from backlist_ranker.scoring.relevance import ScoredCandidates

_FALLBACK = Source.FALLBACK.value


@dataclass(slots=True)
class Lists:
    """Holds each query's list. Only the first `sizes[row]` entries of a row count."""

    items: Ints  # [queries, count], catalogue rows.
    scores: Floats  # [queries, count]
    relevance: Floats  # [queries, count]
    novelty: Floats  # [queries, count]
    sizes: Ints  # [queries]
    xs: Array  # [queries], the x that was applied.
    sources: Ints  # [queries]
    ratings: Floats | None = None  # [queries, count], if the model predicts them.

    @classmethod
    def gathered(cls, parts: list[Lists], rows: Ints) -> Lists:
        """Joins the lists of several groups of queries. `rows` has the place of each, part after part."""
        order, columns = np.argsort(rows), ([getattr(part, own.name) for part in parts] for own in fields(cls))
        return cls(*(np.concatenate(column)[order] for column in columns if column[0] is not None))


def select(
    pool: ScoredCandidates, terms: ScoreTerms, sources: Ints, x: float, count: int, by_relevance: bool = False
) -> Lists:
    """Chooses the `count` best of each pool. Ties go to the more relevant, and the fallback is not reranked."""
    xs = applied_xs(sources, x)
    arrays = (terms.relevance, terms.novelty, terms.relevance_term, terms.novelty_term)
    items, numbers = _select(pool.items, pool.sizes, arrays, xs, count, by_relevance)
    return Lists(items, numbers[0], numbers[1], numbers[2], np.minimum(pool.sizes, count), xs, sources)


def applied_xs(sources: Ints, x: float) -> Array:
    """Returns each query's x, which is 1 for the fallback."""
    return np.where(sources == _FALLBACK, 1.0, x)


def ranks_by_x(pool: ScoredCandidates, terms: ScoreTerms, sources: Ints, rows: Ints, places: Ints, xs: Array) -> Array:
    """Returns where `select` would put the item at each (row, place) at each x, as [items, xs], counting from 0.

    Calibration uses this shortcut, which builds no lists. A property test ties it to `select`.
    """
    ranks = _ranks_by_x(terms.relevance_term, terms.novelty_term, pool.sizes, rows, places, xs)
    fallback = sources[rows] == _FALLBACK
    ranks[fallback] = places[fallback, np.newaxis]
    return ranks


@kernel
def _mix(relevance_terms: Floats, novelty_terms: Floats, row: int, size: int, x: float, keys: Array) -> None:
    for place in range(size):
        keys[place] = (1 + x) * relevance_terms[row, place] + (1 - x) * novelty_terms[row, place]


@kernel
def _select(
    pools: Ints, sizes: Ints, terms: tuple[Floats, Floats, Floats, Floats], xs: Array, count: int, by_relevance: bool
) -> tuple[Ints, Floats]:
    relevance, novelties, relevance_terms, novelty_terms = terms
    items, numbers = np.zeros((len(sizes), count), np.int64), np.zeros((3, len(sizes), count), np.float32)
    keys, places, best = np.empty(pools.shape[1], np.float32), np.empty(count, np.int64), np.empty(count, np.float32)
    for row in range(len(sizes)):
        _mix(relevance_terms, novelty_terms, row, sizes[row], xs[row], keys)
        chosen = 0
        for place in range(sizes[row]):
            chosen = push(places, best, chosen, place, keys[place])
        if by_relevance:
            places[:chosen].sort()
        else:
            sort_heap(places, best, chosen)
        for slot, place in enumerate(places[:chosen]):
            items[row, slot], numbers[0, row, slot] = pools[row, place], np.exp(keys[place])
            numbers[1, row, slot], numbers[2, row, slot] = relevance[row, place], novelties[row, place]
    return items, numbers


@kernel
def _ranks_by_x(
    relevance_terms: Floats, novelty_terms: Floats, sizes: Ints, rows: Ints, places: Ints, xs: Array
) -> Array:
    ranks = np.empty((len(rows), len(xs)), np.int16)
    keys = np.empty(relevance_terms.shape[1], np.float32)
    table, ahead = np.empty((len(keys), len(xs)), np.float32), np.empty(len(xs), np.int32)
    for target in range(len(rows)):
        row, place = rows[target], places[target]
        if target == 0 or row != rows[target - 1]:
            for step in range(len(xs)):
                _mix(relevance_terms, novelty_terms, row, sizes[row], xs[step], keys)
                for other in range(sizes[row]):
                    table[other, step] = keys[other]
        ahead[:] = 0
        for other in range(place):
            for step in range(len(xs)):
                ahead[step] += table[other, step] >= table[place, step]
        for other in range(place + 1, sizes[row]):
            for step in range(len(xs)):
                ahead[step] += table[other, step] > table[place, step]
        for step in range(len(xs)):
            ranks[target, step] = ahead[step]
    return ranks
