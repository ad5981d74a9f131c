"""Chooses how much a session weighs against its subject's past, on held-out clicks that have both."""

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Array
from backlist.limits import DEFAULT_COUNT
from backlist_ranker.candidates.index import Index
from backlist_ranker.pipeline import Ranker
from backlist_trainer.batch.threads import EncodedSubjects
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.evaluation.metrics import ListMetrics
from backlist_trainer.evaluation.statistics import standard_error

_WEIGHTS = (0.0, 0.03, 0.1, 0.3, 1.0)
# A session network weighs the two itself. Under a user method, three clicks get about a quarter of the weight. They
# agree with each other far more than a past does, so that already gives them about half of a list.
_USUAL = {"sessions": 0.0, "users": 0.1}


def choose_session_weight(bundle: Bundle, index: Index, cases: Cases | None) -> None:
    """Sets the weight nearest to the usual one, of those that chance cannot tell from the best."""
    weight = usual = _USUAL[bundle.audience]
    if cases and (bundle.audience == "users" or bundle.has_proposing_terms):
        gains = {own: _gains(bundle, index, cases, own) for own in _WEIGHTS}
        best, groups = max(gains.values(), key=np.mean), cases.groups[cases.targets.row_of_value]
        good = [own for own in _WEIGHTS if (best - gains[own]).mean() <= standard_error(best - gains[own], groups)]
        weight = min(good, key=lambda own: abs(_WEIGHTS.index(own) - _WEIGHTS.index(usual)))
    bundle.amend_ranking(session_weight=weight)


def _gains(bundle: Bundle, index: Index, cases: Cases, weight: float) -> Array:
    """Returns each target's hit plus its discounted gain."""
    bundle.amend_ranking(session_weight=weight)
    ranker, exclude_seen = Ranker(bundle, index=index), bundle.manifest.ranking.exclude_seen
    encoded = EncodedSubjects.of(bundle, cases.subjects)
    pools = encoded.joined(lambda queries, _: ranker.pool(queries, 2 * DEFAULT_COUNT, exclude_seen))
    ranks = ListMetrics(bundle, cases, cases.subjects.session).ranks(pools)
    gains: Array = (ranks < DEFAULT_COUNT) * (1 + 1 / np.log2(ranks + 2))
    return gains
