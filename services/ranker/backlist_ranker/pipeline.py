"""The one ranking path: candidates, relevance, novelty, selection. Serving, calibration and evaluation all use it."""

from functools import cached_property

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Ints, Ragged
from backlist.core.choices import ExcludeSeen
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Embeddings, Queries, Source, Subjects
from backlist_ranker.candidates.filters import Eligible
from backlist_ranker.candidates.index import Index, load_index
from backlist_ranker.candidates.retrieval import Candidates, Retriever, with_items
from backlist_ranker.candidates.steering import PLAIN, Steering, Tilt
from backlist_ranker.scoring.complements import ComplementScorer
from backlist_ranker.scoring.contributions import Contributions, Contributors
from backlist_ranker.scoring.novelty import NoveltyScorer
from backlist_ranker.scoring.relevance import RelevanceScorer, ScoredCandidates
from backlist_ranker.scoring.repeats import OwnItems, Repeats
from backlist_ranker.scoring.similarity import Similarity
from backlist_ranker.scoring.terms import Evidence, Terms
from backlist_ranker.selection.arranging import Arranger, Constraints, Retrieve
from backlist_ranker.selection.dial import Lists, select
from backlist_ranker.selection.fallback import Fallback
from backlist_ranker.selection.options import Options
from backlist_ranker.selection.reasons import Explainer, Reasons
from backlist_ranker.selection.rules import Rules

_FALLBACK = Source.FALLBACK.value
_LENDERS = 3


class Ranker:
    """Turns a batch of queries into lists. `eligible` flags the items that a request permits: by default, the live."""

    def __init__(self, bundle: Bundle, gpu: int | None = None, index: Index | None = None) -> None:
        """An `index` stands in for the bundle's own, while the trainer has not built that yet."""
        self.bundle, self._offsets = bundle, bundle.item_offsets()
        index = index or load_index(bundle, gpu)
        self.retriever, self.steering = Retriever(index, bundle.items.vectors, self._offsets), Steering(bundle, index)
        self.relevance, self.novelty = RelevanceScorer(bundle, self._offsets), NoveltyScorer(bundle)
        self._terms, self._similarity = Terms(bundle), Similarity(bundle)
        self.repeats, self._complements = Repeats(bundle), ComplementScorer(bundle, self._offsets)
        self.fallback = Fallback(bundle, self.retriever)

    def rank(self, queries: Queries, options: Options, constraints: Constraints | None = None) -> Lists:
        """Returns each query's list."""
        constraints = constraints or Constraints(self.retriever.everything)
        if options.kind_xs:
            return self._rank_by_kind(queries, options, constraints)
        lists = self._lists(queries, options, constraints, self._own_pools if options.repeats_only else self._pools)
        if self.bundle.ratings:
            lists.ratings = self.bundle.ratings.predict(queries.embeddings, lists.items)
        return lists

    def similar(self, queries: Queries, options: Options, constraints: Constraints | None = None) -> Lists:
        """Returns the neighbours or the complements of each of `item_queries`."""
        constraints = constraints or Constraints(self.retriever.everything)
        return self._lists(queries, options._replace(exclude_seen="all"), constraints, self._related)

    def reasons(self, queries: Queries, lists: Lists, rules: Rules | None, *, of_items: bool = False) -> Reasons:
        """Says why each item is in its list. `of_items` says that the lists came from `similar`."""
        if of_items:
            contributors = Contributors.sole(queries.last, lists.items.shape[1])
        else:
            evidence = self.evidence(queries, queries.disliked, self.retriever.everything, PLAIN)
            contributors = Contributions(self.bundle, self._terms).strongest(
                queries.embeddings.vectors, evidence, lists.items
            )
        return self._explainer.reasons(lists, contributors, queries.seen, rules)

    def pool(
        self,
        queries: Queries,
        size: int,
        exclude_seen: ExcludeSeen,
        eligible: Eligible | None = None,
        x: float = 1.0,
        keep: int = 0,
    ) -> ScoredCandidates:
        """Returns each query's best items at x under `LONG_TAIL`, which at 1 are its most relevant.

        With `keep`, the next best candidates stay too, up to that many items in all.
        """
        embeddings, hidden = queries.embeddings, queries.hidden(exclude_seen)
        eligible, keep = eligible or self.retriever.everything, keep or size
        if embeddings.sources.max() == _FALLBACK:
            pool, rest = self.fallback.pools(hidden, eligible, keep), embeddings.sources != _FALLBACK
        elif self.bundle.long_tail.indexed and not (rest := queries.interests[0].lengths > 0).all():
            pool = self._without_interests(embeddings, hidden, eligible, size).widened(keep)
        else:
            own = None
            if self.repeats.term and exclude_seen != "all" and queries.kinds.any():
                embeddings = with_items(embeddings, (own := self.repeats.own_items(queries)).items)
            tilt, depth = self.steering.tilt(x), self.steering.depth(self.relevance.depth(size), x)
            candidates = self.retriever.nearest(embeddings, hidden, eligible, depth, self.steering.for_index(tilt))
            return self._scored(
                queries, candidates, hidden, eligible, keep, tilt, self.steering.proposals(size, x), own
            )
        if len(rows := np.flatnonzero(rest)):
            pool.replace(rows, self.pool(queries.take(rows), size, exclude_seen, eligible.take(rows), x, keep))
        return pool

    def own_pool(
        self, queries: Queries, size: int, hidden: Ragged, eligible: Eligible | None = None, x: float = 1.0
    ) -> ScoredCandidates:
        """Does as `pool`, among each subject's own items that are neither hidden nor disliked."""
        own, eligible = self.repeats.own_items(queries), eligible or self.retriever.everything
        candidates = self.retriever.boosted(
            with_items(queries.embeddings, own.items), hidden.beside(queries.disliked), eligible
        )
        return self._scored(queries, candidates, queries.disliked, eligible, size, self.steering.tilt(x), 0, own)

    def pool_among(self, queries: Queries, items: Ints) -> ScoredCandidates:
        """Orders given items, [queries, items], by relevance."""
        candidates = self.retriever.among(queries.embeddings, items)
        return self._scored(
            queries,
            candidates,
            Ragged.empty(len(items)),
            self.retriever.everything,
            items.shape[1],
            Tilt(),
            proposals=0,
        )

    def item_queries(self, items: Ints) -> Queries:
        """Makes the queries for `similar`. UNKNOWN gets the fallback."""
        known = np.flatnonzero(items != UNKNOWN)
        queries = self.blank_queries(Subjects.of_sessions(Ragged(items, np.arange(len(items) + 1))))
        queries.embeddings.sources[known] = Source.MODEL
        queries.profiles[known, 0] = self.bundle.catalogue.rarities[items[known]]
        return queries

    def blank_queries(self, subjects: Subjects) -> Queries:
        """Makes queries with zero vectors, which get the fallback without the subjects' own items."""
        bundle, ranking = self.bundle, self.bundle.manifest.ranking
        embeddings = Embeddings.blank(len(subjects), bundle.dimensions, bundle.state_width)
        profiles = np.tile(
            np.array([ranking.population_mean, ranking.population_spread], np.float32), (len(subjects), 1)
        )
        seen, last = bundle.histories.seen(subjects)
        disliked, low_rated = bundle.histories.disliked(subjects), Ragged.empty(len(subjects))
        return Queries(embeddings, seen, last, disliked, profiles, low_rated, subjects.users, subjects.session.lengths)

    def evidence(self, queries: Queries, hidden: Ragged, eligible: Eligible, tilt: Tilt) -> Evidence:
        """Returns what the terms score these queries by."""
        session_weight = self.bundle.manifest.ranking.session_weight
        return Evidence(*queries.interests, session_weight, hidden, eligible, self._offsets, tilt.for_terms())

    @cached_property
    def _arranger(self) -> Arranger:
        return Arranger(self.novelty, self._similarity, self.fallback)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.bundle)

    def _rank_by_kind(self, queries: Queries, options: Options, constraints: Constraints) -> Lists:
        xs = [options.kind_xs[kind] for kind in queries.kinds.tolist()]
        if len(distinct := set(xs)) == 1:
            return self.rank(queries, options.at(xs[0]), constraints)
        groups = {x: np.flatnonzero(np.equal(xs, x)) for x in distinct}
        parts = [self.rank(queries.take(rows), options.at(x), constraints.take(rows)) for x, rows in groups.items()]
        return Lists.gathered(parts, np.concatenate(list(groups.values())))

    def _lists(self, queries: Queries, options: Options, constraints: Constraints, retrieve: Retrieve) -> Lists:
        if constraints.rules:
            return self._arranger.arrange(queries, options, constraints, retrieve)
        pool = retrieve(queries, options, constraints.eligible, options.pool)
        terms = self.novelty.terms(pool, queries.profiles, options.scoring)
        return select(pool, terms, queries.embeddings.sources, options.x, options.length, options.by_relevance)

    def _pools(self, queries: Queries, options: Options, eligible: Eligible, keep: int) -> ScoredCandidates:
        pool = self.pool(queries, options.pool, options.exclude_seen, eligible, options.pool_x, keep)
        return self._with_fallback(queries, pool, options, eligible)

    def _own_pools(self, queries: Queries, options: Options, eligible: Eligible, keep: int) -> ScoredCandidates:
        return self.own_pool(queries, keep, queries.session, eligible, options.pool_x)

    def _related(self, queries: Queries, options: Options, eligible: Eligible, keep: int) -> ScoredCandidates:
        find, known = (
            self._bought_with if options.complements else self._neighbours,
            np.flatnonzero(queries.last != UNKNOWN),
        )
        if len(known) == len(queries):
            return find(queries, options, eligible, keep)
        pool = self.fallback.pools(queries.seen, eligible, keep)
        if len(known):
            pool.replace(known, find(queries.take(known), options, eligible.take(known), keep))
        return self._with_fallback(queries, pool, options, eligible)

    def _scored(
        self,
        queries: Queries,
        candidates: Candidates,
        hidden: Ragged,
        eligible: Eligible,
        size: int,
        tilt: Tilt,
        proposals: int,
        own: OwnItems | None = None,
    ) -> ScoredCandidates:
        terms = None
        if self._terms.any:
            candidates, terms = self._terms.apply(self.evidence(queries, hidden, eligible, tilt), candidates, proposals)
        if own:
            repeats = self.repeats.logits(queries, own, candidates.items)
            terms = repeats if terms is None else terms + repeats
        return self.relevance.score(queries.embeddings, candidates, size, tilt, terms)

    def _without_interests(
        self, embeddings: Embeddings, hidden: Ragged, eligible: Eligible, size: int
    ) -> ScoredCandidates:
        """The terms, the temperature and the modes were fitted on subjects with items.

        The logits of one known only by attributes are so flat that any of those would drown them.
        """
        candidates = self.retriever.nearest(embeddings, hidden, eligible, self.relevance.depth(size), PLAIN)
        pool = self.relevance.score(embeddings, candidates, size, PLAIN)
        return pool.stretched(self.bundle.manifest.ranking.temperature)

    def _neighbours(self, queries: Queries, options: Options, eligible: Eligible, keep: int) -> ScoredCandidates:
        embeddings, depth = queries.embeddings, self._similarity.depth(options.pool)
        embeddings.vectors = self._similarity.vectors(queries.last)
        candidates = self.retriever.nearest(embeddings, queries.seen, eligible, depth, PLAIN)
        candidates, terms = self.relevance.by_product(embeddings, candidates, depth).as_candidates(), None
        tilt = self.steering.tilt(options.pool_x)._replace(bias=0.0)
        if self._terms.any:
            evidence = self.evidence(queries, queries.seen, eligible, tilt)
            candidates, terms = self._terms.apply(evidence, candidates, 2 * options.pool)
        logits = self._similarity.logits(queries.last, embeddings, candidates)
        logits = logits if terms is None else logits + terms
        return ScoredCandidates.best_tilted(candidates, logits, keep, self._offsets, tilt)

    def _bought_with(self, queries: Queries, options: Options, eligible: Eligible, keep: int) -> ScoredCandidates:
        sources = queries.seen
        if len(rows := np.flatnonzero(~self._complements.has_any(queries.last))):
            # An item that has been in no basket takes the complements of the items most like it.
            alike = ScoredCandidates.blank(len(queries), _LENDERS)
            plain = options._replace(pool=_LENDERS, pool_x=1.0)
            alike.replace(rows, self._neighbours(queries.take(rows), plain, self.retriever.everything, _LENDERS))
            sources = sources.beside(alike.as_candidates().items)
        bestsellers = self.fallback.bestsellers(queries.seen, eligible, keep)
        candidates, logits = self._complements.score(sources, bestsellers, queries.seen, eligible, keep)
        return ScoredCandidates.best_tilted(candidates, logits, keep, self._offsets, self.steering.tilt(options.pool_x))

    def _with_fallback(
        self, queries: Queries, pool: ScoredCandidates, options: Options, eligible: Eligible
    ) -> ScoredCandidates:
        """Gives the subjects of which nothing is known as much of the tail as the options allow."""
        sources = queries.embeddings.sources
        if _FALLBACK in sources.tolist() and self.fallback.follows(options):
            rows = np.flatnonzero(sources == _FALLBACK)
            hidden = queries.hidden(options.exclude_seen).take(rows)
            pool.replace(rows, self.fallback.lists(hidden, eligible.take(rows), options))
        return pool
