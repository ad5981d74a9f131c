"""Judges lists against what the subjects went on to choose. Popularity always comes from training data."""

from functools import cached_property
from typing import Any, Protocol

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.metrics import Headline, ListFigures, RatingErrors
from backlist.core import novelty
from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged, offsets_of
from backlist.core.histories import weighted_sums
from backlist.core.ids import UNKNOWN
from backlist.core.kernels import kernel
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.dataset.events import category_matrix
from backlist_trainer.evaluation.statistics import Z_95, standard_error

MISSED = np.iinfo(np.int16).max
# An item is well shown if it is in at least this many lists.
_WELL_SHOWN = 5


class Listed(Protocol):
    """Has a list for each case: the first `sizes[row]` entries of `items[row]`."""

    items: Ints
    sizes: Ints


class ListMetrics:
    """Measures any lists that were made for one set of cases."""

    def __init__(self, bundle: Bundle, cases: Cases, histories: Ragged) -> None:
        self._bundle, self._histories = bundle, histories
        self._catalogue = bundle.catalogue
        self.cases = cases
        self.target_cases = cases.targets.row_of_value
        self.target_groups = cases.groups[self.target_cases]
        self.clicks = bundle.catalogue.clicks
        self.tail = bundle.catalogue.tail
        # An item that training never saw is as far down the tail as can be.
        self.tail_targets = self.tail[cases.targets.values] | (cases.targets.values == UNKNOWN)
        self.new_targets = bundle.catalogue.new[cases.targets.values] & (cases.targets.values != UNKNOWN)

    def ranks(self, lists: Listed) -> Ints:
        """Returns each target's place in its list, counting from 0, or MISSED."""
        return places(lists, self.cases.targets)

    def hits(self, lists: Listed) -> Mask:
        """Flags the targets that are in their lists."""
        hits: Mask = self.ranks(lists) != MISSED
        return hits

    def exposure(self, lists: Listed) -> Ints:
        """Counts the lists that each item is in."""
        return _exposure(lists.items, lists.sizes, len(self._catalogue))

    def headline(self, lists: Listed) -> Headline:
        """Measures the hit rate, the tail share and the coverage."""
        exposure = self.exposure(lists)
        return Headline(
            hit_rate=float(self.hits(lists).mean()),
            tail_share=_mean(self.tail, exposure),
            coverage=int(np.count_nonzero(exposure)) / self._catalogue.live_count,
        )

    def min_max_novelty(self, lists: Listed) -> float:
        """Returns the listed items' mean novelty by the published rule."""
        live = self._catalogue.live
        return _mean(1 - novelty.min_max_scaled(self.clicks[live]), self.exposure(lists)[live])

    def accuracy(self, lists: Listed) -> ListFigures:
        """Measures the headline figures and the ranking metrics, with their margins."""
        ranks, cases = self.ranks(lists), self.target_cases
        hits, wanted, count = ranks != MISSED, self.cases.targets.lengths, lists.items.shape[1]
        found = np.bincount(cases, hits)
        first = np.minimum.reduceat(ranks, self.cases.targets.offsets[:-1])
        ideal = np.cumsum(_discounts(np.arange(count)))[np.minimum(wanted, count) - 1]
        by_case = {
            "mrr": (first != MISSED) / (first + 1),
            "ndcg": np.bincount(cases, hits * _discounts(ranks)) / ideal,
            "recall": found / wanted,
        }
        precision, recall = float(found.mean() / count), float(by_case["recall"].mean())
        tail_shares, exposure = _row_means(lists, self.tail), self.exposure(lists)
        margins = {name: Z_95 * standard_error(values, self.cases.groups) for name, values in by_case.items()}
        return ListFigures(
            **dict(self.headline(lists)),
            mrr=float(by_case["mrr"].mean()),
            ndcg=float(by_case["ndcg"].mean()),
            recall=recall,
            precision=precision,
            f_measure=2 * precision * recall / (precision + recall or 1),
            tail_hits=int(hits[self.tail_targets].sum()),
            tail_hit_rate=float(hits[self.tail_targets].sum() / max(self.tail_targets.sum(), 1)),
            hit_rate_margin=Z_95 * standard_error(hits, self.target_groups),
            tail_share_margin=Z_95 * standard_error(tail_shares, self.cases.groups),
            mrr_margin=margins["mrr"],
            ndcg_margin=margins["ndcg"],
            rare_half_share=_mean(self._rare_half, exposure),
            well_shown_share=float(np.mean(exposure[self._catalogue.live] >= _WELL_SHOWN)),
            gini=gini(exposure[self._catalogue.live]),
            recall_margin=margins["recall"],
            **self._of_new_items(hits, exposure),
        )

    def everything(self, lists: Listed, known: Mask | None = None) -> ListFigures:
        """Measures accuracy and every kind of novelty. `known` flags the items that people know from elsewhere."""
        exposure, catalogue = self.exposure(lists), self._catalogue
        reach, rarities = np.maximum(catalogue.reach, 1), catalogue.rarities
        unseen_chance = 1 - np.exp(-rarities)
        discounts = _discounts(np.arange(lists.items.shape[1])) * _filled(lists)
        histories = self._histories
        nearest, repeats = _nearest(lists.items, lists.sizes, histories.values, histories.offsets, self._features)
        with_history = (histories.lengths > 0) & (lists.sizes > 0)
        own_rarity = np.bincount(histories.row_of_value, rarities[histories.values], len(histories))
        gaps = np.abs(_row_means(lists, rarities) - own_rarity / np.maximum(histories.lengths, 1))
        redundancy = _mean(self._similarity_within(lists), lists.sizes > 1)
        return ListFigures(
            **self.accuracy(lists).model_dump(),
            mean_popularity=_mean(reach, exposure),
            intra_list_distance=1 - redundancy,
            **({} if known is None else {"unheard_share": _mean(~known, exposure)}),
            min_max_novelty=self.min_max_novelty(lists),
            unseen_share=float(1 - repeats.sum() / max(int(lists.sizes.sum()), 1)),
            history_distance=_mean(1 - nearest, with_history),
            log_popularity=_mean(np.log2(reach), exposure),
            self_information=_mean(rarities / np.log(2), exposure),
            unpopularity=_mean(unseen_chance, exposure),
            popularity_gap=_mean(gaps, with_history),
            redundancy=redundancy,
            discounted_novelty=_mean(
                (discounts * unseen_chance[lists.items]).sum(1) / np.maximum(discounts.sum(1), 1), lists.sizes > 0
            ),
        )

    def _of_new_items(self, hits: Mask, exposure: Ints) -> dict[str, Any]:
        if not self._catalogue.new.any():
            return {}
        known = (self.cases.targets.values != UNKNOWN) & ~self.new_targets
        return {
            "new_item_share": _mean(self._catalogue.new, exposure),
            "new_item_hit_rate": _mean(hits, self.new_targets),
            "known_item_hit_rate": _mean(hits, known),
        }

    def _similarity_within(self, lists: Listed) -> Array:
        """The mean cosine of each list's pairs: the square of the list's sum holds every pair twice."""
        features, sizes, items = self._features, lists.sizes, lists.items[_filled(lists)]
        sums = weighted_sums(items, offsets_of(sizes), np.ones(len(items), np.float32), features)
        pairs = np.vecdot(sums, sums) - sizes * _row_means(lists, np.vecdot(features, features))
        similarity: Array = pairs / np.maximum(sizes * (sizes - 1), 1)
        return similarity

    @cached_property
    def _rare_half(self) -> Mask:
        """Flags the less popular half of the live items."""
        return self._catalogue.beyond(head_share=0.5)

    @cached_property
    def _features(self) -> Floats:
        """Unit vectors, by which items are near or far: their categories if there are any, else the model's own."""
        bundle = self._bundle
        features = category_matrix(bundle.catalogue.attributes, len(self.clicks))
        if not features.size:
            features = bundle.items.vectors * bundle.items.similarity_weights
        units: Array = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), np.float32(1e-12))
        return units


def places(lists: Listed, targets: Ragged) -> Ints:
    """Returns each target's place in the list of its row, counting from 0, or MISSED."""
    return _places(lists.items, lists.sizes, targets.row_of_value, targets.values)


def gini(exposure: Array) -> float:
    """Returns the Gini index: 0 if every item is shown as often as any other, and 1 if only one is ever shown."""
    count = len(exposure)
    weights = 2 * np.arange(count) + 1 - count
    return float(weights @ np.sort(exposure) / max(exposure.sum() * (count - 1), 1))


def sacrifice_ratio(base: Headline, other: Headline) -> float | None:
    """Returns the relative loss of hits for each relative gain in tail share, or None without a gain."""
    if not (other.tail_share > base.tail_share > 0 and base.hit_rate):
        return None
    return (1 - other.hit_rate / base.hit_rate) / (other.tail_share / base.tail_share - 1)


def rating_errors(predicted: Array, actual: Array) -> RatingErrors | None:
    """Measures the errors where there is an actual rating, or returns None if there is none."""
    errors = (predicted - actual)[~np.isnan(actual)].astype(np.float64)
    if not len(errors):
        return None
    return RatingErrors(mae=float(np.abs(errors).mean()), rmse=float(np.sqrt(np.square(errors).mean())))


def _discounts(ranks: Ints) -> Array:
    discounts: Array = 1 / np.log2(ranks + 2)
    return discounts


def _filled(lists: Listed) -> Mask:
    mask: Mask = np.arange(lists.items.shape[1]) < lists.sizes[:, np.newaxis]
    return mask


def _row_means(lists: Listed, by_item: Array) -> Array:
    means: Array = (by_item[lists.items] * _filled(lists)).sum(1) / np.maximum(lists.sizes, 1)
    return means


def _mean(values: Array, weights: Array) -> float:
    return float(values.astype(np.float64) @ weights / max(weights.sum(), 1))


@kernel
def _places(items: Ints, sizes: Ints, rows: Ints, wanted: Ints) -> Ints:
    places = np.full(len(rows), MISSED, np.int64)
    for target in range(len(rows)):
        for place in range(sizes[rows[target]]):
            if items[rows[target], place] == wanted[target]:
                places[target] = place
    return places


@kernel
def _exposure(items: Ints, sizes: Ints, catalogue_size: int) -> Ints:
    counts = np.zeros(catalogue_size, np.int64)
    for row in range(len(items)):
        for place in range(sizes[row]):
            counts[items[row, place]] += 1
    return counts


@kernel
def _nearest(items: Ints, sizes: Ints, histories: Ints, offsets: Ints, features: Floats) -> tuple[Array, Ints]:
    """For each list: its items' mean cosine with their nearest in the history, and how many of them are in it."""
    nearest, repeats = np.zeros(len(items)), np.zeros(len(items), np.int64)
    for row in range(len(items)):
        for item in items[row, : sizes[row]]:
            best, repeated = np.float32(-1), False
            for earlier in histories[offsets[row] : offsets[row + 1]]:
                cosine = np.float32(0)
                for dimension in range(features.shape[1]):
                    cosine += features[item, dimension] * features[earlier, dimension]
                best, repeated = max(best, cosine), repeated or earlier == item
            nearest[row] += best / sizes[row]
            repeats[row] += repeated
    return nearest, repeats
