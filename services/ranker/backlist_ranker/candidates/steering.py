"""Steers a search by the dial: how much novelty it adds to the inner products, and how deep it must then go."""

from typing import NamedTuple

from backlist.bundle import Bundle
from backlist_ranker.candidates.index import Index

# The index's codes blur items more as the tilt grows, so below this x a search goes deeper.
DEEPER_BELOW_X, _MOST_DEEPENING = 0.25, 4
# Going deeper stops at this many candidates, so that a large pool costs about what admission expects of it.
_DEEPEST = 900
# The index and the terms each propose by a part of the relevance, so each takes only a part of the tilt.
# With the whole of it, both would pass over the items that only the parts' sum lifts.
_INDEX_SHARE, _TERMS_SHARE = 0.6, 0.5


class Tilt(NamedTuple):
    """Weighs an item's two offsets. A search ranks by the inner product plus these."""

    bias: float = 1.0
    novelty: float = 0.0  # In the method's units, for each unit of log novelty.

    def for_terms(self) -> Tilt:
        """Returns the part by which a term proposes."""
        return Tilt(_TERMS_SHARE * self.bias, _TERMS_SHARE * self.novelty)


PLAIN = Tilt(0.0, 0.0)


class Steering:
    """Turns an x into one bundle's tilts and numbers of candidates."""

    def __init__(self, bundle: Bundle, index: Index) -> None:
        self._index, self._searches = index, bundle.long_tail.indexed
        self._temperature = bundle.manifest.ranking.temperature
        self._index_share = _INDEX_SHARE if bundle.has_proposing_terms else 1.0

    def tilt(self, x: float) -> Tilt:
        """Returns the tilt under which logits put items in the order of the dial's score at x."""
        return Tilt(1.0, self._weight(x) * self._temperature)

    def for_index(self, tilt: Tilt) -> Tilt:
        """Returns the part of a tilt by which the index proposes."""
        return Tilt(self._index_share * tilt.bias, self._index_share * tilt.novelty)

    def depth(self, wanted: int, x: float) -> int:
        """Returns how many candidates to ask the index for, to have the best `wanted` at x."""
        return _deepened(wanted, min(self._weight(x) / _novelty_weight(DEEPER_BELOW_X), _MOST_DEEPENING))

    def proposals(self, pool: int, x: float) -> int:
        """Returns how many candidates each term adds. Training sets that along with the index's effort."""
        return _deepened(pool, (1 + self._index.oversample / 2) * min(1 + self._weight(x), _MOST_DEEPENING))

    def _weight(self, x: float) -> float:
        return _novelty_weight(x) if self._searches else 0.0


def _novelty_weight(x: float) -> float:
    """Returns t, for which the dial's score at x puts items in the order of `ln relevance + t ln novelty`."""
    return (1 - x) / max(1 + x, 1e-3)


def _deepened(count: int, factor: float) -> int:
    return max(count, min(round(count * factor), _DEEPEST))
