"""The one ranking path: calibration, evaluation, the command line and the services all come through here."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged
from backlist.core.queries import UNKNOWN, Embeddings, Queries, Source, Subjects
from backlist.bundle import INDEX_FILE, Bundle
from backlist.core.histories import Histories
from backlist.bundle.manifest import ExcludeSeen
from backlist_ranker.candidates.filters import ItemFilter, items_to_hide
from backlist_ranker.candidates.index import GpuIndex, Index
from backlist_ranker.api.options import Options
from backlist_ranker.ratings import Rater
from backlist_ranker.scoring.relevance import Rescorer
from backlist_ranker.candidates.retrieval import ScoredCandidates, Retriever
from backlist_ranker.scoring.novelty import Scorer, ScoreTerms, select

_FALLBACK = Source.FALLBACK.value
# Similar items are retrieved by inner product, this many for each one wanted, and ranked by cosine.
_SIMILAR_DEPTH = 8
_LOGITS_PER_COSINE = 12


@dataclass(slots=True)
class Lists:
    """A row for each query. Only its first `sizes[row]` entries count."""

    items: Ints
    scores: Floats
    relevance: Floats
    novelty: Floats
    sizes: Ints
    xs: Array
    sources: Ints
    ratings: Floats | None = None


class Ranker:
    def __init__(self, bundle: Bundle, gpu: int | None = None) -> None:
        self.bundle = bundle
        self.filter = ItemFilter(bundle)
        self.rater = Rater(bundle) if "item_rating_vectors" in bundle.arrays else None
        self._scorer = Scorer(bundle)
        self._rescorer = Rescorer(bundle) if bundle.manifest.rescore_depth else None
        self._histories = Histories(bundle)
        stored, vectors = (bundle.blobs[INDEX_FILE], bundle.manifest.index), bundle.arrays["item_vectors"]
        index = Index(*stored) if gpu is None else GpuIndex(*stored, vectors, gpu)
        self.retriever = Retriever(index, vectors, bundle.arrays["item_recent_popularity"])

    def rank(self, queries: Queries, options: Options, eligible: Mask | None = None) -> Lists:
        lists = self._score(queries, self.pools(queries, options.pool, options.exclude_seen, eligible), options)
        if self.rater:
            lists.ratings = self.rater.predict(queries.embeddings, lists.items)
        return lists

    def pools(self, queries: Queries, size: int, exclude_seen: ExcludeSeen, eligible: Mask | None = None) -> ScoredCandidates:
        embeddings, hidden = (
            queries.embeddings,
            items_to_hide(queries.seen, queries.last, queries.disliked, exclude_seen),
        )
        if embeddings.sources.max() != _FALLBACK:
            if self._rescorer is None:
                return self.retriever.retrieve(embeddings, hidden, eligible, size)
            candidates = self.retriever.retrieve(embeddings, hidden, eligible, self._rescorer.depth(size))
            return self._rescorer.rescore(embeddings, candidates, size)
        pools = self.retriever.popular(hidden, eligible, size)
        if len(known := np.flatnonzero(embeddings.sources != _FALLBACK)):
            pools.replace(known, self.pools(queries.take(known), size, exclude_seen, eligible))
        return pools

    def pools_among(self, queries: Queries, candidates: Ints) -> ScoredCandidates:
        """Ranks a row of given items for each query."""
        pools = self.retriever.among(queries.embeddings, candidates)
        return self._rescorer.rescore(queries.embeddings, pools, candidates.shape[1]) if self._rescorer else pools

    def similar(self, items: Ints, options: Options, eligible: Mask | None = None) -> Lists:
        """Each item's neighbours; for UNKNOWN, the fallback."""
        known = np.flatnonzero(items != UNKNOWN)
        queries = self.blank_queries(Subjects(Ragged.of_known(items), items, np.full(len(items), UNKNOWN)))
        queries.embeddings.sources[known] = Source.MODEL
        queries.profiles[known, 0] = self.bundle.arrays["item_rarities"][items[known]]
        if len(known) == len(items):
            return self._score(queries, self._neighbours(queries, options.pool, eligible), options)
        pools = self.retriever.popular(queries.seen, eligible, options.pool)
        if len(known):
            pools.replace(known, self._neighbours(queries.take(known), options.pool, eligible))
        return self._score(queries, pools, options)

    def _neighbours(self, queries: Queries, size: int, eligible: Mask | None) -> ScoredCandidates:
        """Of each query's last item."""
        arrays, lengths = self.bundle.arrays, self._lengths
        queries.embeddings.vectors = arrays["item_vectors"][queries.last] * arrays["similarity_weights"] ** 2
        near = self.retriever.retrieve(queries.embeddings, queries.seen, eligible, _SIMILAR_DEPTH * size)
        cosines = near.logits / np.maximum(lengths[near.items] * lengths[queries.last, np.newaxis], np.float32(1e-12))
        return near.reordered(cosines * np.float32(_LOGITS_PER_COSINE * self.bundle.manifest.ranking.temperature), size)

    @cached_property
    def _lengths(self) -> Floats:
        vectors, weights = self.bundle.arrays["item_vectors"], self.bundle.arrays["similarity_weights"]
        lengths: Floats = np.sqrt(np.einsum("id,id,d->i", vectors, vectors, weights**2))
        return lengths

    def blank_queries(self, subjects: Subjects) -> Queries:
        """They get the fallback."""
        manifest = self.bundle.manifest
        embeddings = Embeddings.blank(len(subjects), self.bundle.arrays["item_vectors"].shape[1], manifest.state_width)
        profile = np.array([manifest.ranking.population_mean, manifest.ranking.population_spread], np.float32)
        (seen, last), disliked = self._histories.seen(subjects), self._histories.disliked(subjects)
        return Queries(embeddings, seen, last, disliked, np.tile(profile, (len(subjects), 1)))

    def _score(self, queries: Queries, pools: ScoredCandidates, options: Options) -> Lists:
        terms = self._scorer.terms(pools, queries.profiles, options.scoring)
        return choose(queries.embeddings.sources, pools, terms, options.x, options.length, options.by_relevance)


def choose(sources: Ints, pools: ScoredCandidates, terms: ScoreTerms, x: float, count: int, by_relevance: bool = False) -> Lists:
    """Applies the dial. The fallback is not reranked."""
    xs = np.where(sources == _FALLBACK, 1.0, x)
    items, numbers = select(pools, terms, xs, count, by_relevance)
    return Lists(items, numbers[0], numbers[1], numbers[2], np.minimum(pools.sizes, count), xs, sources)
