"""The default SR-GNN: packed batches, a sampled softmax, sparse updates and a running average of the weights."""

from collections.abc import Callable
from copy import deepcopy
from typing import override

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from backlist.bundle.bundle import ModelParts
from backlist.bundle.embedders import SessionNetwork
from backlist.bundle.parts import ItemVectors
from backlist.bundle.upkeep import Trends
from backlist.core import novelty
from backlist.core.arrays import Ints
from backlist.core.contexts import LOOKBACK, Contexts
from backlist.core.graphs import build_graphs
from backlist_trainer.fitting.devices import prefetch, product_type
from backlist_trainer.fitting.method import Learner, ModelArtifacts, State, Task
from backlist_trainer.fitting.optimizer import optimizer_step
from backlist_trainer.fitting.randomness import shared_random, worker_random
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.common.negatives import NegativeSampler, log_sum_of_negatives
from backlist_trainer.methods.common.sparse_embedding import SparseEmbedding
from backlist_trainer.methods.srgnn.corrections import (
    FLOORS,
    HORIZONS,
    TRENDS,
    Corrected,
    Corrections,
    Trend,
    floors_by_age,
    lift,
    recent_clicks,
)
from backlist_trainer.methods.srgnn.examples import Examples
from backlist_trainer.methods.srgnn.held_out_clicks import HeldOutClicks
from backlist_trainer.methods.srgnn.inputs import Inputs, exportable, input_arrays
from backlist_trainer.methods.srgnn.networks import FastNetwork
from backlist_trainer.methods.srgnn.sampled_softmax import plan_step, sampled_loss, seen_negatives
from backlist_trainer.methods.srgnn.settings import SrgnnSettings

_WARM_UP_STEPS = 30
# Drawing rows from a table of masks costs far less than drawing every flag.
_DROPOUT_MASKS = 4096


class FastLearner(Learner):
    """Trains the default SR-GNN with a sampled softmax, and validates and serves an average of its weights."""

    tuned: Corrections

    def __init__(self, task: Task, settings: SrgnnSettings, worker: Worker) -> None:
        self.epochs, self.patience = settings.epochs, settings.patience
        self.tuned = Corrections.starting_from(task.tuned)
        self._settings, self._worker = settings, worker
        self._examples = examples = Examples(task, settings, worker)
        self._held_out = HeldOutClicks(self._examples, settings.exclude_seen, worker)
        dimensions = settings.dimensions
        self._items = SparseEmbedding(torch.randn(examples.item_count, dimensions) * 0.5 / dimensions**0.5, worker)
        self._network = FastNetwork(dimensions, examples.max_clicks, settings.scale, examples.with_sides)
        self._network.to(worker.device)
        self._parameters = list(self._network.parameters())
        self._optimizer = torch.optim.Adam(self._parameters, fused=True)
        kept = torch.rand(_DROPOUT_MASKS, dimensions) >= settings.dropout
        self._masks = (kept / (1 - settings.dropout)).to(worker.device, product_type(worker.device))
        self._scratch = np.full(examples.item_count, -1)
        self._steps = 0
        # The averages are what is validated and served.
        self._mean_items, self._mean_network = self._items.weights.clone(), deepcopy(self._network)
        self._summarised = functional.normalize(self._mean_items) if examples.with_sides else self._mean_items
        self._masks_seen = examples.with_sides and (task.with_pasts or settings.exclude_seen == "all")
        self._counts = examples.counts()
        self._recent = recent_clicks(examples, worker)
        self._trends = worker.tensor(np.array([novelty.trend(own, self._counts) for own in self._recent], np.float32))

    @override
    def train_epoch(self, epoch: int, report: Callable[[float], None]) -> float:
        settings, worker = self._settings, self._worker
        random = worker_random(settings.seed, epoch, worker.rank)
        sampler = NegativeSampler(np.sqrt(self._counts), settings.negatives, shared_random(settings.seed, epoch))
        positions = self._favouring_recent(random)
        steps, batches = self._examples.batches(positions, random)
        # Averaging passes over the whole table, so a large catalogue does it less often.
        interval = min(max(10, len(self._counts) // 2000), steps)
        total = torch.zeros((), device=worker.device)
        prepared = (self._prepare(*batch, sampler, random) for batch in batches)
        for step, (inputs, tensors) in enumerate(prefetch(prepared, worker.device), 1):
            total += self._step(inputs, *tensors)
            if (steps - step) % interval == 0:
                self._average(min(1, interval / min(settings.averaging * steps, self._steps / 3)))
            report(step / steps)
        return worker.collectives.mean(float(total), len(positions))

    def _favouring_recent(self, random: np.random.Generator) -> Ints:
        """Draws an epoch's examples, with the latest `exp(recency)` times as likely as the oldest."""
        positions = self._examples.training
        weights = np.exp(self._settings.recency * self._examples.moments[positions])
        weights /= self._worker.collectives.mean(weights.sum(), len(weights))
        return np.repeat(positions, (weights + random.random(len(weights))).astype(np.int64))

    def _prepare(
        self, contexts: Contexts, targets: Ints, sampler: NegativeSampler, random: np.random.Generator
    ) -> tuple[Inputs, list[Tensor]]:
        graphs, (negatives, corrections) = build_graphs(contexts, self._examples.max_clicks), sampler.draw()
        masks = random.integers(_DROPOUT_MASKS, size=len(graphs.items))
        step = plan_step(graphs, targets, negatives, self._scratch)
        if self._masks_seen:
            seen = contexts.latest(LOOKBACK)
            hits = seen_negatives(seen.values, seen.offsets, targets, negatives, self._scratch)
            step = step._replace(accidental_hits=np.concatenate([step.accidental_hits, hits]))
        inputs = input_arrays(contexts, graphs, self._examples.with_sides, random)
        return Inputs.upload(self._worker, inputs, *step, corrections, masks)

    def _step(self, inputs: Inputs, *tensors: Tensor) -> Tensor:
        worker, settings, precision = self._worker, self._settings, product_type(self._worker.device)
        rows, places, target_nodes, accidental_hits, corrections, masks = tensors
        arguments = inputs.arguments(self._summarised)
        items, sessions = self._items.read(rows, places, len(corrections)), arguments[0]
        nodes, targets = items.vectors.split([len(sessions), len(target_nodes)])
        with torch.autocast(worker.device.type, torch.bfloat16, enabled=precision == torch.bfloat16):
            queries, boosts = self._network(nodes.to(precision) * self._masks.index_select(0, masks), *arguments)
        node_logits = (nodes * queries.index_select(0, sessions)).sum(1) + boosts
        others, _ = log_sum_of_negatives(queries, items.negatives, corrections, accidental_hits)
        loss = sampled_loss(node_logits, sessions, (queries * targets).sum(1), target_nodes, others)
        (loss / self._examples.batch_size).backward()

        self._steps += 1
        self._optimizer.param_groups[0]["lr"] = settings.learning_rate * min(1, self._steps / _WARM_UP_STEPS)
        optimizer_step(self._optimizer, worker.collectives)
        self._items.update(items, settings.item_learning_rate)
        return loss.detach()

    @torch.no_grad()
    def _average(self, weight: float) -> None:
        self._items.exchange()
        self._mean_items.lerp_(self._items.weights, weight)
        for mean, parameter in zip(self._mean_network.parameters(), self._parameters, strict=True):
            mean.lerp_(parameter, weight)
        self._refresh_summarised()

    def _refresh_summarised(self) -> None:
        if self._examples.with_sides:
            functional.normalize(self._mean_items, out=self._summarised)

    @override
    def validate(self) -> float:
        worker, tuned, own = self._worker, self.tuned, self._examples.max_clicks
        biases = self._biases(tuned.trend).masked_fill(worker.tensor(self._counts == 0), -torch.inf)
        vectors = functional.normalize(self._mean_items)
        items, logits, is_target = self._held_out.shortlists(self._mean_network, vectors, biases)
        # Only these can change the score, which is worked out for many corrections.
        telling = (is_target | logits.isnan()).any(1)
        items, logits, is_target = items[telling], logits[telling], is_target[telling]

        def score(trend: Trend, floor: float) -> float:
            corrected = logits + self._biases(trend)[items]
            corrected[:, :own] += lift(corrected[:, :own], self._floors(floor).to(worker.device)).nan_to_num(posinf=0)
            return self._held_out.validator.score(corrected, is_target)

        tuned.floor = max(FLOORS, key=lambda floor: score(tuned.trend, floor))
        tuned.trend = max(TRENDS, key=lambda trend: score(trend, tuned.floor))
        return score(tuned.trend, tuned.floor)

    def _floors(self, cosine: float) -> Tensor:
        return floors_by_age(self._settings.scale * cosine, self._examples.max_clicks)

    def _biases(self, trend: Trend) -> Tensor:
        return trend.weight * self._trends[trend.horizon]

    @override
    def state(self) -> State:
        return {
            "items": self._items.state(),
            "network": self._network.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "mean_items": self._mean_items,
            "mean_network": self._mean_network.state_dict(),
            "steps": self._steps,
        }

    @override
    def restore(self, state: State) -> None:
        self._items.restore(state["items"])
        self._network.load_state_dict(state["network"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._mean_items.copy_(state["mean_items"])
        self._mean_network.load_state_dict(state["mean_network"])
        self._steps = state["steps"]
        self._refresh_summarised()

    @override
    def artifacts(self) -> ModelArtifacts:
        biases = self._biases(self.tuned.trend).unsqueeze(1)
        vectors = torch.cat([functional.normalize(self._mean_items), biases], 1).numpy(force=True)
        network = Corrected(deepcopy(self._mean_network).cpu(), self._floors(self.tuned.floor))
        weights = np.array([1] * self._settings.dimensions + [0], np.float32)
        parts = ModelParts(
            items=ItemVectors(vectors=vectors, similarity_weights=weights),
            embedder=SessionNetwork(max_clicks=self._examples.max_clicks, with_sides=self._examples.with_sides),
        )
        if weight := self.tuned.trend.weight:
            recent = self._recent[horizon := self.tuned.trend.horizon].astype(np.float32)
            parts.trends = Trends(weight=weight, horizon=HORIZONS[horizon], recent_clicks=recent)
        return ModelArtifacts(parts, embedder_network=exportable(network, vectors, self._examples.with_sides))
