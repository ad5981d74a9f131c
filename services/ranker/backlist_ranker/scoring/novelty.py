"""Gives each item of a pool the two numbers that the dial mixes: its share of the relevance, and its novelty."""

from dataclasses import dataclass

import numpy as np

from backlist.bundle import Bundle
from backlist.core import novelty
from backlist.core.arrays import Floats, Ints
from backlist.core.choices import Scoring
from backlist.core.kernels import kernel
from backlist_ranker.scoring.relevance import ScoredCandidates


@dataclass(slots=True)
class ScoreTerms:
    """Holds each pooled item's relevance p and novelty n. Every field is [queries, pool]."""

    relevance: Floats  # The softmax within the pool.
    novelty: Floats
    relevance_term: Floats  # ln(100 p)
    novelty_term: Floats  # ln(100 n)


class NoveltyScorer:
    """Applies the three scorings of docs/dial.md. An item's novelty is relative to the live items."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        catalogue, live = bundle.catalogue, bundle.catalogue.live

        def for_all_items(of_live: Floats) -> Floats:
            values = np.ones(len(live), np.float32)
            values[live] = of_live
            return values

        self._scales = for_all_items(novelty.rarity_scale(catalogue.rarities[live], bundle.manifest.ranking.power))
        self._by_item = {
            "novelty": for_all_items(novelty.min_max_novelty(catalogue.clicks[live])),
            "long_tail": bundle.long_tail.novelty,
        }

    def values(self, items: Ints, profiles: Floats, scoring: Scoring) -> Floats:
        """Returns the novelty of items, [queries, items]. `profiles` is [queries, 2], as in `Queries`."""
        if scoring != "personalized":
            return self._by_item[scoring].take(items)
        mean, spread, width = profiles[:, :1], profiles[:, 1:], self._bundle.manifest.ranking.width
        match = novelty.rarity_match(self._bundle.catalogue.rarities[items], mean, spread, width)
        values: Floats = np.maximum(self._scales[items] * match, np.float32(novelty.NOVELTY_FLOOR))
        return values

    def terms(self, pool: ScoredCandidates, profiles: Floats, scoring: Scoring) -> ScoreTerms:
        """Scores the pools."""
        values = self.values(pool.items, profiles, scoring)
        shares, log_percents = _softmax(pool.logits, pool.sizes, self.temperature)
        return ScoreTerms(shares, values, log_percents, np.log(100 * values))

    @property
    def temperature(self) -> float:
        """What a logit is divided by before the softmax."""
        return self._bundle.manifest.ranking.temperature


@kernel
def _softmax(logits: Floats, sizes: Ints, temperature: float) -> tuple[Floats, Floats]:
    shares, log_percents = np.zeros(logits.shape, np.float32), np.zeros(logits.shape, np.float32)
    for row in range(len(logits)):
        total = 0.0
        for place in range(sizes[row]):
            log_percents[row, place] = (logits[row, place] - logits[row, 0]) / temperature
            shares[row, place] = np.exp(log_percents[row, place])
            total += shares[row, place]
        shift = np.log(100 / total)
        for place in range(sizes[row]):
            shares[row, place] /= total
            log_percents[row, place] += shift
    return shares, log_percents
