from dataclasses import replace

import numpy as np
import pytest

from backlist.bundle.parts import LongTail
from backlist.core.queries import Subjects
from backlist_encoder.encoder import Encoder
from backlist_ranker.selection.options import resolve_options
from backlist_trainer.evaluation.metrics import gini
from backlist_trainer.terms.prices import novelty
from support import indexed


@pytest.mark.parametrize("method", ["pnw", "tfpgm"])
def test_prices_spread_the_same_tail_share_over_more_items(store, method):
    priced = store.load(method)
    unpriced = replace(priced, long_tail=LongTail(novelty=novelty(priced.catalogue), indexed=True))
    queries, tail = Encoder(priced).encode(Subjects.of_users(np.arange(len(priced.users)))), priced.catalogue.tail

    def gini_at_a_tail_share(bundle, share):
        ranker = indexed(bundle, queries.take(np.arange(50)), 0.99)
        lists = [ranker.rank(queries, resolve_options(bundle.manifest, x=x)).items for x in np.linspace(1, -0.5, 7)]
        ginis = [gini(np.bincount(own.ravel(), minlength=len(tail))) for own in lists]
        return np.interp(share(tail[lists[0]].mean()), [tail[own].mean() for own in lists], ginis)

    with_prices, without = (gini_at_a_tail_share(own, lambda first: (1 + first) / 2) for own in (priced, unpriced))
    assert with_prices < without - 0.02
