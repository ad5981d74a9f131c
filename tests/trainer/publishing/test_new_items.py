"""Items that a training run's item file lists and its log lacks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import backlist
from backlist.core.arrays import Ragged
from backlist.core.queries import Subjects
from backlist_ranker.scoring.relevance import ScoredCandidates
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.publishing.not_products import not_products
from backlist_trainer.terms.newness import Contest
from support import QUICK, command, ids, trained


def test_items_that_training_never_saw_are_found_and_shown_apart(shop, tmp_path):
    events, where = pd.read_csv(shop / "train.csv"), ("--store", tmp_path, "--model", "pnw")
    unseen = [f"B{number:04}" for number in np.random.default_rng(0).choice(1920, 192, replace=False)]
    events = events[~events.item_id.isin(unseen)]
    release = backlist.train(
        events, items=shop / "items.csv", method="pnw", settings=QUICK["pnw"], store=tmp_path, model="pnw"
    )
    assert release.trained.bundle.manifest.measured.catalogue.new == 1920 - events.item_id.nunique()
    figures = backlist.evaluate(shop / "test.csv", store=tmp_path, model="pnw", report=tmp_path / "report.html")
    best = figures["results"]["x=1"]
    assert figures["new_item_targets"] > 100
    assert best["new_item_hit_rate"] > 3 * 20 / 1920  # Three times what random lists find.
    assert 0.005 < best["new_item_share"] < 0.15
    assert "New items, with no event in training" in (tmp_path / "report.html").read_text()
    assert "Hits on new items" in command("evaluate", shop / "test.csv", *where).stdout


def test_without_content_or_without_a_share_none_is_listed(dataset):
    numbers_only = replace(dataset.items, names=None, attributes={"price": dataset.items.attributes["price"]})
    for bundle in (
        trained(replace(dataset, items=numbers_only), "tfpgm").bundle,
        trained(dataset, "tfpgm", new_item_share=0).bundle,
    ):
        facts = bundle.manifest.measured.catalogue
        assert (facts.new, facts.listed_without_events) == (0, 1920 - len(dataset.log.item_ids))


def test_a_user_is_not_shown_a_new_item_that_they_have_disliked(shop, tmp_path):
    events, items = pd.read_csv(shop / "train.csv").assign(event="view"), pd.read_csv(shop / "items.csv")
    dislike = events[:1].assign(item_id="NEW", event="dislike")
    items = pd.concat([items, items[:1].assign(item_id="NEW")])
    backlist.train(pd.concat([events, dislike]), items=items, method="tfpgm", store=tmp_path)
    client, user = backlist.LocalClient(tmp_path), dislike.user_id[0]
    other = events.user_id[events.user_id != user].iloc[0]
    assert [ids(client.recommend(user_id=one, allow=["NEW"])) for one in (user, other)] == [[], ["NEW"]]


@pytest.mark.parametrize(("wanted", "share"), [(True, 0.1), (False, 0.02)])
def test_new_items_get_their_fair_share_only_if_that_costs_next_to_nothing(wanted, share):
    random, rows = np.random.default_rng(0), 4000
    known, new = (
        ScoredCandidates(
            np.tile(np.arange(20) + first, (rows, 1)), -np.sort(random.normal(size=(rows, 20))), np.full(rows, 20)
        )
        for first in (0, 20)
    )
    targets = np.where(wanted & (random.random(rows) < 0.3), 20, random.integers(20, size=rows))
    cases = Cases(Subjects.of_users(np.arange(rows)), Ragged.of_known(targets), np.arange(rows))
    bias = Contest(known, new, cases, 0.1).curve()[-1][1]
    listed = np.argsort(-np.hstack([known.logits, new.logits + bias]))[:, :20]
    assert (listed >= 20).mean() == pytest.approx(share, abs=0.011)


def test_postage_and_the_like_are_pointed_out(store):
    catalogue = store.load("pnw").catalogue
    assert not_products(catalogue) == []
    item_ids, names = (
        ["POST", "S100", "S101", *catalogue.ids[3:]],
        ["", "Express Shipping", "Shipping News", *catalogue.names[3:]],
    )
    assert set(not_products(replace(catalogue, ids=item_ids, names=names))) == {"POST", "S100"}
