"""Finds each query's pool: its most relevant items among those that it may be shown."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged, kernel
from backlist.core.queries import Embeddings
from backlist.core.topk import push, sort_heap
from backlist_ranker.candidates.index import Index

# A filter that passes one item in n needs about n times the candidates; this is the margin on that.
_FILTER_MARGIN = 2
# A search's depth is rounded up to a step of this geometric ladder, so that most queries of a batch share one.
_FIRST_STEP, _DEPTH_STEP = 1.2, 1.4


@dataclass(slots=True)
class ScoredCandidates:
    """A row for each query, most relevant first. Only its first `sizes[row]` entries count."""

    items: Ints
    logits: Floats
    sizes: Ints

    @classmethod
    def empty(cls, rows: int, size: int) -> "ScoredCandidates":
        return cls(np.zeros((rows, size), np.int64), np.zeros((rows, size), np.float32), np.zeros(rows, np.int64))

    def replace(self, rows: Array, others: "ScoredCandidates") -> None:
        self.items[rows], self.logits[rows], self.sizes[rows] = others.items, others.logits, others.sizes

    def reordered(self, logits: Floats, size: int) -> "ScoredCandidates":
        """The best `size` of each row by other logits."""
        return ScoredCandidates(*_reordered(self.items, logits, self.sizes, size))


class Retriever:
    def __init__(self, index: Index, item_vectors: Floats, recent_popularity: Floats) -> None:
        self._index = index
        self._item_vectors = item_vectors
        self._live = len(index)
        self._everything = np.ones(self._live, bool)
        self._popular_logits = np.log(recent_popularity).reshape(-1, 1)  # As vectors of one number.
        self._popular = np.argsort(-self._popular_logits[: self._live].T, kind="stable")

    def retrieve(self, queries: Embeddings, hidden: Ragged, eligible: Mask | None, size: int) -> ScoredCandidates:
        """Through the index where that gives a full pool, and by exact search where it does not.

        How deep a query searches depends on that query alone, so its pool is the same in any batch.
        """
        wanted = math.ceil(size * self._index.oversample)
        choices = self._live if eligible is None else int(np.count_nonzero(eligible))
        fetched = wanted if eligible is None else math.ceil(_FILTER_MARGIN * wanted * self._live / max(choices, 1))
        # A very long history is rarely all near the top, and gets exact search if it is.
        extras = np.minimum(hidden.lengths + queries.boosted.lengths, max(256, self._live // 64))

        def search(queries: Embeddings, hidden: Ragged, depth: int) -> ScoredCandidates:
            if 4 * depth >= choices:
                return self.exact(queries, hidden, eligible, size)
            candidates = self._index.search(queries.vectors, depth)
            # What a filter leaves is further down, where scores lie closer than the index can tell: all are scored.
            most = wanted if eligible is None else depth
            pools, scored = self._best(queries, candidates, hidden, eligible, size, most)
            if scored.min() < wanted:
                short = np.flatnonzero(scored < wanted)
                pools.replace(short, self.exact(queries.take(short), hidden.take(short), eligible, size))
            return pools

        depths = [_depth(fetched, extra) for extra in extras.tolist()]
        if min(depths) == max(depths):
            return search(queries, hidden, depths[0])
        pools = ScoredCandidates.empty(len(depths), size)
        for depth in set(depths):
            rows = np.flatnonzero(np.equal(depths, depth))
            pools.replace(rows, search(queries.take(rows), hidden.take(rows), depth))
        return pools

    def exact(self, queries: Embeddings, hidden: Ragged, eligible: Mask | None, size: int) -> ScoredCandidates:
        candidates = np.flatnonzero(self._everything if eligible is None else eligible)
        return self._best(queries, candidates[np.newaxis], hidden, eligible, size, self._live)[0]

    def among(self, queries: Embeddings, candidates: Ints) -> ScoredCandidates:
        """Only each row's candidates, so a boosted item that is none stays out."""
        boosted, size = queries.boosted, candidates.shape[1]
        others = boosted.where((candidates[boosted.row_of_value] != boosted.values[:, np.newaxis]).all(1))
        return self._best(queries, candidates, others, None, size, size)[0]

    def popular(self, hidden: Ragged, eligible: Mask | None, size: int) -> ScoredCandidates:
        """The fallback: what sold best lately."""
        queries = Embeddings.blank(len(hidden), 1)
        queries.vectors[:] = 1
        return self._best(queries, self._popular, hidden, eligible, size, size, self._popular_logits)[0]

    def _best(
        self,
        queries: Embeddings,
        candidates: Ints,
        hidden: Ragged,
        eligible: Mask | None,
        size: int,
        wanted: int,
        item_vectors: Floats | None = None,
    ) -> tuple[ScoredCandidates, Ints]:
        items, logits, sizes, scored = _best_of(
            queries.vectors,
            self._item_vectors if item_vectors is None else item_vectors,
            candidates,
            (queries.boosted.values, queries.boosted.offsets, queries.boosts),
            (hidden.values, hidden.offsets),
            self._everything if eligible is None else eligible,
            size,
            wanted,
        )
        return ScoredCandidates(items, logits, sizes), scored


@lru_cache(4096)
def _depth(fetched: int, extra: int) -> int:
    """The first step of the ladder that leaves room for `extra` candidates to be skipped."""
    depth = math.ceil(_FIRST_STEP * fetched)
    while depth < fetched + extra:
        depth = math.ceil(_DEPTH_STEP * depth)
    return depth


@kernel
def _best_of(
    vectors: Floats,
    item_vectors: Floats,
    candidates: Ints,
    boosted: tuple[Ints, Ints, Floats],
    hidden: tuple[Ints, Ints],
    eligible: Mask,
    size: int,
    wanted: int,
) -> tuple[Ints, Floats, Ints, Ints]:
    """Scores each row's boosted items and its first `wanted` permitted candidates, and keeps the best."""
    items = np.zeros((len(vectors), size), np.int64)
    logits = np.zeros((len(vectors), size), np.float32)
    sizes, scored = np.zeros(len(vectors), np.int64), np.zeros(len(vectors), np.int64)
    skipped = np.zeros(len(item_vectors), np.bool_)
    for row in range(len(vectors)):
        own_hidden = hidden[0][hidden[1][row] : hidden[1][row + 1]]
        for item in own_hidden:
            skipped[item] = True
        for position in range(boosted[1][row], boosted[1][row + 1]):
            item = boosted[0][position]
            if item < len(eligible) and eligible[item] and not skipped[item]:
                logit = _dot(vectors, row, item_vectors, item) + boosted[2][position]
                sizes[row] = push(items[row], logits[row], sizes[row], item, logit)
                skipped[item] = True
        for item in candidates[row % len(candidates)]:
            if item >= 0 and eligible[item] and not skipped[item]:
                logit = _dot(vectors, row, item_vectors, item)
                if sizes[row] < size or logit >= logits[row, 0]:
                    sizes[row] = push(items[row], logits[row], sizes[row], item, logit)
                scored[row] += 1
                if scored[row] == wanted:
                    break
        sort_heap(items[row], logits[row], sizes[row])
        for item in own_hidden:
            skipped[item] = False
        for position in range(boosted[1][row], boosted[1][row + 1]):
            skipped[boosted[0][position]] = False
    return items, logits, sizes, scored


@kernel
def _reordered(candidates: Ints, scores: Floats, counts: Ints, size: int) -> tuple[Ints, Floats, Ints]:
    shape = (len(candidates), min(size, candidates.shape[1]))
    items, logits, sizes = np.zeros(shape, np.int64), np.zeros(shape, np.float32), np.zeros(len(candidates), np.int64)
    for row in range(len(candidates)):
        for place in range(counts[row]):
            sizes[row] = push(items[row], logits[row], sizes[row], candidates[row, place], scores[row, place])
        sort_heap(items[row], logits[row], sizes[row])
    return items, logits, sizes


@kernel
def _dot(vectors: Floats, row: int, item_vectors: Floats, item: int) -> np.float32:
    total = np.float32(0)
    for dimension in range(vectors.shape[1]):
        total += vectors[row, dimension] * item_vectors[item, dimension]
    return total
