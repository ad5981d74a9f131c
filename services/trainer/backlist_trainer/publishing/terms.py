"""Gives a bundle what ranks its items beside the method: the terms that help, a temperature, and exposure prices."""

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.terms import NeighbourTerm
from backlist.core.arrays import Ragged
from backlist_ranker.pipeline import Ranker
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.publishing.exact import ExactIndex
from backlist_trainer.terms.content import fit_content
from backlist_trainer.terms.features import features
from backlist_trainer.terms.prices import exposure_prices, novelty, typical_subjects
from backlist_trainer.terms.weights import Weights, choose_weights

# There is no index yet, so each query is scored against every item. A large catalogue gets fewer queries.
_SCORES, _FEWEST_QUERIES = 6 * 10**8, 2000
_MOST_CASES, _MOST_TARGETS, _MOST_SUBJECTS = 10_000, 30_000, 20_000


def weigh_terms(
    bundle: Bundle, index: ExactIndex, cases: Cases, neighbours: NeighbourTerm | None, scores_are_logits: bool
) -> None:
    """Adds the terms that help on these cases, and fits the temperature. Without neighbours, no term is tried."""
    sample = cases.without_dislikes(bundle.manifest.dislikes_below).sample(_queries(bundle, _MOST_CASES), _MOST_TARGETS)
    if not len(sample) or (scores_are_logits and not neighbours):
        return
    content = fit_content(bundle.catalogue) if neighbours else None
    weights, temperature = choose_weights(features(Ranker(bundle, index=index), sample, neighbours, content))
    weights.apply(bundle, neighbours, content)
    if weights != Weights() or not scores_are_logits:
        bundle.amend(ranking=bundle.manifest.ranking.model_copy(update={"temperature": temperature}))


def copy_terms(bundle: Bundle, like: Bundle, neighbours: NeighbourTerm | None) -> None:
    """Adds the terms that another fit of the same run has, with its weights and its temperature."""
    Weights.of(like).apply(bundle, neighbours, like.content_term and fit_content(bundle.catalogue))
    temperature = like.manifest.ranking.temperature
    bundle.amend(ranking=bundle.manifest.ranking.model_copy(update={"temperature": temperature}))


def price_exposure(bundle: Bundle, index: ExactIndex, histories: Ragged) -> None:
    """Puts exposure prices into the items' novelty, and that into the index."""
    index.offsets = bundle.item_offsets()
    subjects = typical_subjects(bundle, histories, _queries(bundle, _MOST_SUBJECTS))
    bundle.long_tail.novelty = novelty(bundle.catalogue, exposure_prices(Ranker(bundle, index=index), subjects))
    index.offsets = bundle.item_offsets()


def _queries(bundle: Bundle, most: int) -> int:
    return int(np.clip(_SCORES // bundle.catalogue.live_count, _FEWEST_QUERIES, most))
