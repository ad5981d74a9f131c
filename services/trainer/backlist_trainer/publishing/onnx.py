"""Turns a torch module into the ONNX graph that the services run."""

import logging
import warnings

import torch

from backlist_trainer.fitting.method import ExportableNetwork


def export_onnx(network: ExportableNetwork) -> bytes:
    """Returns the serialized graph, with no trace of this machine's paths."""
    arguments = tuple(network.inputs.values())
    shapes = torch.export.ShapesCollection()
    for tensor in arguments:
        shapes[tensor] = dict.fromkeys(range(max(tensor.ndim - 1, 1)), torch.export.Dim.AUTO)
    # The exporter remarks on its own internals, and on packages that we do not use.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            network.module.eval(),
            arguments,
            input_names=list(network.inputs),
            output_names=network.outputs,
            dynamic_shapes=shapes.dynamic_shapes(network.module, arguments),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this machine.
    graph: bytes = model.SerializeToString()
    return graph
