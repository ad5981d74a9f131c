from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch

import backlist
from backlist.bundle import RESCORER_FILE
from backlist.core.onnx import Network
from backlist.v1.types_pb2 import Source, Subject
from backlist_trainer.dataset.sampling import unseen_items
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.common import least_squares
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.pnw.bases import Cmn
from backlist_trainer.methods.pnw.weights import NoveltyWeights
from backlist_trainer.publishing.onnx import export_onnx
from backlist_trainer.readers.dataset import read_dataset
from backlist_trainer.training.compute import Compute
from support import ids, plan, trained

USER_METHODS = ("pnw", "tfpgm", "mc-timesvd")
LAST_TOPIC = [f"B{1860 + title}" for title in (0, 1, 2, 3, 10, 11)]


def topic(item_id):
    return int(item_id[1:]) // 60


@pytest.mark.parametrize("method", USER_METHODS)
def test_a_known_user_never_sees_their_own_items_again(local, shop, method):
    own = set(pd.read_csv(shop / "train.csv").query("user_id == 'U1'").item_id)
    response = local.recommend(method, user_id="U1", count=500)
    assert response.source == Source.MODEL
    assert own.isdisjoint(ids(response))
    assert own & set(ids(local.recommend(method, user_id="U1", exclude_seen="none")))
    assert all(item.HasField("predicted_rating") == (method != "pnw") for item in response.items)


@pytest.mark.parametrize("method", USER_METHODS)
def test_fresh_events_move_a_known_user_without_erasing_them(local, method):
    before, after = (local.recommend(method, user_id="U1", history=history, count=40) for history in ([], LAST_TOPIC))
    assert after.source == Source.FOLD_IN
    assert 31 not in map(topic, ids(before)[:20])
    assert {31, topic(ids(before)[0])} <= set(map(topic, ids(after)))


@pytest.mark.parametrize("method", USER_METHODS[1:])
def test_a_newcomers_ratings_reveal_their_taste(method, tmp_path):
    """Even users love even items, and odd users odd ones."""
    random = np.random.default_rng(0)
    rows = [
        (user, item, 5 - 4 * ((user + item) % 2) + random.normal(0, 0.3))
        for user in range(100)
        for item in random.permutation(40)[:20]
    ]
    backlist.train(
        pd.DataFrame(rows, columns=["user", "item", "rating"]),
        method=method,
        store=tmp_path,
        settings={"catch_up": False},
    )
    for loved in (0, 1):
        history = [{"item_id": str(item), "rating": 5 if item % 2 == loved else 1} for item in range(12)]
        response = backlist.LocalClient(tmp_path).recommend(history=history, allow=["20", "21"], x=1)
        assert {item.id: round(item.predicted_rating / 4) for item in response.items} == {
            str(20 + loved): 1,
            str(21 - loved): 0,
        }


@pytest.mark.parametrize("method", USER_METHODS[1:])
def test_an_unknown_user_or_item_is_evaluated_as_an_average_one(store, method):
    test = pd.DataFrame({"user": "stranger", "item": ["B0000", "B0060", "new"], "rating": [2.3, 3.7, 3]})
    assert backlist.evaluate(test, store=store.location, model=method)["ratings"]["rmse"] < 0.3


def test_attributes_alone_place_a_user_among_the_clusters(local):
    for shelf in range(4):
        response = local.recommend(
            "mc-timesvd", attributes={"Club": f"club{shelf}", "age": str(20 + 10 * shelf)}, count=10, x=1
        )
        assert response.source == Source.FOLD_IN
        assert sum(topic(item) // 8 == shelf for item in ids(response)) >= 6


def test_mc_timesvd_uses_each_source_but_needs_none(dataset):
    def fitted(data):
        return plan(data, "mc-timesvd").fit(Compute()).final

    whole, bare = fitted(dataset), replace(dataset, items=None, users=None, log=replace(dataset.log, times=None))
    for without in ("items", "users"):
        assert not np.allclose(
            fitted(replace(dataset, **{without: None})).arrays["cluster_size_logs"], whole.arrays["cluster_size_logs"]
        )
    results = trained(bare, "mc-timesvd").bundle.manifest.measured.results
    assert results["x=1"]["hit_rate"] > 2 * results["popularity"]["hit_rate"]


def test_the_decay_is_found_where_tastes_drift():
    """Each user walks along a ring of items."""
    starts = np.random.default_rng(0).integers(300, size=400)
    rows = [
        (user, (start + step) % 300, 1 + (user + step) % 5, 1e9 + 1e5 * step)
        for user, start in enumerate(starts)
        for step in range(40)
    ]
    drifting = read_dataset(pd.DataFrame(rows, columns=["user", "item", "rating", "time"]))[0]
    assert plan(drifting, "mc-timesvd").fit(Compute()).final.encoder_options["recency"] > 0


@pytest.mark.parametrize("method", USER_METHODS[1:])
def test_another_rating_scale_gives_the_same_model(dataset, method):
    rescaled = replace(dataset, log=replace(dataset.log, ratings=20 * dataset.log.ratings))
    one, other = (plan(data, method).fit(Compute()).curve[-1]["validation"] for data in (dataset, rescaled))
    assert other == pytest.approx(20 * one, 1e-3)


@pytest.mark.parametrize(
    "settings",
    [{}, {"three_factors": False}, {"variant": "published"}, {"variant": "published", "factors": 3, "step": 1}],
)
def test_tfpgms_bound_never_falls(dataset, settings):
    run = plan(dataset, "tfpgm", **settings)
    inference, bounds = run.method.learner(run.task, run.settings, Worker()).inference, []
    for _ in range(30):
        inference.sweep()
        bounds.append(inference.bound())
    assert all(after >= before - 1e-5 * abs(before) for before, after in pairwise(bounds))
    assert bounds[-1] > bounds[0] + 100


def test_tfpgms_expected_errors_equal_a_sum_over_the_ratings(dataset):
    run = plan(dataset, "tfpgm", three_factors=False, factors=3)
    learner = run.method.learner(run.task, run.settings, Worker())
    learner.inference.sweep()
    ratings, users, items, random = (
        learner._ratings,
        learner.inference.users,
        learner.inference.items,
        np.random.default_rng(0),
    )

    def drawn(side):
        noise = (
            torch.linalg.cholesky(side.covariances)
            @ torch.tensor(random.normal(size=(*side.variances.shape, 1))).float()
        )
        return side.table + torch.nn.functional.pad(noise.squeeze(2), (0, 1))

    samples = [
        (ratings.predict(drawn(users), drawn(items), ratings.matrix.rows) - ratings.values).square().sum()
        for _ in range(200)
    ]
    assert learner.inference._errors[0] == pytest.approx(np.mean(samples), 0.005)


def test_novelty_weights_follow_the_papers_formulas(dataset):
    run = plan(dataset, "pnw", variant="published", gamma=40)
    data = Interactions(run.task, Worker())
    theta, weights = np.log(data.population / np.maximum(data.reach, 1)), NoveltyWeights(data, run.settings)
    own = theta[data.items[3]]
    width = 2.5 * max(own.std(), 0.1)
    density = np.exp(-((theta - own.mean()) ** 2) / (2 * width**2)) / (width * np.sqrt(2 * np.pi))
    expected = ((theta - theta.min()) / np.ptp(theta)) ** 2 * density
    np.testing.assert_allclose(weights.novelty(torch.tensor(3), torch.arange(data.item_count)), expected, atol=1e-5)
    gaps = torch.tensor([-0.1, 0.0, 0.1])
    assert weights.of_gaps(gaps).tolist() == pytest.approx([0, 1, 5])
    normalised = NoveltyWeights(data, run.settings.model_copy(update={"weighting": "batch"}))
    assert normalised.of_gaps(gaps).tolist() == pytest.approx([0, 1, 1 + 1.5**0.5], 1e-5)


def test_by_default_no_pair_goes_unlearned(dataset):
    run = plan(dataset, "pnw", gamma=40)
    weights = NoveltyWeights(Interactions(run.task, Worker()), run.settings)
    assert weights.of_gaps(torch.tensor([-0.1, 0.0, 0.1])).tolist() == pytest.approx([0.25, 1, 5])


def test_novelty_weights_move_the_lists_into_the_tail(dataset):
    plain, weighted = (trained(dataset, "pnw", weighting=kind).bundle.manifest.metrics for kind in ("none", "gamma"))
    assert weighted["results"]["x=1"]["tail_share"] > plain["results"]["x=1"]["tail_share"] + 0.01
    assert plain["least_weight_share"] == 0


def test_uniform_negatives_are_unseen():
    drawn = unseen_items(
        np.array([0, 1, 3]), np.array([0, 3]), np.zeros(50, np.int64), np.arange(5), 4, np.random.default_rng(0)
    )
    assert set(drawn.ravel()) == {2, 4}


def test_cmn_cannot_see_that_a_user_is_among_an_items_users():
    torch.manual_seed(0)
    model, pair = (
        Cmn(torch.randn(4, 3), torch.randn(1, 3), torch.tensor([[1, 2, 0]]), 8),
        (torch.tensor([0]), torch.tensor([[0]])),
    )
    with_user = model(*pair)
    model.neighbours[0, 2] = -1
    torch.testing.assert_close(model(*pair), with_user)


@pytest.mark.parametrize(
    ("method", "settings"), [("pnw", {"base": "neumf"}), ("pnw", {"base": "cmn", "neighbours": 3})]
)
def test_exported_rescorers_equal_torch(dataset, method, settings):
    snapshot = plan(dataset, method, epochs=1, **settings).fit(Compute()).final
    rescorer, random = snapshot.networks[RESCORER_FILE], np.random.default_rng(0)
    network = Network(export_onnx(rescorer))
    for queries, candidates in ((1, 1), (5, 40)):
        features = snapshot.arrays["item_features"]
        inputs = {
            "state": features[:queries].copy(),
            "features": features[random.integers(len(features), size=(queries, candidates))],
            "products": random.normal(size=(queries, candidates, 1)).astype(np.float32),
        }
        expected = rescorer.module(*map(torch.from_numpy, inputs.values())).detach()
        np.testing.assert_allclose(network(inputs)["scores"], expected, atol=1e-5)


def test_tfpgm_weighs_exposure_by_the_chance_of_a_good_rating(local):
    model = local.models.resolve("tfpgm")[0]
    queries, arrays = model.encoder.encode_messages([Subject(user_id="U1")])[0], model.ranker.bundle.arrays
    pool, random = model.ranker.pools(queries, 5, "all"), np.random.default_rng(0)
    items, (user, user_variances) = pool.items[0], np.split(queries.embeddings.state[0], 2)
    vectors, variances = arrays["item_rating_vectors"][items], arrays["item_rating_variances"][items]
    users = random.normal(user, np.sqrt(user_variances), (20_000, 1, len(user)))
    ratings = np.vecdot(users, random.normal(vectors, np.sqrt(variances), (20_000, *vectors.shape)))
    liked = random.normal(ratings, np.sqrt(arrays["rating_noise"])) > arrays["liked_from"]
    exposure = arrays["item_vectors"][items] @ queries.embeddings.vectors[0]
    np.testing.assert_allclose(pool.logits[0] / exposure, liked.mean(0), atol=0.02)


def test_inverses_and_determinants_are_right_across_blocks(monkeypatch):
    monkeypatch.setattr(least_squares, "_BLOCK_ROWS", 4)
    roots = torch.randn(11, 3, 3, generator=torch.Generator().manual_seed(0))
    matrices = roots @ roots.mT + torch.eye(3)
    torch.testing.assert_close(least_squares.inverse(matrices), torch.linalg.inv(matrices))
    torch.testing.assert_close(least_squares.log_determinants(matrices), matrices.logdet())


@pytest.mark.parametrize("method", ["tfpgm", "mc-timesvd"])
def test_lists_reach_a_catalogue_with_far_more_niches_than_dimensions(tmp_path, method):
    random, users = np.random.default_rng(0), np.arange(30_000) % 1500
    niches = (300 * random.random((1500, 2)) ** 1.5).astype(int)[users, random.integers(2, size=len(users))]
    items = 20 * niches + (20 * random.random(len(users)) ** 2).astype(int)
    events = pd.DataFrame(
        {"user_id": users, "item_id": items, "rating": 1 + items % 3 + random.integers(3, size=30_000)}
    )
    settings = {"exposure_rank": 16, "catch_up": False}
    release = backlist.train(
        events.drop_duplicates(["user_id", "item_id"]), method=method, store=tmp_path, settings=settings
    )
    # With the spectrum's own lengths, neither method reaches 0.14.
    assert release.trained.bundle.manifest.measured.results["x=1"].hit_rate > 0.19
