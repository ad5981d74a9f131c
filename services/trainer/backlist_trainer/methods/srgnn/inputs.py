"""Turns contexts into the tensors that the session networks take."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from backlist.core.arrays import Array, Floats, Ragged
from backlist.core.contexts import SUMMARIES, Contexts
from backlist.core.graphs import TIME_LEVELS, Graphs, SideInformation, build_graphs, side_information
from backlist_trainer.fitting.method import ExportableNetwork
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.srgnn.networks import GRAPH_INPUTS, SIDE_INPUTS

# Requests need not give times and types, so training hides each from this share of the sessions, and of the pasts.
_SESSION_STAMP_DROPOUT, _PAST_STAMP_DROPOUT = 0.5, 0.1


class Inputs(NamedTuple):
    """Holds a batch on its device, but for what depends on the item vectors."""

    tensors: list[Tensor]  # The graphs, and then any side information, in the order of the networks' arguments.
    bags: list[Tensor]  # The summaries' items, offsets and weights, if there is side information.

    @classmethod
    def upload(cls, worker: Worker, inputs: list[Array], *others: Array) -> tuple["Inputs", list[Tensor]]:
        """Moves what `input_arrays` returned to the worker's device, and other arrays with it."""
        tensors, count = worker.tensors(*inputs, *others), len(GRAPH_INPUTS) + len(SideInformation._fields)
        own = tensors[: len(inputs)]
        return cls(own[:count], own[count:]), tensors[len(inputs) :]

    def arguments(self, item_vectors: Tensor) -> list[Tensor]:
        """Returns a network's arguments after the nodes. No gradient flows into the summarised items."""
        if not self.bags:
            return self.tensors
        items, offsets, weights = self.bags
        sums = functional.embedding_bag(
            items, item_vectors, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
        )
        return [*self.tensors, sums.view(-1, SUMMARIES, item_vectors.shape[1])]


def input_arrays(
    contexts: Contexts, graphs: Graphs, with_sides: bool, random: np.random.Generator | None = None
) -> list[Array]:
    """Returns the arrays of a batch's `Inputs`. Given a generator, it hides some of the times and types."""
    arrays = [getattr(graphs, name) for name in GRAPH_INPUTS]
    if not with_sides:
        return arrays
    sides = side_information(contexts, graphs)
    if random and contexts.stamps is not None:
        sides = _partly_hidden(sides, graphs, random)
    return [*arrays, *sides, *contexts.summaries()]


def _partly_hidden(sides: SideInformation, graphs: Graphs, random: np.random.Generator) -> SideInformation:
    timed, typed = random.random((2, len(graphs.last), 2)) >= (_SESSION_STAMP_DROPOUT, _PAST_STAMP_DROPOUT)
    in_past, levels = np.divmod(sides.ages, TIME_LEVELS)
    ages = in_past * TIME_LEVELS + levels * timed[graphs.sessions, in_past]
    types = sides.types * typed[graphs.sessions, in_past]
    return SideInformation(ages, types, sides.situations, sides.pauses * timed.all(1))


def exportable(module: torch.nn.Module, item_vectors: Floats, with_sides: bool) -> ExportableNetwork:
    """Returns a session network with the example inputs that its ONNX export needs."""
    # No two axes of the example are equally long, or the exporter would take them for one.
    contexts = Contexts.of_sessions(Ragged.of([[0, 1, 0, 1], [2, 3, 2], [4]]))
    graphs = build_graphs(contexts, 4)
    graphs = graphs._replace(roles=graphs.roles * 0, lengths=graphs.lengths * 0)
    nodes = torch.ones(len(graphs.items), item_vectors.shape[1])
    arguments = Inputs.upload(Worker(), input_arrays(contexts, graphs, with_sides))[0].arguments(nodes)
    inputs = dict(zip(("nodes", *GRAPH_INPUTS, *SIDE_INPUTS), (nodes, *arguments), strict=False))
    return ExportableNetwork(module, inputs, ["queries", "boosts"])
