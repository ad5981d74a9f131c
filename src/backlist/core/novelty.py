"""How novel an item is: to everyone, and to one subject. Popularity comes from training data alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Mask
from backlist.core.kernels import kernel

# Keeps the most popular item's novelty, which is 0, out of the logarithm.
NOVELTY_FLOOR = 0.001
HEAD_SHARE = 0.2
MIN_SPREAD = 0.1
# The population counts for this many items of a history.
PRIOR_ITEMS = 0.3
# Keeps the trend of an item with few clicks near 0.
_PRIOR_CLICKS = 4


def min_max_scaled(values: Array) -> Floats:
    """Scales values to run from 0 to 1. Equal values all give 0."""
    extent = np.ptp(values)
    scaled: Floats = ((values - values.min()) / (extent or 1)).astype(np.float32)
    return scaled


def min_max_novelty(clicks: Array) -> Floats:
    """Returns each item's novelty by the published rule: one minus its min-max scaled clicks."""
    return np.maximum(1 - min_max_scaled(clicks), np.float32(NOVELTY_FLOOR))


def log_clicks(clicks: Array) -> Floats:
    """Returns the logarithm of each item's clicks, less its mean over the items that have any."""
    logs = np.log(np.maximum(clicks, 1))
    centred: Floats = (logs - logs.sum() / max(np.count_nonzero(clicks), 1)).astype(np.float32)
    return centred


def trend(recent: Array, clicks: Array) -> Array:
    """Returns the logarithm of each item's recent share of the clicks over its overall share."""
    ratios: Array = (recent * clicks.sum() / recent.sum() + _PRIOR_CLICKS) / (clicks + _PRIOR_CLICKS)
    return np.log(ratios)


def rarity(reach: Array, population: int) -> Floats:
    """Returns each item's inverse user frequency, ln(users / the item's users), which is PNW's theta."""
    theta: Floats = np.log(population / np.maximum(reach, 1)).astype(np.float32)
    return theta


def rarity_scale(rarities: Floats, power: float) -> Floats:
    """Returns PNW's t: 1 for the rarest items, and 0 for the most popular."""
    scale: Floats = 1 - min_max_scaled(-rarities)
    return scale ** np.float32(power)


def rarity_match(rarities: Any, mean: Any, spread: Any, width: float, exp: Callable[[Any], Any] = np.exp) -> Any:
    """Returns PNW's M, a Gaussian kernel around the subject's usual rarity. With torch's `exp` it takes tensors."""
    return exp((rarities - mean) ** 2 * (-0.5 / (width * spread) ** 2))


def tail_mask(clicks: Array, head_share: float = HEAD_SHARE) -> Mask:
    """Flags all but the most popular items: by default, all but a fifth."""
    tail = np.ones(len(clicks), bool)
    tail[np.argsort(-clicks, kind="stable")[: int(head_share * len(clicks))]] = False
    return tail


@kernel
def profiles(
    items: Ints, offsets: Ints, rarities: Floats, prior_mean: float, prior_spread: float, prior_items: float
) -> Floats:
    """Returns each history's mean and spread of rarity as [histories, 2], shrunk toward the population's."""
    result = np.empty((len(offsets) - 1, 2), np.float32)
    for row in range(len(result)):
        history = items[offsets[row] : offsets[row + 1]]
        total = squares = 0.0
        for item in history:
            total += rarities[item]
        for item in history:
            squares += (rarities[item] - total / len(history)) ** 2
        weight = max(len(history) + prior_items, 1e-9)
        result[row, 0] = (total + prior_items * prior_mean) / weight
        result[row, 1] = max(np.sqrt((squares + prior_items * prior_spread**2) / weight), MIN_SPREAD)
    return result
