"""The one ranking path: candidates, relevance, novelty, selection. Serving, calibration and evaluation all use it."""

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Ints, Mask, Ragged
from backlist.core.choices import ExcludeSeen
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Embeddings, Queries, Source, Subjects
from backlist_ranker.candidates.filters import ItemFilter
from backlist_ranker.candidates.index import load_index
from backlist_ranker.candidates.retrieval import Candidates, Retriever
from backlist_ranker.scoring.novelty import NoveltyScorer
from backlist_ranker.scoring.relevance import RelevanceScorer, ScoredCandidates
from backlist_ranker.scoring.similarity import Similarity
from backlist_ranker.scoring.terms import Evidence, Terms
from backlist_ranker.selection.dial import Lists, select
from backlist_ranker.selection.options import Options

_FALLBACK = Source.FALLBACK.value


class Ranker:
    """Turns a batch of queries into lists. `eligible` flags the items that a request permits: by default, the live."""

    def __init__(self, bundle: Bundle, gpu: int | None = None) -> None:
        self.bundle = bundle
        self.filter = ItemFilter(bundle.catalogue)
        self.retriever = Retriever(
            load_index(bundle, gpu), bundle.items.vectors, bundle.catalogue.recent_popularity, bundle.biases
        )
        self.relevance, self.novelty = RelevanceScorer(bundle), NoveltyScorer(bundle)
        self._terms, self._similarity = Terms(bundle), Similarity(bundle)

    def rank(self, queries: Queries, options: Options, eligible: Mask | None = None) -> Lists:
        """Returns each query's list."""
        pool = self.pool(queries, options.pool, options.exclude_seen, eligible)
        lists = self._apply_dial(queries, pool, options)
        if self.bundle.ratings:
            lists.ratings = self.bundle.ratings.predict(queries.embeddings, lists.items)
        return lists

    def pool(
        self, queries: Queries, size: int, exclude_seen: ExcludeSeen, eligible: Mask | None = None
    ) -> ScoredCandidates:
        """Returns each query's most relevant items: the first two stages."""
        embeddings, hidden = queries.embeddings, queries.hidden(exclude_seen)
        if embeddings.sources.max() == _FALLBACK:
            pool, rest = self._fallback(hidden, eligible, size), embeddings.sources != _FALLBACK
        elif self._terms.any and not (rest := queries.seen.lengths > 0).all():
            # The terms were weighed on subjects with items. For one known by attributes, popularity would drown those.
            candidates = self.retriever.nearest(
                embeddings, hidden, eligible, self.relevance.depth(size), with_biases=False
            )
            pool = self.relevance.score(embeddings, candidates, size)
        else:
            candidates = self.retriever.nearest(embeddings, hidden, eligible, self.relevance.depth(size))
            return self._scored(queries, candidates, hidden, eligible, size, proposals=size)
        if len(rows := np.flatnonzero(rest)):
            pool.replace(rows, self.pool(queries.take(rows), size, exclude_seen, eligible))
        return pool

    def pool_among(self, queries: Queries, items: Ints) -> ScoredCandidates:
        """Orders given items, [queries, items], by relevance."""
        candidates = self.retriever.among(queries.embeddings, items)
        return self._scored(queries, candidates, Ragged.empty(len(items)), None, items.shape[1], proposals=0)

    def similar(self, items: Ints, options: Options, eligible: Mask | None = None) -> Lists:
        """Returns each item's neighbours, and the fallback for UNKNOWN."""
        known = np.flatnonzero(items != UNKNOWN)
        queries = self.blank_queries(Subjects.of_sessions(Ragged(items, np.arange(len(items) + 1))))
        queries.embeddings.sources[known] = Source.MODEL
        queries.profiles[known, 0] = self.bundle.catalogue.rarities[items[known]]
        if len(known) == len(items):
            return self._apply_dial(queries, self._neighbours(queries, options.pool, eligible), options)
        pool = self._fallback(queries.seen, eligible, options.pool)
        if len(known):
            pool.replace(known, self._neighbours(queries.take(known), options.pool, eligible))
        return self._apply_dial(queries, pool, options)

    def blank_queries(self, subjects: Subjects) -> Queries:
        """Makes queries with zero vectors, which get the fallback without the subjects' own items."""
        bundle, ranking = self.bundle, self.bundle.manifest.ranking
        embeddings = Embeddings.blank(len(subjects), bundle.dimensions, bundle.state_width)
        profiles = np.tile(
            np.array([ranking.population_mean, ranking.population_spread], np.float32), (len(subjects), 1)
        )
        seen, last = bundle.histories.seen(subjects)
        return Queries(
            embeddings, seen, last, bundle.histories.disliked(subjects), profiles, Ragged.empty(len(subjects))
        )

    def _scored(
        self, queries: Queries, candidates: Candidates, hidden: Ragged, eligible: Mask | None, size: int, proposals: int
    ) -> ScoredCandidates:
        terms = None
        if self._terms.any:
            candidates, terms = self._terms.apply(self._evidence(queries, hidden, eligible), candidates, proposals)
        return self.relevance.score(queries.embeddings, candidates, size, terms)

    def _fallback(self, hidden: Ragged, eligible: Mask | None, size: int) -> ScoredCandidates:
        return self.relevance.by_popularity(self.retriever.popular(hidden, eligible, size), size)

    def _neighbours(self, queries: Queries, size: int, eligible: Mask | None) -> ScoredCandidates:
        embeddings, depth = queries.embeddings, self._similarity.depth(size)
        embeddings.vectors = self._similarity.vectors(queries.last)
        candidates = self.retriever.nearest(embeddings, queries.seen, eligible, depth, with_biases=False)
        candidates, terms = self.relevance.by_product(embeddings, candidates, depth).as_candidates(), None
        if self._terms.any:
            evidence = self._evidence(queries, queries.seen, eligible)
            candidates, terms = self._terms.apply(evidence, candidates, size, with_popularity=False)
        logits = self._similarity.logits(queries.last, embeddings, candidates)
        return ScoredCandidates.best(candidates, logits if terms is None else logits + terms, size)

    def _evidence(self, queries: Queries, hidden: Ragged, eligible: Mask | None) -> Evidence:
        return Evidence(queries.interests, hidden, self.bundle.catalogue.live if eligible is None else eligible)

    def _apply_dial(self, queries: Queries, pool: ScoredCandidates, options: Options) -> Lists:
        terms = self.novelty.terms(pool, queries.profiles, options.scoring)
        return select(pool, terms, queries.embeddings.sources, options.x, options.length, options.by_relevance)
