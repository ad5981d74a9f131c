"""A bundle's pools for a set of cases. They are retrieved once, and every x and scoring is read off them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from backlist.arrays import Array, Floats, Ints, Mask, Ragged
from backlist.batches import Queries, Source
from backlist.bundle import Bundle
from backlist.histories import Histories
from backlist.manifest import ExcludeSeen, Scoring
from backlist.system import cores
from backlist_encoder.encoder import Encoder
from backlist_ranker.filters import seen_to_hide
from backlist_ranker.ranker import Lists, Ranker, choose
from backlist_ranker.retrieval import Pools
from backlist_ranker.scoring import Scorer, Terms, ranks_by_x
from backlist_trainer.evaluation.baselines import Ranked, baseline_lists
from backlist_trainer.evaluation.metrics import MISSED, Judge
from backlist_trainer.splits import Cases

_CASES_PER_PASS = 256

# Takes the queries of some cases, and those cases' rows.
Retrieve = Callable[[Ranker, Queries, Ints], Pools]


@dataclass
class Trial:
    bundle: Bundle
    cases: Cases
    exclude_seen: ExcludeSeen
    histories: Ragged
    last: Ints
    pools: Pools
    profiles: Floats
    sources: Ints
    predicted_ratings: Floats  # For each target, if the model predicts any.

    @classmethod
    def run(cls, bundle: Bundle, cases: Cases, pool: int, exclude_seen: ExcludeSeen) -> "Trial":
        return cls.retrieving(
            bundle, cases, exclude_seen, lambda ranker, queries, _: ranker.pools(queries, pool, exclude_seen)
        )

    @classmethod
    def retrieving(cls, bundle: Bundle, cases: Cases, exclude_seen: ExcludeSeen, retrieve: Retrieve) -> "Trial":
        encoder, ranker = Encoder(bundle), Ranker(bundle)

        def work(rows: Ints) -> tuple[Array, ...]:
            own = cases.take(rows)
            queries = encoder.encode(own.subjects)
            pools, embeddings = retrieve(ranker, queries, rows), queries.embeddings
            ratings = ranker.rater.predict_pairs(embeddings, own.targets) if ranker.rater else np.empty(0, np.float32)
            return pools.items, pools.logits, pools.sizes, queries.profiles, embeddings.sources, ratings

        # The heavy steps all release the interpreter's lock.
        with ThreadPoolExecutor(cores()) as threads:
            parts = threads.map(work, np.array_split(np.arange(len(cases)), -(-len(cases) // _CASES_PER_PASS)))
            items, logits, sizes, *rest = map(np.concatenate, zip(*parts, strict=True))
        return cls(
            bundle,
            cases,
            exclude_seen,
            *Histories(bundle.arrays).seen(cases.subjects),
            Pools(items, logits, sizes),
            *rest,
        )

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.bundle, self.cases, self.histories)

    @cached_property
    def target_places(self) -> Ints:
        """Each target's place in its pool, or MISSED."""
        return self.judge.ranks(self.pools)

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.bundle)

    def terms(self, scoring: Scoring) -> Terms:
        return self._scorer.terms(self.pools, self.profiles, scoring)

    def lists(self, terms: Terms, count: int, x: float) -> Lists:
        return choose(self.sources, self.pools, terms, x, count)

    def baselines(self, count: int) -> dict[str, Ranked]:
        hidden = seen_to_hide(self.histories, self.last, self.exclude_seen)
        return baseline_lists(self.bundle, self.histories, hidden, count)

    def ranks(self, terms: Terms, xs: Array) -> tuple[Mask, Array]:
        """Which targets are in their pools, and for those the rank at each x, counting from 0."""
        found = self.target_places != MISSED
        cases, places = self.judge.target_cases[found], self.target_places[found]
        ranks = ranks_by_x(terms, self.pools.sizes, cases, places, xs)
        fallback = self.sources[cases] == Source.FALLBACK
        ranks[fallback] = places[fallback, np.newaxis]
        return found, ranks
