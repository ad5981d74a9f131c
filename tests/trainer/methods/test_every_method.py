"""What every method must do, in every variant."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import backlist
from backlist.errors import DivergenceError
from backlist.store import Store
from backlist.v1.types_pb2 import Source
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.fitting.tuned import Tuned
from backlist_trainer.methods.common.graph_filter import FilterShape, FilterTuned
from backlist_trainer.methods.srgnn.corrections import Corrections, Trend
from backlist_trainer.training.checkpoints import StoredCheckpoint
from backlist_trainer.training.compute import Compute
from support import METHODS, QUICK, SESSION, ids, plan, trained

VARIANTS = {
    **{method: (method, {}) for method in METHODS},
    "srgnn published": ("srgnn", {"variant": "published", "epochs": 2, "learning_rate": 0.01, "min_item_events": 2}),
    "pnw published": ("pnw", {"variant": "published", "epochs": 4, "learning_rate": 0.02}),
    "pnw neumf": ("pnw", {"base": "neumf", "epochs": 2, "weighting": "batch", "parts": "scaling"}),
    "pnw cmn": (
        "pnw",
        {
            "variant": "published",
            "base": "cmn",
            "epochs": 3,
            "learning_rate": 0.02,
            "neighbours": 4,
            "parts": "matching",
        },
    ),
    "tfpgm published": ("tfpgm", {"variant": "published"}),
    "mc-timesvd published": (
        "mc-timesvd",
        {"variant": "published", "clusters": 2, "factors": 4, "learning_rate": 0.05},
    ),
}


@pytest.fixture(scope="module", params=VARIANTS)
def variant(request, dataset, tmp_path_factory):
    method, settings = VARIANTS[request.param]
    result, store = trained(dataset, method, **settings), Store(tmp_path_factory.mktemp("variant"))
    store.promote("default", store.save("default", result.bundle))
    return result, store, backlist.LocalClient(store.location)


def test_a_subject_of_which_nothing_is_known_gets_the_bestsellers(variant):
    result, _, client = variant
    popular = [
        result.bundle.catalogue.ids[row]
        for row in np.argsort(-result.bundle.catalogue.recent_popularity, kind="stable")[:20]
    ]
    for subject in ({}, {"user_id": "stranger"}, {"session": ["?", "!"]}, {"attributes": {"club": "none such"}}):
        response = client.recommend(**subject, x=1)
        assert (response.source, ids(response), response.x) == (Source.FALLBACK, popular, 1)
        assert response.unknown_item_ids == subject.get("session", [])


def test_unknown_items_are_skipped_and_reported(variant):
    client = variant[2]
    response = client.recommend(session=["?", *SESSION[:2], "?", "!", SESSION[2]])
    assert response.unknown_item_ids == ["?", "!"]
    assert response.items == client.recommend(session=SESSION).items


def test_a_history_alone_is_enough_and_is_sorted_by_time(variant):
    events = [{"item_id": item, "rating": 5, "time": 1e9 + at} for at, item in enumerate(SESSION)]
    response = variant[2].recommend(history=events)
    assert response.source == (Source.MODEL if variant[0].bundle.manifest.method == "srgnn" else Source.FOLD_IN)
    assert len(set(ids(response))) == 20
    assert variant[2].recommend(history=events[::-1]).items == response.items


def test_every_setting_of_exclude_seen_works(variant):
    def listed(exclude_seen):
        return set(ids(variant[2].recommend(session=SESSION, allow=[*SESSION, "B0060"], exclude_seen=exclude_seen)))

    assert [listed(choice) for choice in ("none", "last", "all")] == [
        {*SESSION, "B0060"},
        {*SESSION[:2], "B0060"},
        {"B0060"},
    ]


def test_a_list_is_the_same_alone_and_in_any_batch(variant):
    subjects = [
        {"session": SESSION},
        {},
        {"user_id": "U1"},
        {"session": ["B0300"] * 40, "count": 5},
        {"user_id": "U2", "session": ["B0001"]},
    ]
    batch = variant[2].batch_recommend(backlist.recommend_request("default", **subject) for subject in subjects)
    for subject, together in zip(subjects, batch, strict=True):
        alone = variant[2].recommend(**subject)
        assert ids(alone) == ids(together)
        assert [item.score for item in alone.items] == pytest.approx([item.score for item in together.items], 1e-3)


def test_reloading_changes_nothing(variant):
    before, store = variant[0].validation, variant[1]
    after = Predictions.run(store.load("default"), before.cases, 30, before.exclude_seen)
    np.testing.assert_array_equal(after.pools.items, before.pools.items)
    np.testing.assert_array_equal(after.pools.logits, before.pools.logits)


def test_it_learns_the_planted_structure(variant):
    manifest = variant[0].bundle.manifest
    results, ratings = manifest.measured.results, manifest.measured.ratings
    if ratings:
        assert ratings.rmse < 0.8  # The mean alone gives 1.1.
    if not ratings or manifest.settings["variant"] == "default":
        assert results["x=1"].hit_rate > 2 * results["popularity"].hit_rate


@pytest.mark.parametrize("method", METHODS)
def test_the_same_seed_gives_the_same_model(dataset, method):
    first, again, other = (
        plan(dataset, method, seed=seed, epochs=1).fit(Compute()).final.parts.items.vectors for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("method", METHODS)
def test_held_out_events_change_no_weight(dataset, method):
    """With one epoch and no times, validation has nothing to choose but a trend or a cutoff, which are fixed here."""
    run = plan(dataset, method, epochs=1)
    tuned = (
        FilterTuned(epochs=1, graph_filter=FilterShape(recency=0.2)) if run.method.models_ratings else Tuned(epochs=1)
    )
    if method == "srgnn":
        tuned = Corrections(epochs=1, trend=Trend(horizon=1, weight=0.3))
    run = replace(run, task=replace(run.task, tuned=tuned))
    log, held_out = run.task.log, run.task.held_out
    changed = replace(
        log, items=np.where(held_out, 0, log.items), ratings=np.where(held_out, 1, log.ratings).astype(np.float32)
    )
    other = replace(run, task=replace(run.task, log=changed))
    np.testing.assert_array_equal(
        run.fit(Compute()).validated.parts.items.vectors, other.fit(Compute()).validated.parts.items.vectors
    )


@pytest.mark.parametrize("stage", ["Fitting", "Catching up"])
@pytest.mark.parametrize("method", METHODS)
def test_an_interrupted_run_resumes_to_the_same_model(dataset, tmp_path, method, stage):
    run, stages = plan(dataset, method, epochs=2, catch_up=True), []
    checkpoint = StoredCheckpoint.of_run(Store(tmp_path), "shop", run.method, run.task, run.settings)

    def interrupt(name, done, remark):
        if name == stage and remark.startswith("epoch 2"):
            raise KeyboardInterrupt

    whole = run.fit(Compute())
    with pytest.raises(KeyboardInterrupt):
        run.fit(Compute(), interrupt, checkpoint)
    resumed = run.fit(Compute(), lambda name, done, remark: stages.append((name, remark[:7])), checkpoint)
    assert (stage, "epoch 1") not in stages
    one, other, tolerance = whole.final.parts, resumed.final.parts, 0.03 if method == "tfpgm" else 1e-6
    np.testing.assert_allclose(one.items.vectors, other.items.vectors, atol=tolerance)
    if one.ratings:
        np.testing.assert_allclose(one.ratings.vectors, other.ratings.vectors, atol=tolerance)
    assert type(resumed.tuned) is type(whole.tuned)
    assert resumed.tuned == whole.tuned


def test_a_diverging_run_names_the_epoch_and_publishes_nothing(shop, tmp_path):
    with pytest.raises(DivergenceError, match="epoch 1"):
        backlist.train(shop / "train.csv", store=tmp_path, settings={**QUICK["srgnn"], "learning_rate": 1e30})
    assert not list(tmp_path.rglob("*"))


def test_one_item_sessions_and_equal_popularity_stay_finite(tmp_path):
    rows = [(session, (session + click) % 5) for session in range(100) for click in range(1 + session // 5 % 3)]
    backlist.train(
        pd.DataFrame(rows, columns=["session", "item"]), store=tmp_path, settings={"epochs": 1, "catch_up": False}
    )
    for scoring in ("novelty", "personalized", "long_tail"):
        response = backlist.LocalClient(tmp_path).recommend(
            session=["1"], count=30, exclude_seen="none", scoring=scoring, x=0
        )
        assert sorted(ids(response)) == list("01234")
        assert np.isfinite([item.score for item in response.items]).all()


def test_retired_items_count_in_histories_and_are_never_listed(shop, tmp_path):
    items = pd.read_csv(shop / "items.csv")
    items = pd.concat([items[items.item_id != "B0000"], pd.DataFrame({"item_id": ["unsold"]})])
    release = backlist.train(
        shop / "train.csv", method="pnw", items=items, store=tmp_path, settings={**QUICK["pnw"], "retire_after_days": 5}
    )
    events = pd.read_csv(shop / "train.csv")
    live = set(events.item_id[events.timestamp > events.timestamp.max() - 5 * 86_400]) - {"B0000"}
    live |= set(items.item_id) - set(events.item_id) - {"unsold"}  # New items, of which one has no content.
    client = backlist.LocalClient(tmp_path)
    assert client.recommend(session=["B0000"]).source == Source.FOLD_IN
    for response in (
        client.recommend(session=["B0001"], count=1000),
        client.recommend(count=1000),
        client.similar_items("default", "B0000", count=1000),
    ):
        assert live - {"B0001"} <= set(ids(response)) <= live
    facts = release.trained.bundle.manifest.measured.catalogue
    assert (facts.live, facts.listed_without_events) == (len(live), 1)
