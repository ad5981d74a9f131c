"""Works out each item's novelty under `LONG_TAIL`, from its clicks and from a price on its exposure.

By clicks alone, the dial would show everyone the same few tail items. An item that many lists hold gets dearer,
so the budget goes to others.
"""

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.catalogue import Catalogue
from backlist.core.arrays import Array, Floats, Ints, Ragged
from backlist.core.ids import UNKNOWN
from backlist.core.novelty import log_clicks
from backlist.core.queries import Subjects
from backlist.limits import DEFAULT_COUNT
from backlist_ranker.pipeline import Ranker
from backlist_trainer.batch.threads import EncodedSubjects

# The prices are those that settle at this x, for lists that are chosen from pools of this size.
_X, _POOL = 0.2, 100
_ROUNDS, _STEP = 8, 0.5
# Every item counts as shown this share of the mean, and this many times more. The latter keeps a small sample's
# luck out of the prices.
_BASE_SHARE, _BASE_SLOTS = 0.15, 1.0
_PRICE_WEIGHT, _CLICKS_WEIGHT = 0.5, 0.5


def novelty(catalogue: Catalogue, prices: Array | float = 0.0) -> Floats:
    """Returns each item's novelty, which is 1 for the most novel live item."""
    logs = -_CLICKS_WEIGHT * log_clicks(catalogue.clicks) - _PRICE_WEIGHT * prices
    values: Floats = np.exp(np.minimum(logs - logs[catalogue.live].max(), 0)).astype(np.float32)
    return values


def after_clicks(values: Floats, before: Ints, after: Ints) -> Floats:
    """Returns items' novelty once their clicks have grown. What all items have gained alike does not count."""
    growth = np.log(np.maximum(after, 1) / np.maximum(before, 1))
    growth = np.where(before > 0, growth - growth[before > 0].mean(), 0)
    changed: Floats = np.minimum(values * np.exp(-_CLICKS_WEIGHT * growth), 1).astype(np.float32)
    return changed


def typical_subjects(bundle: Bundle, histories: Ragged, count: int) -> Subjects:
    """Returns subjects like those that will ask: trained users, the starts of the latest sessions, or both."""
    random = np.random.default_rng(0)
    if bundle.audience == "users":
        return Subjects.of_users(np.sort(random.permutation(len(bundle.users))[:count]))
    users = random.permutation(len(bundle.users))[: count // 2]
    sessions = histories.take(np.arange(len(histories))[len(users) - count :])
    stops = sessions.offsets[:-1] + 1 + random.integers(sessions.lengths)
    starts = sessions.where(np.arange(len(sessions.values)) < stops[sessions.row_of_value])
    rows = Ragged(starts.values, np.pad(starts.offsets, (len(users), 0)))
    return Subjects.of_sessions(rows, np.pad(users, (0, len(starts)), constant_values=UNKNOWN))


def exposure_prices(ranker: Ranker, subjects: Subjects) -> Array:
    """Returns each item's price: the logarithm of how often it is listed, when all items are priced so."""
    bundle, ranking = ranker.bundle, ranker.bundle.manifest.ranking
    pools = EncodedSubjects.of(bundle, subjects).joined(
        lambda queries, _: ranker.pool(queries, _POOL, ranking.exclude_seen, x=_X)
    )
    prices = np.zeros(len(bundle.catalogue))
    for _ in range(_ROUNDS):
        bonuses = np.float32(ranker.steering.tilt(_X).novelty) * np.log(novelty(bundle.catalogue, prices))
        lists = pools.reordered(pools.logits + bonuses[pools.items], DEFAULT_COUNT).as_candidates()
        slots = np.bincount(lists.items.values, minlength=len(prices))
        base = _BASE_SHARE * slots.sum() / bundle.catalogue.live_count + _BASE_SLOTS
        prices += _STEP * (np.log1p(slots / base) - prices)
    return prices
