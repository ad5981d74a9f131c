"""A bundle's pools for a set of cases. The lists of every x and scoring come from a few retrievals."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import chain, pairwise

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.metrics import RatingErrors
from backlist.core.arrays import Array, Ints, Ragged
from backlist.core.choices import SEARCHING, ExcludeSeen, Scoring
from backlist.core.queries import Queries, seen_to_hide
from backlist.errors import InputError
from backlist_encoder.encoder import Encoder
from backlist_ranker.pipeline import Ranker
from backlist_ranker.scoring.novelty import ScoreTerms
from backlist_ranker.scoring.relevance import ScoredCandidates
from backlist_ranker.selection.arranging import Constraints
from backlist_ranker.selection.dial import Lists, ranks_by_x, select
from backlist_ranker.selection.options import Options
from backlist_trainer.batch.threads import EncodedSubjects, in_passes
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.evaluation.baselines import Ranked, baseline_lists
from backlist_trainer.evaluation.metrics import MISSED, ListMetrics, rating_errors

# Takes the queries of some cases, and those cases' rows.
Retrieve = Callable[[Ranker, Queries, Ints], ScoredCandidates]

# `LONG_TAIL` has another pool at every x. The pools at two of these, together, hold the lists of the xs between them.
_ANCHORS = (1.0, 0.6, 0.25, -0.1, -0.5, -1.0)
# Where modes lie, a stretch is halved while the union of its ends' pools is this many times as large as one of them.
_APART, _FINE_FROM, _FINEST = 1.4, -0.1, 0.1


@dataclass
class Predictions:
    """Holds what the ranker's first two stages gave for each case."""

    ranker: Ranker
    cases: Cases
    encoded: EncodedSubjects
    exclude_seen: ExcludeSeen
    pools: ScoredCandidates  # The most relevant items.
    search: Callable[[float], ScoredCandidates] | None = None  # Returns the pools at an x, if they depend on it.
    rating_errors: RatingErrors | None = None
    sampled: bool = False  # Whether each pool is a target with sampled negatives.
    _served: dict[Options, Ranked] = field(default_factory=dict)

    @classmethod
    def run(
        cls, bundle: Bundle, cases: Cases, pool: int, exclude_seen: ExcludeSeen, ranker: Ranker | None = None
    ) -> Predictions:
        """Ranks the whole catalogue for each case, as a server would."""
        ranker, wanted = ranker or Ranker(bundle), cases.without_dislikes(bundle.manifest.dislikes_below)
        encoded = _encoded(bundle, wanted)

        @cache
        def search(x: float) -> ScoredCandidates:
            return encoded.joined(lambda queries, _: ranker.pool(queries, pool, exclude_seen, x=x))

        searching = search if bundle.long_tail.indexed else None
        return cls(ranker, wanted, encoded, exclude_seen, search(1.0), searching, errors_of_ratings(bundle, cases))

    @classmethod
    def retrieving(cls, bundle: Bundle, cases: Cases, exclude_seen: ExcludeSeen, retrieve: Retrieve) -> Predictions:
        """Takes each case's pool from `retrieve`."""
        ranker, encoded = Ranker(bundle), _encoded(bundle, cases)
        return cls(ranker, cases, encoded, exclude_seen, encoded.joined(partial(retrieve, ranker)))

    @property
    def bundle(self) -> Bundle:
        """The version that is measured."""
        return self.ranker.bundle

    @property
    def pool_size(self) -> int:
        """How many items a full pool has."""
        return int(self.pools.items.shape[1])

    @cached_property
    def histories(self) -> Ragged:
        """Each case's seen items."""
        return self.bundle.histories.seen(self.cases.subjects)[0]

    @cached_property
    def hidden(self) -> Ragged:
        """Each case's own items that its list may not hold."""
        histories, subjects = self.bundle.histories, self.cases.subjects
        return seen_to_hide(*histories.seen(subjects), self.exclude_seen).beside(histories.disliked(subjects))

    @cached_property
    def metrics(self) -> ListMetrics:
        """Measures lists for these cases."""
        return ListMetrics(self.bundle, self.cases, self.histories)

    def narrowed(self, size: int) -> Predictions:
        """Returns the same with smaller pools of the most relevant items. A search gives the same lists at any size."""
        return replace(self, pools=self.pools.reordered(self.pools.logits, size)) if size < self.pool_size else self

    def hiding_last(self) -> Predictions:
        """Turns pools that hide no seen item into those of `exclude_seen=last`, which are one item smaller."""
        last, search = self.bundle.histories.seen(self.cases.subjects)[1], self.search

        def without_last(pools: ScoredCandidates) -> ScoredCandidates:
            is_last = (pools.items == last[:, np.newaxis]) & pools.filled
            kept = pools.reordered(np.where(is_last, -np.inf, pools.logits), self.pool_size)
            kept.sizes = pools.sizes - is_last.any(1)
            return kept

        hiding = search and cache(lambda x: without_last(search(x)))
        own = replace(self, pools=without_last(self.pools), search=hiding, exclude_seen="last")
        return own.narrowed(self.pool_size - 1)

    def searches(self, scoring: Scoring) -> bool:
        """Says whether this scoring's lists come from the whole catalogue, and not from the pools."""
        return self.search is not None and scoring == SEARCHING

    def served(self, options: Options) -> Ranked:
        """Returns the very lists that a server would give."""
        if options not in self._served:
            self._served[options] = self.constrained(options, None)
        return self._served[options]

    def constrained(self, options: Options, constraints: Constraints | None) -> Ranked:
        """Does as `served`, under a filter and rules that are the same for every case."""

        def work(queries: Queries, _: Ints) -> Ranked:
            lists = self.ranker.rank(queries, options, constraints)
            return Ranked(lists.items, lists.sizes)

        return self.encoded.joined(work)

    def lists(self, scoring: Scoring, count: int, xs: Sequence[float]) -> Iterator[Lists]:
        """Yields the lists at each of these falling xs, without a retrieval for each. The fallback stays as at 1."""
        for pools, terms, own_xs in self._stretches(scoring, np.array(xs)):
            yield from (select(pools, terms, self.encoded.sources, x, count) for x in own_xs.tolist())

    def ranks(self, scoring: Scoring, xs: Array) -> Iterator[Array]:
        """Yields the targets' places in those lists, or MISSED, as [targets, xs], for a few of the xs at a time."""
        for pools, terms, own_xs in self._stretches(scoring, xs):
            places, owners = self.metrics.ranks(pools), self.metrics.target_cases
            found, ranks = places != MISSED, np.full((len(places), len(own_xs)), MISSED, np.int16)
            ranks[found] = ranks_by_x(pools, terms, self.encoded.sources, owners[found], places[found], own_xs)
            yield ranks

    def baselines(self, count: int) -> dict[str, Ranked]:
        """Returns the bestsellers' and item-kNN's lists, which hide what the model's do."""
        return baseline_lists(self.bundle, self.histories, self.hidden, count)

    def _stretches(self, scoring: Scoring, xs: Array) -> Iterator[tuple[ScoredCandidates, ScoreTerms, Array]]:
        """Cuts falling xs into stretches, each with pools that hold its lists. It retrieves only when asked on."""

        def scored(pools: ScoredCandidates, own_xs: Array) -> tuple[ScoredCandidates, ScoreTerms, Array]:
            return pools, self.ranker.novelty.terms(pools, self.encoded.profiles, scoring), own_xs

        if self.search is None or not self.searches(scoring):
            yield scored(self.pools, xs)
            return
        if len(own := xs[xs == 1]):
            yield scored(self.pools, own)
        stretches = list(pairwise(_ANCHORS))
        while stretches:
            high, low = stretches.pop(0)
            if not len(own := xs[(low <= xs) & (xs < high)]):
                continue
            union = self.search(high).merged(self.search(low))
            if (
                high >= _FINE_FROM
                and high - low > _FINEST
                and union.sizes.mean() > _APART * self.search(high).sizes.mean()
            ):
                stretches[:0] = pairwise((high, (high + low) / 2, low))
            else:
                yield scored(union, own)


def _encoded(bundle: Bundle, cases: Cases) -> EncodedSubjects:
    if not len(cases):
        raise InputError("every held-out event is a dislike, so there is nothing for a list to find")
    return EncodedSubjects.of(bundle, cases.subjects)


def errors_of_ratings(bundle: Bundle, cases: Cases) -> RatingErrors | None:
    """Measures the predicted ratings of the cases' targets, if both the model and the cases have ratings."""
    if (model := bundle.ratings) is None or cases.ratings is None:
        return None
    passes = in_passes(
        Encoder(bundle),
        cases.subjects,
        lambda queries, rows: model.predict_pairs(queries.embeddings, cases.targets.take(rows)),
    )
    return rating_errors(np.concatenate(list(chain.from_iterable(passes))), cases.ratings)
