"""A bundle's pools for a set of cases. They are retrieved once, and every x and scoring is read off them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged
from backlist.core.queries import Queries, Source
from backlist.bundle import Bundle
from backlist.errors import InputError
from backlist.core.histories import Histories
from backlist.bundle.manifest import ExcludeSeen, Scoring
from backlist.host.system import cores
from backlist_encoder.encoder import Encoder
from backlist_ranker.candidates.filters import items_to_hide
from backlist_ranker.pipeline import Lists, Ranker, choose
from backlist_ranker.ratings import Rater
from backlist_ranker.candidates.retrieval import ScoredCandidates
from backlist_ranker.scoring.novelty import Scorer, ScoreTerms, ranks_by_x
from backlist_trainer.evaluation.baselines import Ranked, baseline_lists
from backlist_trainer.evaluation.metrics import MISSED, ListMetrics, rating_errors
from backlist_trainer.dataset.splits import Cases

_CASES_PER_PASS = 256

# Takes the queries of some cases, and those cases' rows.
Retrieve = Callable[[Ranker, Queries, Ints], ScoredCandidates]


@dataclass
class Predictions:
    bundle: Bundle
    cases: Cases
    exclude_seen: ExcludeSeen
    histories: Ragged
    last: Ints
    disliked: Ragged
    pools: ScoredCandidates
    profiles: Floats
    sources: Ints
    rating_errors: dict[str, float] = field(default_factory=dict)  # If the model predicts ratings.
    sampled: bool = False  # Whether each pool is a target with sampled negatives.

    @classmethod
    def run(cls, bundle: Bundle, cases: Cases, pool: int, exclude_seen: ExcludeSeen) -> "Predictions":
        wanted = cases.without_dislikes(bundle.manifest.dislikes_below)
        predictions = cls.retrieving(
            bundle, wanted, exclude_seen, lambda ranker, queries, _: ranker.pools(queries, pool, exclude_seen)
        )
        return replace(predictions, rating_errors=errors_of_ratings(bundle, cases))

    @classmethod
    def retrieving(cls, bundle: Bundle, cases: Cases, exclude_seen: ExcludeSeen, retrieve: Retrieve) -> "Predictions":
        if not len(cases):
            raise InputError("every held-out event is a dislike, so there is nothing for a list to find")
        encoder, ranker = Encoder(bundle), Ranker(bundle)

        def work(rows: Ints) -> tuple[Array, ...]:
            queries = encoder.encode(cases.subjects.take(rows))
            pools = retrieve(ranker, queries, rows)
            return pools.items, pools.logits, pools.sizes, queries.profiles, queries.embeddings.sources

        # The heavy steps all release the interpreter's lock.
        with ThreadPoolExecutor(cores()) as threads:
            parts = threads.map(work, _passes(cases))
            items, logits, sizes, profiles, sources = map(np.concatenate, zip(*parts, strict=True))
        histories = Histories(bundle)
        (seen, last), disliked = histories.seen(cases.subjects), histories.disliked(cases.subjects)
        return cls(bundle, cases, exclude_seen, seen, last, disliked, ScoredCandidates(items, logits, sizes), profiles, sources)

    @property
    def pool(self) -> int:
        return int(self.pools.items.shape[1])

    def narrowed(self, pool: int) -> "Predictions":
        """The same with smaller pools."""
        if pool >= self.pool:
            return self
        items, logits = self.pools.items[:, :pool].copy(), self.pools.logits[:, :pool].copy()
        return replace(self, pools=ScoredCandidates(items, logits, np.minimum(self.pools.sizes, pool)))

    @cached_property
    def judge(self) -> ListMetrics:
        return ListMetrics(self.bundle, self.cases, self.histories)

    @cached_property
    def target_places(self) -> Ints:
        """Each target's place in its pool, or MISSED."""
        return self.metrics.ranks(self.pools)

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.bundle)

    def terms(self, scoring: Scoring) -> ScoreTerms:
        return self._scorer.terms(self.pools, self.profiles, scoring)

    def lists(self, terms: ScoreTerms, count: int, x: float) -> Lists:
        return choose(self.sources, self.pools, terms, x, count)

    def baselines(self, count: int) -> dict[str, Ranked]:
        hidden = items_to_hide(self.histories, self.last, self.disliked, self.exclude_seen)
        return baseline_lists(self.bundle, self.histories, hidden, count)

    def ranks(self, terms: ScoreTerms, xs: Array) -> tuple[Mask, Array]:
        """Which targets are in their pools, and for those the rank at each x, counting from 0."""
        found = self.target_places != MISSED
        cases, places = self.metrics.target_cases[found], self.target_places[found]
        ranks = ranks_by_x(terms, self.pools.sizes, cases, places, xs)
        fallback = self.sources[cases] == Source.FALLBACK
        ranks[fallback] = places[fallback, np.newaxis]
        return found, ranks


def errors_of_ratings(bundle: Bundle, cases: Cases) -> dict[str, float]:
    """MAE and RMSE over the cases' rated targets. Empty if the model or the cases have no ratings."""
    if "item_rating_vectors" not in bundle.arrays or cases.ratings is None:
        return {}
    encoder, rater = Encoder(bundle), Rater(bundle)
    parts = map(cases.take, _passes(cases))
    predicted = [rater.predict_pairs(encoder.encode(part.subjects).embeddings, part.targets) for part in parts]
    return rating_errors(np.concatenate(predicted), cases.ratings)


def _passes(cases: Cases) -> list[Ints]:
    return np.array_split(np.arange(len(cases)), -(-len(cases) // _CASES_PER_PASS))
