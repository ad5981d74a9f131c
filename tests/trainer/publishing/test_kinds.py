"""Each kind of subject is calibrated, and gets its own x."""

import pytest

from backlist import recommend_request
from backlist.core.choices import KINDS, MODES
from backlist_encoder.encoder import Encoder
from backlist_ranker.pipeline import Ranker
from backlist_ranker.selection.options import resolve_options
from support import METHODS, SESSION

SUBJECTS = {"session": {"session": SESSION}, "user": {"user_id": "U1"}, "both": {"user_id": "U1", "session": SESSION}}


@pytest.mark.parametrize("method", METHODS)
def test_every_kind_is_validated_and_keeps_each_budget(store, local, method):
    manifest = store.load(method).manifest
    assert set(manifest.measured.kinds) == set(KINDS)
    for kind, figures in manifest.measured.kinds.items():
        best = figures.results["x=1"].hit_rate
        for mode in MODES:
            assert best - figures.results[mode].hit_rate <= manifest.ranking.budgets[mode].allowed_loss(best)
            assert local.recommend(method, **SUBJECTS[kind], mode=mode).x == figures.results[mode].x


def test_in_a_mixed_batch_each_kind_gets_the_list_of_its_own_x(store):
    bundle, xs = store.load("srgnn"), (0.9, -0.3, 0.4)
    ranker, order = Ranker(bundle), ["both", "session", "user", "session"]
    messages = [recommend_request("", **SUBJECTS[kind]).subject for kind in order]
    queries = Encoder(bundle).encode_messages(messages)[0]
    lists = ranker.rank(queries, resolve_options(bundle.manifest, x=min(xs))._replace(kind_xs=xs))
    for row, kind in enumerate(order):
        alone = ranker.rank(queries, resolve_options(bundle.manifest, x=xs[KINDS.index(kind)]))
        assert (lists.xs[row], lists.items[row].tolist()) == (alone.xs[row], alone.items[row].tolist())
