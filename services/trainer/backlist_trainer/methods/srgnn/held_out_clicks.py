"""The clicks on which a session network is validated."""

import numpy as np
import torch
from torch import Tensor

from backlist.core.arrays import Ints, Ragged
from backlist.core.choices import ExcludeSeen
from backlist.core.contexts import LOOKBACK
from backlist.core.graphs import REPEAT_LEVELS, build_graphs
from backlist_trainer.fitting.devices import product_type
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.common.validation import Pinned, Shortlists, Validator
from backlist_trainer.methods.srgnn.examples import Examples
from backlist_trainer.methods.srgnn.inputs import Inputs, input_arrays

# A search in low precision finds this many items, which are then scored exactly.
_DEPTH = 50
_SESSIONS_PER_PASS = 2048


class HeldOutClicks:
    """Embeds the sessions before the held-out clicks, for the validator to rank."""

    def __init__(self, examples: Examples, exclude_seen: ExcludeSeen, worker: Worker) -> None:
        self._examples, self._worker, positions = examples, worker, examples.validation
        targets = Ragged.of_known(examples.clicks[positions])
        self.validator = Validator(examples.contexts(positions).latest(LOOKBACK), targets, exclude_seen, worker)

    @torch.no_grad()
    def shortlists(self, network: torch.nn.Module, item_vectors: Tensor, biases: Tensor) -> Shortlists:
        """Returns each session's items, each in the column of its age, and then the best of the others.

        The biases count in the search, and are left out of the logits.
        """
        positions = self._examples.validation
        parts = np.array_split(positions, 1 + len(positions) // _SESSIONS_PER_PASS)
        embedded = (self._embed(network, item_vectors, part) for part in parts)
        queries, own_items, own_logits = (torch.cat(tensors) for tensors in zip(*embedded, strict=True))

        def exact(rows: slice, items: Tensor, scores: Tensor) -> Tensor:
            return torch.einsum("bd,bkd->bk", queries[rows], item_vectors[items])

        # Stored by column, since the search multiplies by its transpose.
        rough = item_vectors.T.to(product_type(self._worker.device)).contiguous().T
        return self.validator.shortlists(queries, rough, biases, _DEPTH, exact, Pinned(own_items, own_logits))

    def _embed(self, network: torch.nn.Module, item_vectors: Tensor, positions: Ints) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the queries, and the sessions' own items and their boosted logits, [sessions, max_clicks]."""
        examples, worker = self._examples, self._worker
        graphs = build_graphs(contexts := examples.contexts(positions), examples.max_clicks)
        arrays = input_arrays(contexts, graphs, examples.with_sides)
        inputs, (nodes, sessions, ages) = Inputs.upload(
            worker, arrays, graphs.items, graphs.sessions, graphs.roles // REPEAT_LEVELS
        )
        vectors = item_vectors[nodes]
        queries, boosts = network(vectors, *inputs.arguments(item_vectors))
        items = worker.tensor(graphs.items[graphs.last]).unsqueeze(1).repeat(1, examples.max_clicks)
        logits = torch.full_like(items, -torch.inf, dtype=queries.dtype)
        items[sessions, ages] = nodes
        logits[sessions, ages] = torch.linalg.vecdot(queries[sessions], vectors) + boosts
        return queries, items, logits
