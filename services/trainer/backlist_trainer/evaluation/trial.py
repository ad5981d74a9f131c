"""A bundle's pools for a set of cases. They are retrieved once, and every x and scoring is read off them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from backlist.arrays import Array, Floats, Ints, Mask, Ragged
from backlist.batches import Queries, Source
from backlist.bundle import Bundle
from backlist.errors import InputError
from backlist.histories import Histories
from backlist.manifest import ExcludeSeen, Scoring
from backlist.system import cores
from backlist_encoder.encoder import Encoder
from backlist_ranker.filters import items_to_hide
from backlist_ranker.ranker import Lists, Ranker, choose
from backlist_ranker.ratings import Rater
from backlist_ranker.retrieval import Pools
from backlist_ranker.scoring import Scorer, Terms, ranks_by_x
from backlist_trainer.evaluation.baselines import Ranked, baseline_lists
from backlist_trainer.evaluation.metrics import MISSED, Judge, rating_errors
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
    disliked: Ragged
    pools: Pools
    profiles: Floats
    sources: Ints
    rating_errors: dict[str, float] = field(default_factory=dict)  # If the model predicts ratings.
    sampled: bool = False  # Whether each pool is a target with sampled negatives.

    @classmethod
    def run(cls, bundle: Bundle, cases: Cases, pool: int, exclude_seen: ExcludeSeen) -> "Trial":
        wanted = cases.without_dislikes(bundle.manifest.dislikes_below)
        trial = cls.retrieving(
            bundle, wanted, exclude_seen, lambda ranker, queries, _: ranker.pools(queries, pool, exclude_seen)
        )
        return replace(trial, rating_errors=errors_of_ratings(bundle, cases))

    @classmethod
    def retrieving(cls, bundle: Bundle, cases: Cases, exclude_seen: ExcludeSeen, retrieve: Retrieve) -> "Trial":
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
        return cls(bundle, cases, exclude_seen, seen, last, disliked, Pools(items, logits, sizes), profiles, sources)

    @property
    def pool(self) -> int:
        return int(self.pools.items.shape[1])

    def narrowed(self, pool: int) -> "Trial":
        """The same with smaller pools."""
        if pool >= self.pool:
            return self
        items, logits = self.pools.items[:, :pool].copy(), self.pools.logits[:, :pool].copy()
        return replace(self, pools=Pools(items, logits, np.minimum(self.pools.sizes, pool)))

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
        hidden = items_to_hide(self.histories, self.last, self.disliked, self.exclude_seen)
        return baseline_lists(self.bundle, self.histories, hidden, count)

    def ranks(self, terms: Terms, xs: Array) -> tuple[Mask, Array]:
        """Which targets are in their pools, and for those the rank at each x, counting from 0."""
        found = self.target_places != MISSED
        cases, places = self.judge.target_cases[found], self.target_places[found]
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
