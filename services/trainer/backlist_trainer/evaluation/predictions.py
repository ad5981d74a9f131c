"""A bundle's pools for a set of cases. They are retrieved once, and the lists of every x and scoring come from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.metrics import RatingErrors
from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged
from backlist.core.choices import ExcludeSeen, Scoring
from backlist.core.queries import Queries, seen_to_hide
from backlist.errors import InputError
from backlist_encoder.encoder import Encoder
from backlist_ranker.pipeline import Ranker
from backlist_ranker.scoring.novelty import NoveltyScorer, ScoreTerms
from backlist_ranker.scoring.relevance import ScoredCandidates
from backlist_ranker.selection.dial import Lists, ranks_by_x, select
from backlist_trainer.batch.threads import in_passes
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.evaluation.baselines import Ranked, baseline_lists
from backlist_trainer.evaluation.metrics import MISSED, ListMetrics, rating_errors

# Takes the queries of some cases, and those cases' rows.
Retrieve = Callable[[Ranker, Queries, Ints], ScoredCandidates]


@dataclass
class Predictions:
    """Holds what the ranker's first two stages gave for each case."""

    bundle: Bundle
    cases: Cases
    exclude_seen: ExcludeSeen
    pools: ScoredCandidates
    profiles: Floats  # [cases, 2]
    sources: Ints  # [cases]
    rating_errors: RatingErrors | None = None
    sampled: bool = False  # Whether each pool is a target with sampled negatives.

    @classmethod
    def run(cls, bundle: Bundle, cases: Cases, pool: int, exclude_seen: ExcludeSeen) -> "Predictions":
        """Ranks the whole catalogue for each case, as a server would."""
        wanted = cases.without_dislikes(bundle.manifest.dislikes_below)
        predictions = cls.retrieving(
            bundle, wanted, exclude_seen, lambda ranker, queries, _: ranker.pool(queries, pool, exclude_seen)
        )
        return replace(predictions, rating_errors=errors_of_ratings(bundle, cases))

    @classmethod
    def retrieving(cls, bundle: Bundle, cases: Cases, exclude_seen: ExcludeSeen, retrieve: Retrieve) -> "Predictions":
        """Takes each case's pool from `retrieve`."""
        if not len(cases):
            raise InputError("every held-out event is a dislike, so there is nothing for a list to find")
        ranker = Ranker(bundle)

        def work(queries: Queries, rows: Ints) -> tuple[Array, ...]:
            pools = retrieve(ranker, queries, rows)
            return pools.items, pools.logits, pools.sizes, queries.profiles, queries.embeddings.sources

        passes = chain.from_iterable(in_passes(Encoder(bundle), cases.subjects, work))
        items, logits, sizes, profiles, sources = map(np.concatenate, zip(*passes, strict=True))
        return cls(bundle, cases, exclude_seen, ScoredCandidates(items, logits, sizes), profiles, sources)

    @property
    def pool_size(self) -> int:
        """How many items a full pool has."""
        return int(self.pools.items.shape[1])

    @cached_property
    def histories(self) -> Ragged:
        """Each case's seen items."""
        return self.bundle.histories.seen(self.cases.subjects)[0]

    @cached_property
    def metrics(self) -> ListMetrics:
        """Measures lists for these cases."""
        return ListMetrics(self.bundle, self.cases, self.histories)

    @cached_property
    def target_places(self) -> Ints:
        """Each target's place in its pool, or MISSED."""
        return self.metrics.ranks(self.pools)

    def narrowed(self, size: int) -> "Predictions":
        """Returns the same with smaller pools."""
        if size >= self.pool_size:
            return self
        items, logits = self.pools.items[:, :size].copy(), self.pools.logits[:, :size].copy()
        return replace(self, pools=ScoredCandidates(items, logits, np.minimum(self.pools.sizes, size)))

    def hiding_last(self) -> "Predictions":
        """Turns pools that hide no seen item into those of `exclude_seen=last`, which are one item smaller."""
        pools, last = self.pools, self.bundle.histories.seen(self.cases.subjects)[1]
        is_last = (pools.items == last[:, np.newaxis]) & (np.arange(self.pool_size) < pools.sizes[:, np.newaxis])
        kept = pools.reordered(np.where(is_last, -np.inf, pools.logits), self.pool_size - 1)
        kept.sizes = np.minimum(kept.sizes, pools.sizes - is_last.any(1))
        return replace(self, pools=kept, exclude_seen="last")

    def terms(self, scoring: Scoring) -> ScoreTerms:
        """Runs the ranker's novelty stage."""
        return self._novelty.terms(self.pools, self.profiles, scoring)

    def lists(self, terms: ScoreTerms, count: int, x: float) -> Lists:
        """Runs the ranker's selection stage."""
        return select(self.pools, terms, self.sources, x, count)

    def ranks(self, terms: ScoreTerms, xs: Array) -> tuple[Mask, Array]:
        """Flags the targets that are in their pools, and gives their ranks as [those targets, xs], counting from 0."""
        found = self.target_places != MISSED
        cases, places = self.metrics.target_cases[found], self.target_places[found]
        return found, ranks_by_x(self.pools, terms, self.sources, cases, places, xs)

    def baselines(self, count: int) -> dict[str, Ranked]:
        """Returns the bestsellers' and item-kNN's lists, which hide what the model's do."""
        histories, subjects = self.bundle.histories, self.cases.subjects
        hidden = seen_to_hide(*histories.seen(subjects), self.exclude_seen).beside(histories.disliked(subjects))
        return baseline_lists(self.bundle, self.histories, hidden, count)

    @cached_property
    def _novelty(self) -> NoveltyScorer:
        return NoveltyScorer(self.bundle)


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
