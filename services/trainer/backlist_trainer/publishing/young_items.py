"""Tries on validation data how items fare that their content has placed: new ones, and young ones with few clicks."""

from dataclasses import replace

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Mask
from backlist.limits import DEFAULT_COUNT
from backlist_ranker.pipeline import Ranker
from backlist_ranker.scoring.relevance import ScoredCandidates
from backlist_trainer.batch.threads import EncodedSubjects
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.evaluation.metrics import MISSED, places
from backlist_trainer.publishing.assortment import listing_of
from backlist_trainer.publishing.exact import ExactIndex
from backlist_trainer.publishing.terms import trial_cases
from backlist_trainer.publishing.users import fold_in_trained_users
from backlist_trainer.terms.content import FEW_CLICKS, token_vectors
from backlist_trainer.terms.donors import blended, content_donors, has_donors
from backlist_trainer.terms.newness import MOST_LOSS, Contest, as_if_new, popularity_term

# The terms reorder the largest inner products, so a list's worth of those would miss some of the best.
_OVERSAMPLE = 6


def with_young_items(bundle: Bundle, cases: Cases, like: Bundle | None) -> Bundle:
    """Returns the bundle with the biases of new items, and with its young items placed and shown as new ones are.

    The young stay as the fit has them if that finds more. The final fit does as the validated one, `like`.
    """
    tokens, clicks, cases = token_vectors(bundle.catalogue), bundle.catalogue.clicks, trial_cases(bundle, cases)
    if like:
        new_curve, young_curve = listing_of(like).new_item_biases, listing_of(like).young_item_biases
    else:
        made = as_if_new(bundle, tokens) if len(cases) and len(tokens.values) else None
        new_curve, young_curve = _contest(*made, cases).curve() if made else [], []
    bundle.listing = listing = replace(listing_of(bundle), new_item_biases=new_curve)
    if not (young_curve if like else new_curve):
        return bundle
    donors = content_donors(tokens, clicks <= FEW_CLICKS, clicks, bundle.items)
    is_young, live = has_donors(donors), bundle.catalogue.live
    if not 0 < np.count_nonzero(is_young & live) < bundle.catalogue.live_count:
        return bundle
    trial = blended(bundle, donors)
    fold_in_trained_users(trial)
    trial.listing = replace(listing, young_item_biases=young_curve, borrowing=is_young)
    if like:
        return trial
    if term := trial.popularity_term:
        trial.popularity_term = replace(term, biases=term.biases * ~is_young)
    contest = _contest(trial, is_young, cases)
    trial.listing.young_item_biases = contest.curve(at_least=new_curve[-1][0])
    if not (trial.listing.young_item_biases and (term := popularity_term(trial))):
        return bundle
    before = places(_best(bundle, live, EncodedSubjects.of(bundle, cases.subjects)), cases.targets) != MISSED
    return trial if contest.hits(term.biases[is_young][0]).sum() >= (1 - MOST_LOSS) * before.sum() else bundle


def _contest(trial: Bundle, contenders: Mask, cases: Cases) -> Contest:
    subjects, live = EncodedSubjects.of(trial, cases.subjects), trial.catalogue.live
    others, own = (_best(trial, live & flags, subjects) for flags in (~contenders, contenders))
    return Contest(others, own, cases, float(contenders[live].mean()))


def _best(bundle: Bundle, among: Mask, subjects: EncodedSubjects) -> ScoredCandidates:
    index = ExactIndex.of(bundle, among)
    index.oversample = _OVERSAMPLE
    ranker, exclude_seen = Ranker(bundle, index=index), bundle.manifest.ranking.exclude_seen
    return subjects.joined(lambda queries, _: ranker.pool(queries, DEFAULT_COUNT, exclude_seen))
