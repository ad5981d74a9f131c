"""The papers' other protocol: each target is ranked among a few items that its subject never chose."""

from dataclasses import replace

import numpy as np

from backlist.core.arrays import Ints, Ragged, kernel
from backlist.core.queries import UNKNOWN, Queries
from backlist.bundle import Bundle
from backlist.errors import InputError
from backlist.core.histories import Histories
from backlist_ranker.pipeline import Ranker
from backlist_ranker.candidates.retrieval import ScoredCandidates
from backlist_trainer.evaluation.predictions import Predictions, errors_of_ratings
from backlist_trainer.dataset.splits import Cases


def sample_negatives(bundle: Bundle, cases: Cases, count: int, seed: int = 0) -> Ints:
    """For each target, distinct live items that are neither in its subject's history nor among its targets."""
    seen, targets = Histories(bundle).seen(cases.subjects)[0], cases.targets
    taken = seen.beside(targets.where(targets.values != UNKNOWN)).distinct()
    taken = taken.where(taken.values < bundle.manifest.live_items)
    if bundle.manifest.live_items - taken.lengths.max() < count:
        raise InputError(f"there are not {count} unseen items to sample for every subject")
    return _sample(
        taken.values,
        taken.offsets,
        targets.row_of_value,
        bundle.manifest.live_items,
        count,
        np.random.default_rng(seed),
    )


def sampled_predictions(bundle: Bundle, cases: Cases, negatives: Ints) -> Predictions:
    """A case for each target, whose pool is that target and its row of `negatives`."""
    owners, targets = cases.targets.row_of_value, cases.targets.values
    single = Cases(
        cases.subjects.take(owners), Ragged(targets, np.arange(len(targets) + 1)), cases.groups[owners], cases.ratings
    )
    candidates = np.column_stack([negatives, np.where(targets < bundle.manifest.live_items, targets, UNKNOWN)])

    def retrieve(ranker: Ranker, queries: Queries, rows: Ints) -> ScoredCandidates:
        return ranker.pools_among(queries, candidates[rows])

    predictions = Predictions.retrieving(bundle, single, "none", retrieve)
    return replace(predictions, rating_errors=errors_of_ratings(bundle, cases), sampled=True)


@kernel
def _sample(taken: Ints, offsets: Ints, owners: Ints, items: int, count: int, random: np.random.Generator) -> Ints:
    negatives = np.empty((len(owners), count), np.int64)
    used_for = np.full(items, -1)
    for target, owner in enumerate(owners):
        for item in taken[offsets[owner] : offsets[owner + 1]]:
            used_for[item] = target
        drawn = 0
        while drawn < count:
            item = int(random.random() * items)
            if used_for[item] != target:
                used_for[item], negatives[target, drawn] = target, item
                drawn += 1
    return negatives
