"""PNW's novelty weights and base models."""

import numpy as np
import pytest
import torch

from backlist.core.onnx import OnnxSession
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.pnw.bases import Cmn
from backlist_trainer.methods.pnw.weights import NoveltyWeights
from backlist_trainer.publishing.onnx import export_onnx
from backlist_trainer.training.compute import Compute
from support import plan, trained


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
    plain, weighted = (
        trained(dataset, "pnw", weighting=kind, terms=False).bundle.manifest.metrics for kind in ("none", "gamma")
    )
    assert weighted.results["x=1"].tail_share > plain.results["x=1"].tail_share + 0.01
    assert plain.notes["least_weight_share"] == 0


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
    artifacts = plan(dataset, method, epochs=1, **settings).fit(Compute()).final
    rescorer, random = artifacts.rescorer_network, np.random.default_rng(0)
    network = OnnxSession(export_onnx(rescorer))
    for queries, candidates in ((1, 1), (5, 40)):
        features = artifacts.parts.rescorer.item_features
        inputs = {
            "state": features[:queries].copy(),
            "features": features[random.integers(len(features), size=(queries, candidates))],
            "products": random.normal(size=(queries, candidates, 1)).astype(np.float32),
        }
        expected = rescorer.module(*map(torch.from_numpy, inputs.values())).detach()
        np.testing.assert_allclose(network(inputs)["scores"], expected, atol=1e-5)
