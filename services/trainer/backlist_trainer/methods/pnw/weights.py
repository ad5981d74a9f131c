"""The weights by which PNW favours the pairs whose chosen item is the more novel."""

import math

import numpy as np
import torch
from torch import Tensor

from backlist.core import novelty
from backlist_trainer.fitting.randomness import worker_random
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.pnw.settings import PnwSettings

_SAMPLED_PAIRS = 50_000
# At the paper's 0, a bestseller that once falls behind the tail never recovers, which can cost a tenth of the hits.
_LEAST_WEIGHT = 0.25


class NoveltyWeights:
    """Weighs BPR's pairs by personalised novelty. Users are rows of `Interactions`, and arguments broadcast."""

    def __init__(self, data: Interactions, settings: PnwSettings) -> None:
        self._settings, self._worker = settings, data.worker
        self.least = _LEAST_WEIGHT if settings.variant == "default" else 0.0
        tensor, rarities = data.worker.tensor, novelty.rarity(data.reach, data.population)
        self._rarities, self._scales = (tensor(rarities), tensor(novelty.rarity_scale(rarities, settings.power)))
        self._means, self._spreads = tensor(
            novelty.profiles(data.items.values, data.items.offsets, rarities, 0.0, 0.0, 0.0)
        ).T
        random = worker_random(settings.seed, 0, data.worker.rank)
        pairs = random.integers(len(data.items.values), size=_SAMPLED_PAIRS)
        users, others = (
            tensor(data.items.row_of_value[pairs]),
            tensor(random.choice(np.flatnonzero(data.reach), len(pairs))),
        )
        gaps = self.novelty(users, tensor(data.items.values[pairs])) - self.novelty(users, others)
        spread = data.worker.collectives.mean(float(gaps.var()), 1) ** 0.5
        self.gamma = settings.strength / (spread or math.inf) if settings.gamma is None else settings.gamma

    def novelty(self, users: Tensor, items: Tensor) -> Tensor:
        """Returns the paper's pi: an item's scaled rarity, times how well that rarity matches the user's taste."""
        settings, scales = self._settings, self._scales[items]
        if settings.parts == "scaling":
            return scales
        spreads = self._spreads[users]
        match: Tensor = novelty.rarity_match(
            self._rarities[items], self._means[users], spreads, settings.width, torch.exp
        )
        if settings.variant == "published":
            match = match / (settings.width * spreads * math.sqrt(2 * math.pi))  # The authors' code takes the density.
        return match if settings.parts == "matching" else scales * match

    def of_gaps(self, gaps: Tensor) -> Tensor:
        """Returns the weights of pairs whose chosen item is this much more novel than the other."""
        if self._settings.weighting == "batch":
            return (1 + (gaps - gaps.mean()) / (gaps.std(correction=0) + 1e-8)).clamp_min(self.least)
        return (1 + self.gamma * (self._settings.weighting == "gamma") * gaps).clamp_min(self.least)
