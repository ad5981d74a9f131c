"""The novelty dial. An item of relevance p and novelty n scores `(100 p)^(1 + x) * (100 n)^(1 - x)`."""

from dataclasses import dataclass

import numpy as np

from backlist.core import novelty
from backlist.core.arrays import Array, Floats, Ints, kernel
from backlist.bundle import Bundle
from backlist.bundle.manifest import Scoring
from backlist.core.topk import push, sort_heap
from backlist_ranker.candidates.retrieval import ScoredCandidates


@dataclass(slots=True)
class ScoreTerms:
    """Beside a pool's items: p and n, and the logarithms of 100 p and 100 n."""

    relevance: Floats
    novelty: Floats
    relevance_term: Floats
    novelty_term: Floats


class Scorer:
    def __init__(self, bundle: Bundle) -> None:
        manifest = bundle.manifest
        clicks = bundle.arrays["item_clicks"][: manifest.live_items]
        self._bundle, self._width = bundle, manifest.ranking.width
        self._rarities = bundle.arrays["item_rarities"][: manifest.live_items]
        self._scales = novelty.rarity_scale(self._rarities, manifest.ranking.power)
        self._by_item = {
            "novelty": novelty.min_max_novelty(clicks),
            "long_tail": novelty.long_tail_novelty(clicks, bundle.tail[: manifest.live_items]),
        }

    def terms(self, pools: ScoredCandidates, profiles: Floats, scoring: Scoring) -> ScoreTerms:
        if scoring == "personalized":
            mean, spread = profiles[:, :1], profiles[:, 1:]
            match = novelty.rarity_match(self._rarities[pools.items], mean, spread, self._width)
            values = np.maximum(self._scales[pools.items] * match, np.float32(novelty.NOVELTY_FLOOR))
        else:
            values = self._by_item[scoring].take(pools.items)
        shares, log_percents = _softmax(pools.logits, pools.sizes, self._bundle.manifest.ranking.temperature)
        return ScoreTerms(shares, values, log_percents, np.log(100 * values))


def select(pools: ScoredCandidates, terms: ScoreTerms, xs: Array, count: int, by_relevance: bool) -> tuple[Ints, Floats]:
    """Each pool's best `count` items, and their scores, relevance and novelty. Ties go to the more relevant."""
    arrays = (terms.relevance, terms.novelty, terms.relevance_term, terms.novelty_term)
    return _select(pools.items, pools.sizes, arrays, xs, count, by_relevance)


def ranks_by_x(terms: ScoreTerms, sizes: Ints, rows: Ints, places: Ints, xs: Array) -> Array:
    """Where `select` would put each (row, place) at each x, counting from 0, without building the lists."""
    return _ranks_by_x(terms.relevance_term, terms.novelty_term, sizes, rows, places, xs)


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


@kernel
def _mix(relevance_terms: Floats, novelty_terms: Floats, row: int, size: int, x: float, keys: Array) -> None:
    for place in range(size):
        keys[place] = (1 + x) * relevance_terms[row, place] + (1 - x) * novelty_terms[row, place]


@kernel
def _rank(keys: Array, size: int, place: int) -> int:
    ahead = 0
    for other in range(size):
        ahead += (keys[other] > keys[place]) | ((keys[other] == keys[place]) & (other < place))
    return ahead


@kernel
def _select(
    pools: Ints, sizes: Ints, terms: tuple[Floats, Floats, Floats, Floats], xs: Array, count: int, by_relevance: bool
) -> tuple[Ints, Floats]:
    relevance, novelties, relevance_terms, novelty_terms = terms
    items, numbers = np.zeros((len(sizes), count), np.int64), np.zeros((3, len(sizes), count), np.float32)
    keys, places, best = np.empty(pools.shape[1], np.float32), np.empty(count, np.int64), np.empty(count, np.float32)
    for row in range(len(sizes)):
        _mix(relevance_terms, novelty_terms, row, sizes[row], xs[row], keys)
        chosen = 0
        for place in range(sizes[row]):
            chosen = push(places, best, chosen, place, keys[place])
        if by_relevance:
            places[:chosen].sort()
        else:
            sort_heap(places, best, chosen)
        for slot, place in enumerate(places[:chosen]):
            items[row, slot], numbers[0, row, slot] = pools[row, place], np.exp(keys[place])
            numbers[1, row, slot], numbers[2, row, slot] = relevance[row, place], novelties[row, place]
    return items, numbers


@kernel
def _ranks_by_x(
    relevance_terms: Floats, novelty_terms: Floats, sizes: Ints, rows: Ints, places: Ints, xs: Array
) -> Array:
    ranks = np.empty((len(rows), len(xs)), np.int16)
    keys = np.empty(relevance_terms.shape[1], np.float32)
    for target in range(len(rows)):
        size = sizes[rows[target]]
        for step in range(len(xs)):
            _mix(relevance_terms, novelty_terms, rows[target], size, xs[step], keys)
            ranks[target, step] = _rank(keys, size, places[target])
    return ranks
