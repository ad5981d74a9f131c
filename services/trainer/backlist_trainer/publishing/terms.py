"""Gives a bundle the neighbour, content and popularity terms that help it."""

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Ragged
from backlist_ranker.candidates.retrieval import Retriever
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.publishing.index import ExactIndex
from backlist_trainer.terms.content import fit_content
from backlist_trainer.terms.neighbours import fit_neighbours
from backlist_trainer.terms.weights import Weights, choose_weights

# Choosing the weights scores each case against every item, so a large catalogue gets fewer cases.
_SCORES, _FEWEST_CASES, _MOST_CASES, _MOST_TARGETS = 10**9, 2000, 10_000, 30_000


def add_terms(bundle: Bundle, histories: Ragged, cases: Cases, like: Bundle | None) -> None:
    """Fits the terms on the histories. Their weights are those of `like`, or else the best on the cases."""
    catalogue, weights = bundle.catalogue, Weights.of(like) if like else None
    content = fit_content(catalogue) if weights is None or weights.content else None
    neighbours = fit_neighbours(histories, len(catalogue)) if weights is None or weights.neighbours else None
    if weights is None:
        assert neighbours is not None
        vectors, live = bundle.items.vectors, np.flatnonzero(catalogue.live)
        index = ExactIndex(vectors if catalogue.live.all() else vectors[live], live)
        most = int(np.clip(_SCORES // len(live), _FEWEST_CASES, _MOST_CASES))
        sample = cases.without_dislikes(bundle.manifest.dislikes_below).sample(most, _MOST_TARGETS)
        retriever = Retriever(index, vectors, catalogue.recent_popularity)
        weights = choose_weights(bundle, retriever, sample, neighbours, content) if len(sample) else Weights()
    weights.apply(bundle, neighbours, content)
