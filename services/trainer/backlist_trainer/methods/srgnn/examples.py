"""Training examples: every click but a session's first, with the clicks before it."""

from collections.abc import Iterator

import numpy as np
import torch

from backlist.core.arrays import Array, Floats, Ints, Ragged, spans
from backlist.core.graphs import Graphs, build_graphs
from backlist_trainer.dataset.cases import MAX_PREFIX, next_clicks
from backlist_trainer.fitting.method import ExportableNetwork, Task
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.srgnn.networks import GRAPH_INPUTS
from backlist_trainer.methods.srgnn.settings import SrgnnSettings

# Validation ranks the whole catalogue, so it takes a sample that costs a small part of an epoch.
_VALIDATION_SHARE, _USUAL_VALIDATION, _FEWEST_VALIDATION = 0.03, 10_000, 2000
_VALIDATION_SCORES = 10**9
# Older clicks help, and cost little unless most sessions have them.
_FEWEST_CLICKS, _MOST_CLICKS = 12, 30


class Examples:
    """Holds this worker's next-click examples, each as its target's position in `clicks`."""

    def __init__(self, task: Task, settings: SrgnnSettings, worker: Worker) -> None:
        self._worker = worker
        log = task.log
        sessions, numbers = log.session_rows()
        self.item_count = len(log.item_ids)
        self.clicks = sessions.values  # [clicks], their items.
        self.is_training = ~task.held_out[log.sessions >= 0]  # [clicks]
        # Sessions are numbered by time, so this runs from 0 for the oldest click to 1 for the latest.
        self.moments = np.repeat((numbers + 1) / len(log.baskets), sessions.lengths)
        self._starts = np.repeat(sessions.offsets[:-1], sessions.lengths)
        baskets = np.flatnonzero(log.baskets[numbers])
        self._basket_clicks = spans(sessions.offsets[baskets], sessions.offsets[baskets + 1])[0]

        positions, _ = next_clicks(sessions)
        self.training, held_out = (positions[self.is_training[positions]], positions[~self.is_training[positions]])
        training_count = int(worker.collectives.total(len(self.training)))
        self.batch_size = settings.batch_size or int(np.clip(2.2 * training_count**0.5, 128, 2048))
        shown = np.minimum(self.training - self._starts[self.training], _MOST_CLICKS)
        long_sessions = worker.collectives.mean(shown.sum(), len(shown)) > _FEWEST_CLICKS
        self.max_clicks = settings.max_clicks or (_FEWEST_CLICKS if long_sessions else _MOST_CLICKS)
        wanted = max(_USUAL_VALIDATION, int(_VALIDATION_SHARE * training_count))
        wanted = min(wanted, max(_FEWEST_VALIDATION, _VALIDATION_SCORES // self.item_count)) // worker.size
        self.validation = np.sort(np.random.default_rng(settings.seed).permutation(held_out)[:wanted])

    def counts(self, weights: Array | None = None) -> Array:
        """Returns the number of each item's training clicks over all workers, or the sum of their weights."""
        return self._worker.collectives.sum_array(np.bincount(self.clicks[self.is_training], weights, self.item_count))

    def batches(self, positions: Ints, random: np.random.Generator) -> tuple[int, Iterator[tuple[Graphs, Ints]]]:
        """Returns the number of steps, which is the same on every worker, and each step's graphs and targets."""
        clicks = self.clicks
        if len(self._basket_clicks):
            # A new order each time, so that there is none to learn.
            rows, clicks = self._basket_clicks, clicks.copy()
            clicks[rows] = clicks[rows[np.argsort(self._starts[rows] + random.random(len(rows)))]]
        parts = self._worker.collectives.split_evenly(random.permutation(positions), self.batch_size)
        return len(parts), ((self.graphs(part, clicks), clicks[part]) for part in parts)

    def clicks_before(self, positions: Ints) -> Ragged:
        """Returns the earlier clicks of each example's session, oldest first, as far back as a test case goes."""
        shown, offsets = spans(np.maximum(self._starts[positions], positions - MAX_PREFIX), positions)
        return Ragged(self.clicks[shown], offsets)

    def graphs(self, positions: Ints, clicks: Ints) -> Graphs:
        """Returns the session graph of the clicks before each of these positions."""
        return build_graphs(clicks, self._starts[positions], positions, self.max_clicks)


def graph_tensors(graphs: Graphs, worker: Worker) -> list[torch.Tensor]:
    """Returns the graphs on the worker's device, in the order of the networks' arguments."""
    return [worker.tensor(getattr(graphs, name)) for name in GRAPH_INPUTS]


def exportable(module: torch.nn.Module, item_vectors: Floats) -> ExportableNetwork:
    """Returns a session network with the example inputs that its ONNX export needs."""
    # No two axes of the example are equally long, or the exporter would take them for one.
    graphs = build_graphs(np.array([0, 1, 0, 1, 2, 3, 2, 4]), np.array([0, 4, 7]), np.array([4, 7, 8]), 4)
    graphs = graphs._replace(roles=graphs.roles * 0, lengths=graphs.lengths * 0)
    inputs = dict(zip(GRAPH_INPUTS, graph_tensors(graphs, Worker()), strict=True))
    nodes = torch.ones(len(graphs.items), item_vectors.shape[1])
    return ExportableNetwork(module, {"nodes": nodes, **inputs}, ["queries", "boosts"])
