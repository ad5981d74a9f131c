import numpy as np
import pandas as pd
import pytest
import torch

from backlist.core.arrays import Ragged
from backlist.core.contexts import Contexts
from backlist.core.graphs import build_graphs
from backlist.core.onnx import OnnxSession
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.common.negatives import NegativeSampler, log_sum_of_negatives
from backlist_trainer.methods.srgnn.corrections import FLOORS, Corrected, floors_by_age
from backlist_trainer.methods.srgnn.inputs import Inputs, exportable, input_arrays
from backlist_trainer.methods.srgnn.networks import GRAPH_INPUTS, SIDE_INPUTS, FastNetwork, PublishedNetwork
from backlist_trainer.methods.srgnn.sampled_softmax import plan_step, sampled_loss
from backlist_trainer.publishing.onnx import export_onnx
from backlist_trainer.readers.dataset import read_dataset
from backlist_trainer.training.compute import Compute
from support import SESSION, ids, plan


def graphs_of(sessions):
    return build_graphs(Contexts.of_sessions(Ragged.of(sessions)), 12)


@pytest.mark.parametrize("variant", ["plain", "with sides", "published"])
def test_the_onnx_export_equals_torch(variant):
    torch.manual_seed(0)
    with_sides, vectors = variant == "with sides", torch.nn.functional.normalize(torch.randn(30, 9))
    module = Corrected(FastNetwork(8, 12, 12.0, with_sides), floors_by_age(6, 12))
    module = PublishedNetwork(9) if variant == "published" else module
    for parameter in module.parameters():  # Many start at 0, which would hide their part.
        parameter.data += 0.1 * torch.randn_like(parameter)
    network = OnnxSession(export_onnx(exportable(module, vectors.numpy(), with_sides)))
    for sessions in ([[3]], [[1, 1]], [[1, 2, 1, 3], [4], list(range(20))], [[5]] * 7):
        contexts, graphs = Contexts.of_sessions(Ragged.of(sessions)), graphs_of(sessions)
        inputs, _ = Inputs.upload(Worker(), input_arrays(contexts, graphs, with_sides))
        arguments = [vectors[graphs.items], *inputs.arguments(vectors)]
        outputs = network(
            {name: own.numpy() for name, own in zip(("nodes", *GRAPH_INPUTS, *SIDE_INPUTS), arguments, strict=False)}
        )
        for name, tensor in zip(("queries", "boosts"), module(*arguments), strict=True):
            np.testing.assert_allclose(outputs[name], tensor.detach(), atol=1e-4)


def test_with_every_item_as_a_negative_the_loss_is_the_full_cross_entropy():
    torch.manual_seed(0)
    graphs, targets = graphs_of([[1, 2, 1], [4], [5, 6]]), np.array([2, 7, 5])
    table, queries, boosts = (torch.randn(shape, requires_grad=True) for shape in ((9, 4), (3, 4), (5,)))
    sessions, nodes = torch.tensor(graphs.sessions), torch.tensor(graphs.items)
    logits = (queries @ table.T).index_put((sessions, nodes), boosts, accumulate=True)
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(targets), reduction="sum")

    negatives, corrections = NegativeSampler(np.arange(1, 10), 100, np.random.default_rng(0)).draw()
    step = plan_step(graphs, targets, negatives, np.full(9, -1))
    others, _ = log_sum_of_negatives(
        queries, table[negatives], torch.tensor(corrections), torch.tensor(step.accidental_hits)
    )
    node_logits = (table[nodes] * queries[sessions]).sum(1) + boosts
    loss = sampled_loss(
        node_logits, sessions, (queries * table[targets]).sum(1), torch.tensor(step.target_nodes), others
    )
    leaves = [table, queries, boosts]
    torch.testing.assert_close(
        [loss, *torch.autograd.grad(loss, leaves)], [expected, *torch.autograd.grad(expected, leaves)]
    )


def test_the_page_that_a_visitor_is_on_is_left_out_but_not_the_one_before_an_unknown_page(local):
    assert SESSION[-1] not in ids(local.recommend("srgnn", session=SESSION, allow=SESSION))
    assert SESSION[-1] in ids(local.recommend("srgnn", session=[*SESSION, "new"], allow=SESSION))


@pytest.mark.parametrize("returns", [False, True])
def test_validation_sets_a_floor_only_where_visitors_return_more_than_training_saw(returns):
    random = np.random.default_rng(0)
    sessions = [10 * random.integers(40) + random.permutation(10)[:4] for _ in range(1500)]
    for session in sessions[-120:] if returns else []:
        session[0] = session[3] = random.integers(400)
    events = pd.DataFrame({"session": np.arange(1500).repeat(4), "item": np.concatenate(sessions)})
    run = plan(read_dataset(events)[0], "srgnn")
    fitted = run.fit(Compute())
    assert (fitted.tuned.floor > FLOORS[0]) == returns
    # A third of the held-out clicks are returns, and a third follow two items of their own topic.
    assert run.finish(fitted).bundle.manifest.measured.results["x=1"].hit_rate > (0.45 if returns else 0.9)


@pytest.mark.parametrize(("length", "clicks"), [(5, 30), (60, 12)])
def test_long_sessions_get_a_shorter_window(length, clicks):
    events = pd.DataFrame({"session": np.arange(1200) // length, "item": np.arange(1200) % 97})
    fitted = plan(read_dataset(events)[0], "srgnn", epochs=1).fit(Compute())
    assert fitted.final.parts.embedder.max_clicks == clicks
