"""A softmax over each example's own items and over shared negatives.

An example's own items are its target and its session's nodes. They are scored exactly, and where one is drawn as a
negative (an accidental hit) it is masked.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from backlist.core.arrays import Ints
from backlist.core.graphs import Graphs
from backlist.core.kernels import kernel
from backlist_trainer.methods.common.negatives import distinct_rows


class Step(NamedTuple):
    """Holds the indices that one step of the sampled softmax needs."""

    rows: Ints  # [touched], the distinct items that the step touches, with the negatives first.
    places: Ints  # [nodes + examples], each node's and then each target's place in `rows`.
    target_nodes: Ints  # [examples], the node of a target that is a repeat, and else one past the last node.
    accidental_hits: Ints  # [hits], places in the flattened table of examples by negatives.


def plan_step(graphs: Graphs, targets: Ints, negatives: Ints, scratch: Ints) -> Step:
    """Works out which rows a batch touches, which targets are repeats, and the accidental hits."""
    rows, places = distinct_rows(np.concatenate([negatives, graphs.items, targets]), scratch)
    places, examples = places[len(negatives) :], np.concatenate([graphs.sessions, np.arange(len(targets))])
    repeats = np.flatnonzero(graphs.items == targets[graphs.sessions])
    target_nodes = np.full(len(targets), len(graphs.items))
    target_nodes[graphs.sessions[repeats]] = repeats
    return Step(rows, places, target_nodes, (examples * len(negatives) + places)[places < len(negatives)])


def sampled_loss(
    node_logits: Tensor, sessions: Tensor, target_logits: Tensor, target_nodes: Tensor, others: Tensor
) -> Tensor:
    """Returns the summed cross-entropy. `others` is each example's log-sum-exp of the negatives."""
    repeats = target_nodes < len(node_logits)
    as_node = torch.nn.functional.pad(node_logits, (0, 1)).index_select(0, target_nodes)
    target_logits = torch.where(repeats, as_node, target_logits)
    shift = torch.maximum(others, target_logits).detach().scatter_reduce(0, sessions, node_logits.detach(), "amax")
    total = (others - shift).exp() + (target_logits - shift).exp() * ~repeats
    total = total.index_add(0, sessions, (node_logits - shift.index_select(0, sessions)).exp())
    return (total.log() + shift - target_logits).sum()


@kernel
def seen_negatives(seen: Ints, offsets: Ints, targets: Ints, negatives: Ints, scratch: Ints) -> Ints:
    """Returns where an example's seen items stand among the negatives, as `Step.accidental_hits` does.

    Masking them spares the network from learning to push them down, which serving does by hiding or by the repeat
    term. An example whose target is a seen item keeps them.
    """
    scratch[negatives] = np.arange(len(negatives))
    hits, end = np.empty(len(seen) + 1, np.int64), 0
    for example, target in enumerate(targets):
        start = end
        for item in seen[offsets[example] : offsets[example + 1]]:
            if item == target:
                end = start
                break
            hits[end] = example * len(negatives) + scratch[item]
            end += scratch[item] >= 0
    scratch[negatives] = -1
    return hits[:end]
