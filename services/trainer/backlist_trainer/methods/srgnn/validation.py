"""Scores a network on held-out clicks, for early stopping."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from backlist.core.graphs import REPEAT_LEVELS
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.common.validation import SHORTLIST, rows_per_pass
from backlist_trainer.methods.srgnn.examples import Examples, graph_tensors


class Shortlists(NamedTuple):
    """A row for each example: its session's items, each in the column of its age, and then the best of the others."""

    items: Tensor
    logits: Tensor  # Without the items' biases. Minus infinity where there is no item to list.
    is_target: Tensor


@torch.no_grad()
def shortlists(
    network: torch.nn.Module, item_vectors: Tensor, biases: Tensor, examples: Examples, hide_last: bool, worker: Worker
) -> Shortlists:
    """An item whose bias is minus infinity is never listed."""
    catalogue = item_vectors.T.to(worker.product_type).contiguous()
    size = min(SHORTLIST, len(item_vectors))
    all_items, all_logits = [], []
    for part in np.array_split(examples.validation, 1 + len(examples.validation) // rows_per_pass(len(item_vectors))):
        graphs = examples.graphs(part, examples.clicks)
        nodes, sessions, ages = map(worker.tensor, (graphs.items, graphs.sessions, graphs.roles // REPEAT_LEVELS))
        queries, boosts = network(item_vectors[nodes], *graph_tensors(graphs, worker))
        rough = torch.addmm(biases.to(catalogue.dtype), queries.to(catalogue.dtype), catalogue)
        rough[sessions, nodes] = -torch.inf
        best = rough.topk(size, sorted=False)
        others = torch.einsum("bd,bkd->bk", queries, item_vectors[best.indices])
        own_items = nodes.new_zeros(len(part), examples.max_clicks).index_put_((sessions, ages), nodes)
        own = torch.full_like(own_items, -torch.inf, dtype=others.dtype)
        own[sessions, ages] = torch.linalg.vecdot(queries[sessions], item_vectors[nodes]) + boosts
        own[:, : int(hide_last)] = -torch.inf
        all_items.append(torch.cat([own_items, best.indices], 1))
        all_logits.append(torch.cat([own, others.masked_fill(best.values.isneginf(), -torch.inf)], 1))
    items = torch.cat(all_items)
    logits = torch.cat(all_logits).masked_fill(biases[items].isneginf(), -torch.inf)
    targets = worker.tensor(examples.clicks[examples.validation]).unsqueeze(1)
    return Shortlists(items, logits, (items == targets) & ~logits.isneginf())
