"""Sets how much exposure items with few events or none get, by a bias that validation chooses."""

import math
from dataclasses import replace

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.terms import PopularityTerm
from backlist.bundle.upkeep import BiasCurve
from backlist.core.arrays import Array, Floats, Mask
from backlist.core.novelty import log_clicks
from backlist.limits import DEFAULT_COUNT
from backlist_ranker.candidates.spreading import SparseRows
from backlist_ranker.scoring.relevance import ScoredCandidates
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.evaluation.metrics import MISSED, places
from backlist_trainer.fitting.settings import NEW_ITEM_SHARE
from backlist_trainer.terms.content import FEW_CLICKS, content_scales
from backlist_trainer.terms.donors import borrow, content_donors, has_donors

# The trial makes this share of the items new. It needs a few of them.
_TRIAL_SHARE, _FEWEST_ITEMS = 0.1, 5
# They may get these parts of their fair share of the slots: the largest that costs at most this share of the hits.
_EXPOSURES, MOST_LOSS = (0.1, 0.2, 0.4, 0.6, 0.8, 1.0), 0.02


def new_item_share(bundle: Bundle) -> float:
    """Returns about the largest share of the slots that new items may take. Format 1 has no such setting."""
    return float(bundle.manifest.settings.get("new_item_share", NEW_ITEM_SHARE))


def popularity_term(bundle: Bundle, trend_changes: Array | float = 0.0) -> PopularityTerm | None:
    """Returns each item's bias for the catalogue as it now is, or None if all are 0."""
    catalogue, listing = bundle.catalogue, bundle.listing
    assert listing is not None
    weight, logs = bundle.popularity_term.weight if bundle.popularity_term else 0.0, log_clicks(catalogue.clicks)
    biases, is_learned = weight * logs, np.arange(len(logs)) < listing.learned
    # However many they are, new items get no more than their share, and with the young ones no more than twice that.
    share, live, new = new_item_share(bundle), catalogue.live_count, int(catalogue.new.sum())
    borrowing = int((listing.borrowing & catalogue.live).sum())
    # An exposure is a part of a known item's, so it is the odds of new to known items that count.
    allowed = min(share * (live - new) / max((1 - share) * new, 1e-9), 2 * share * live / max(borrowing, 1)) or 1
    # Without a trial, a new item starts as one with a single click does.
    untried = [(1.0, weight * (logs[0] - math.log(max(catalogue.clicks[0], 1))))]
    for rows, curve in (
        (~is_learned, listing.new_item_biases),
        (is_learned & listing.borrowing, listing.young_item_biases),
    ):
        exposures, tried = zip(*curve or untried, strict=True)
        beyond_trial = bundle.manifest.ranking.temperature * min(math.log(allowed / exposures[0]), 0)
        biases[rows] = np.interp(allowed, exposures, tried) + beyond_trial
        biases[rows] += max(weight, 0) * np.log(np.maximum(catalogue.clicks[rows] / FEW_CLICKS, 1))
    biases = (biases + trend_changes).astype(np.float32)
    return PopularityTerm(weight=weight, biases=biases) if biases.any() else None


def as_if_new(bundle: Bundle, tokens: SparseRows) -> tuple[Bundle, Mask] | None:
    """Returns a copy that has forgotten all it learned of a random few items, and flags those.

    It is None if too few items have content by which to find donors.
    """
    catalogue = bundle.catalogue
    drawn = catalogue.live & (np.random.default_rng(0).random(len(catalogue)) < _TRIAL_SHARE)
    drawn = has_donors(donors := content_donors(tokens, drawn, catalogue.clicks * ~drawn, bundle.items))
    if np.count_nonzero(drawn) < _FEWEST_ITEMS:
        return None
    trial = bundle.padded("items", len(catalogue))
    borrow(trial, rows := np.flatnonzero(drawn), donors.take(rows))
    if term := trial.neighbour_term:
        kept = ~(drawn[term.items.values] | drawn[term.items.row_of_value])
        trial.neighbour_term = replace(term, items=term.items.where(kept), strengths=term.strengths[kept])
    if trial.content_term:
        trial.content_term.scales = content_scales(catalogue.clicks * ~drawn)
    if trial.popularity_term:
        trial.popularity_term.biases[drawn] = 0
    return trial, drawn


class Contest:
    """Works out the lists at any bias of some contenders, from each case's best of them and best of the others."""

    def __init__(self, others: ScoredCandidates, contenders: ScoredCandidates, cases: Cases, fair_share: float) -> None:
        """At `fair_share` of the slots, a contender is shown as often as the average item."""
        # Above each of these biases, one more contender takes another item's slot.
        with np.errstate(invalid="ignore"):
            gaps = _logits(others)[:, ::-1] - _logits(contenders)
        thresholds, owners = np.where(np.isnan(gaps), np.inf, gaps), cases.targets.row_of_value
        self._biases = np.quantile(thresholds, fair_share * np.array(_EXPOSURES), method="lower").tolist()
        of_others, of_contenders = (places(own, cases.targets) for own in (others, contenders))
        last = DEFAULT_COUNT - 1
        self._lost = np.where(of_others == MISSED, -np.inf, thresholds[owners, last - of_others.clip(0, last)])
        self._gained = np.where(of_contenders == MISSED, np.inf, thresholds[owners, of_contenders.clip(0, last)])

    def hits(self, bias: float) -> Mask:
        """Flags the targets that are listed at this bias."""
        hits: Mask = (self._lost >= bias) | (self._gained < bias)
        return hits

    def curve(self, at_least: float = 0.0) -> BiasCurve:
        """Returns the exposures up to the highest that costs next to nothing, or else up to `at_least`."""
        points = [pair for pair in zip(_EXPOSURES, self._biases, strict=True) if math.isfinite(pair[1])]
        hits = [int(self.hits(bias).sum()) for _, bias in points]
        good = [exposure for (exposure, _), own in zip(points, hits, strict=True) if own >= (1 - MOST_LOSS) * max(hits)]
        return [point for point in points if point[0] <= max([at_least, *good])]


def _logits(pools: ScoredCandidates) -> Floats:
    return np.where(pools.filled, pools.logits, -np.inf)
