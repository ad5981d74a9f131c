"""SR-GNN as its authors train it: a full softmax, and Adam on every weight."""

from collections.abc import Callable
from copy import deepcopy
from typing import override

import numpy as np
import torch
from torch.nn import functional

from backlist.bundle.bundle import ModelParts
from backlist.bundle.embedders import SessionNetwork
from backlist.bundle.parts import ItemVectors
from backlist.core.graphs import build_graphs
from backlist_trainer.fitting.devices import product_type
from backlist_trainer.fitting.method import Learner, ModelArtifacts, State, Task
from backlist_trainer.fitting.optimizer import optimizer_step
from backlist_trainer.fitting.randomness import worker_random
from backlist_trainer.fitting.tuned import Tuned
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.srgnn.examples import Examples
from backlist_trainer.methods.srgnn.held_out_clicks import HeldOutClicks
from backlist_trainer.methods.srgnn.inputs import Inputs, exportable, input_arrays
from backlist_trainer.methods.srgnn.networks import PublishedNetwork
from backlist_trainer.methods.srgnn.settings import SrgnnSettings

_L2, _DECAY, _DECAY_EPOCHS = 1e-5, 0.1, 3


class PublishedLearner(Learner):
    """Trains the paper's SR-GNN with a full softmax and Adam."""

    def __init__(self, task: Task, settings: SrgnnSettings, worker: Worker) -> None:
        self.epochs, self.patience = settings.epochs, settings.patience
        self.tuned = Tuned.starting_from(task.tuned)
        self._settings, self._worker = settings, worker
        self._examples = Examples(task, settings, worker)
        self._held_out = HeldOutClicks(self._examples, settings.exclude_seen, worker)
        self._network = PublishedNetwork(settings.dimensions)
        self._items = torch.nn.Embedding(self._examples.item_count, settings.dimensions)
        self._model = torch.nn.ModuleList([self._network, self._items])
        for parameter in self._model.parameters():
            torch.nn.init.uniform_(parameter, -(settings.dimensions**-0.5), settings.dimensions**-0.5)
        self._optimizer = torch.optim.Adam(self._model.to(worker.device).parameters(), weight_decay=_L2, fused=True)

    @override
    def train_epoch(self, epoch: int, report: Callable[[float], None]) -> float:
        worker, positions = self._worker, self._examples.training
        self._optimizer.param_groups[0]["lr"] = self._settings.learning_rate * _DECAY ** (epoch // _DECAY_EPOCHS)
        steps, batches = self._examples.batches(positions, worker_random(self._settings.seed, epoch, worker.rank))
        total, precision = torch.zeros((), device=worker.device), product_type(worker.device)
        for step, (contexts, targets) in enumerate(batches):
            graphs = build_graphs(contexts, self._examples.max_clicks)
            arrays = input_arrays(contexts, graphs, False)
            inputs, (items, labels) = Inputs.upload(worker, arrays, graphs.items, targets)
            queries, _ = self._network(self._items(items), *inputs.tensors)
            logits = queries.to(precision) @ self._items.weight.to(precision).T
            loss = functional.nll_loss(logits.log_softmax(1), labels, reduction="none").float().sum()
            (loss / self._examples.batch_size).backward()
            optimizer_step(self._optimizer, worker.collectives)
            total += loss.detach()
            report(step / steps)
        return worker.collectives.mean(float(total), len(positions))

    @override
    def validate(self) -> float:
        vectors = self._items.weight
        _, logits, is_target = self._held_out.shortlists(self._network, vectors, vectors.new_zeros(len(vectors)))
        return self._held_out.validator.score(logits, is_target)

    @override
    def state(self) -> State:
        return {"model": self._model.state_dict(), "optimizer": self._optimizer.state_dict()}

    @override
    def restore(self, state: State) -> None:
        self._model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])

    @override
    def artifacts(self) -> ModelArtifacts:
        vectors = self._items.weight.numpy(force=True).copy()
        parts = ModelParts(
            items=ItemVectors(vectors=vectors, similarity_weights=np.ones(vectors.shape[1], np.float32)),
            embedder=SessionNetwork(max_clicks=self._examples.max_clicks),
        )
        return ModelArtifacts(parts, embedder_network=exportable(deepcopy(self._network).cpu(), vectors, False))
