"""TFPGM's inference and its ranking."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from backlist.v1.types_pb2 import Subject
from backlist_trainer.fitting.worker import Worker
from support import plan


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


def test_tfpgm_weighs_the_graph_filter_by_the_chance_of_a_good_rating(local):
    model = local.models.resolve("tfpgm")[0]
    queries, bundle = model.encoder.encode_messages([Subject(user_id="U1")])[0], model.ranker.bundle
    pool, random = model.ranker.pool(queries, 5, "all"), np.random.default_rng(0)
    logits = model.ranker.relevance.method_logits(queries.embeddings, pool.as_candidates())
    items, (user, user_variances) = pool.items[0], np.split(queries.embeddings.state[0], 2)
    vectors, variances = bundle.ratings.vectors[items], bundle.ratings.variances[items]
    users = random.normal(user, np.sqrt(user_variances), (20_000, 1, len(user)))
    ratings = np.vecdot(users, random.normal(vectors, np.sqrt(variances), (20_000, *vectors.shape)))
    liked = random.normal(ratings, np.sqrt(bundle.ratings.noise)) > bundle.rescorer.liked_from
    filter_scores = bundle.items.vectors[items] @ queries.embeddings.vectors[0]
    np.testing.assert_allclose(logits / filter_scores, liked.mean(0), atol=0.02)
