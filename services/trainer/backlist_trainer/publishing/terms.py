"""Gives a bundle what ranks its items beside the method: the terms that help, a temperature, and exposure prices."""

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.terms import REPEAT_FEATURES, NeighbourTerm
from backlist.core.arrays import Ragged
from backlist.core.choices import Kind
from backlist_ranker.pipeline import Ranker
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.dataset.events import EventLog
from backlist_trainer.publishing.exact import ExactIndex
from backlist_trainer.terms.content import fit_content
from backlist_trainer.terms.features import features
from backlist_trainer.terms.prices import exposure_prices, novelty, typical_subjects
from backlist_trainer.terms.repeats import has_repeats, repeat_term, repeat_weights
from backlist_trainer.terms.sessions import choose_session_weight
from backlist_trainer.terms.weights import Weights, choose_weights

# There is no index yet, so each query is scored against every item. A large catalogue gets fewer queries.
_SCORES, _FEWEST_QUERIES = 6 * 10**8, 2000
_MOST_CASES, _MOST_TARGETS, _MOST_SUBJECTS = 10_000, 30_000, 20_000


def weigh_terms(
    bundle: Bundle, index: ExactIndex, cases: Cases, neighbours: NeighbourTerm | None, scores_are_logits: bool
) -> None:
    """Adds the terms that help on these cases, and fits the temperature. Without neighbours, no term is tried."""
    sample = trial_cases(bundle, cases)
    if not len(sample) or (scores_are_logits and not neighbours):
        return
    content = fit_content(bundle.catalogue) if neighbours else None
    weights, temperature = choose_weights(features(Ranker(bundle, index=index), sample, neighbours, content))
    weights.apply(bundle, neighbours, content)
    if weights != Weights() or not scores_are_logits:
        bundle.amend_ranking(temperature=temperature)


def weigh_pasts(bundle: Bundle, index: ExactIndex, kinds: dict[Kind, Cases], log: EventLog) -> None:
    """Chooses how much a session weighs against a past, and adds the repeat term if users return to their items."""
    index.offsets, queries = bundle.item_offsets(), _queries(bundle, _MOST_CASES // 2)
    dislikes_below = bundle.manifest.dislikes_below
    samples = {kind: own.without_dislikes(dislikes_below).sample(queries, _MOST_TARGETS) for kind, own in kinds.items()}
    choose_session_weight(bundle, index, samples.get("both"))
    situations: tuple[Kind, ...] = ("user", "both")
    if telling := [kind for kind in situations if kind in samples and has_repeats(bundle, samples[kind])]:
        weights = np.zeros((len(situations), len(REPEAT_FEATURES)), np.float32)
        bundle.repeat_term = repeat_term(bundle, log, weights)
        fitted = [repeat_weights(Ranker(bundle, index=index), samples[kind]) for kind in telling]
        # Under a user method, one situation's weights may serve both. A session network is far surer of itself with
        # a session than without, so a situation that has no evidence of its own is left to it.
        weights[list(map(situations.index, telling)) if bundle.audience == "sessions" else slice(None)] = fitted


def copy_terms(bundle: Bundle, like: Bundle, neighbours: NeighbourTerm | None, log: EventLog) -> None:
    """Adds the terms that another fit of the same run has, with its weights and its temperature."""
    Weights.of(like).apply(bundle, neighbours, like.content_term and fit_content(bundle.catalogue))
    if like.repeat_term:
        bundle.repeat_term = repeat_term(bundle, log, like.repeat_term.weights)
    ranking = like.manifest.ranking
    bundle.amend_ranking(temperature=ranking.temperature, session_weight=ranking.session_weight)


def price_exposure(bundle: Bundle, index: ExactIndex, histories: Ragged) -> None:
    """Puts exposure prices into the items' novelty, and that into the index."""
    index.offsets = bundle.item_offsets()
    subjects = typical_subjects(bundle, histories, _queries(bundle, _MOST_SUBJECTS))
    bundle.long_tail.novelty = novelty(bundle.catalogue, exposure_prices(Ranker(bundle, index=index), subjects))
    index.offsets = bundle.item_offsets()


def trial_cases(bundle: Bundle, cases: Cases) -> Cases:
    """Returns as many of the cases as exact search can afford."""
    return cases.without_dislikes(bundle.manifest.dislikes_below).sample(_queries(bundle, _MOST_CASES), _MOST_TARGETS)


def _queries(bundle: Bundle, most: int) -> int:
    return int(np.clip(_SCORES // bundle.catalogue.live_count, _FEWEST_QUERIES, most))
