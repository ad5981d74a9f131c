"""The papers' other protocol: each target is ranked among a few items that its subject never chose."""

from dataclasses import replace

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Ints, Ragged
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Queries
from backlist.errors import InputError
from backlist_ranker.pipeline import Ranker
from backlist_ranker.scoring.relevance import ScoredCandidates
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.dataset.sampling import sorted_rows, unseen_items
from backlist_trainer.evaluation.predictions import Predictions, errors_of_ratings


def sample_negatives(bundle: Bundle, cases: Cases, count: int, seed: int = 0) -> Ints:
    """Draws [targets, count] distinct live items that are neither a subject's history nor its targets."""
    seen, targets = bundle.histories.seen(cases.subjects)[0], cases.targets
    taken, live = seen.beside(targets.known()).distinct(), bundle.catalogue.live
    taken = sorted_rows(taken.where(live[taken.values]))
    if bundle.catalogue.live_count - taken.lengths.max() < count:
        raise InputError(f"there are not {count} unseen items to sample for every subject")
    random = np.random.default_rng(seed)
    return unseen_items(taken, targets.row_of_value, np.flatnonzero(live), count, random, distinct=True)


def sampled_predictions(bundle: Bundle, cases: Cases, negatives: Ints) -> Predictions:
    """Makes a case of each target, whose pool is that target and its row of `negatives`."""
    owners, targets = cases.targets.row_of_value, cases.targets.values
    single = Cases(
        cases.subjects.take(owners), Ragged(targets, np.arange(len(targets) + 1)), cases.groups[owners], cases.ratings
    )
    candidates = np.column_stack([negatives, np.where(bundle.catalogue.live[targets], targets, UNKNOWN)])

    def retrieve(ranker: Ranker, queries: Queries, rows: Ints) -> ScoredCandidates:
        return ranker.pool_among(queries, candidates[rows])

    predictions = Predictions.retrieving(bundle, single, "none", retrieve)
    return replace(predictions, rating_errors=errors_of_ratings(bundle, cases), sampled=True)
