"""The one training function: it runs in process and on each Ray worker."""

import math
import time
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from backlist.bundle.metrics import Epoch
from backlist.errors import DivergenceError
from backlist_trainer.fitting.method import Learner, Method, ModelArtifacts, State, Task
from backlist_trainer.fitting.neighbours import fit_neighbours
from backlist_trainer.fitting.randomness import seeded_torch
from backlist_trainer.fitting.settings import Settings
from backlist_trainer.fitting.tuned import Tuned
from backlist_trainer.fitting.worker import Worker

STAGES = ("fit", "catch-up")
# Raise it when what a checkpoint holds changes. A stage whose checkpoint has another number starts afresh.
_CHECKPOINT_FORMAT = 3


@dataclass(frozen=True)
class Fitted:
    """Holds the outcome of a fit: the model before and after the catch-up, and what validation saw and chose."""

    validated: ModelArtifacts  # Has not seen the held-out events.
    final: ModelArtifacts
    curve: list[Epoch]  # Of the fit that gave `validated`.
    tuned: Tuned


class Checkpoint(Protocol):
    """Keeps the latest epoch of each stage, so that a fit can resume."""

    def load(self, stage: str) -> State | None:
        """Returns what was last saved for this stage, or None."""

    def save(self, stage: str, state: State) -> None:
        """Replaces what was saved for this stage."""


def fit(
    method: Method[Any], task: Task, settings: Settings, worker: Worker, checkpoint: Checkpoint | None = None
) -> Fitted:
    """Fits with early stopping, and then catches up: it fits afresh on all events, for the best number of epochs.

    The newest events matter most, and a model that only continues on them ends up clearly less accurate.
    It leaves the process's allocator, environment, threads and random state as it found them.
    """
    validated, curve, tuned = _fit_stage(method, task, settings, worker, checkpoint)
    if not settings.catch_up:
        return Fitted(validated, validated, curve, tuned)
    task = replace(task, held_out=np.zeros_like(task.held_out), tuned=tuned)
    final, _, tuned = _fit_stage(method, task, settings, worker, checkpoint)
    return Fitted(validated, final, curve, tuned)


def _fit_stage(
    method: Method[Any], task: Task, settings: Settings, worker: Worker, checkpoint: Checkpoint | None
) -> tuple[ModelArtifacts, list[Epoch], Tuned]:
    with seeded_torch(settings.seed, worker.device):
        learner = method.learner(task, settings, worker)
        curve = run_epochs(learner, worker, checkpoint)
        artifacts, tuned = learner.artifacts(), learner.tuned
    del learner  # It is large, and so are the neighbours' tables.
    if settings.has_terms:
        worker.progress("Fitting the neighbours", None, "")
        histories = task.log.take(~task.held_out).histories(method.audience, task.with_pasts).distinct()
        artifacts = replace(artifacts, neighbours=fit_neighbours(histories, len(task.log.item_ids), worker))
    return artifacts, curve, tuned


def run_epochs(learner: Learner, worker: Worker, checkpoint: Checkpoint | None = None) -> list[Epoch]:
    """Trains for `learner.tuned.epochs`, or if that is unset stops early and restores the best epoch.

    It returns the learning curve.
    """
    searching = learner.tuned.epochs is None
    stage, epochs = STAGES[0 if searching else 1], learner.tuned.epochs or learner.epochs
    curve: list[Epoch] = []
    best: State = {}
    saved = checkpoint.load(stage) if checkpoint else None
    if saved and saved.get("format") == _CHECKPOINT_FORMAT:
        curve, best = [Epoch(**epoch) for epoch in saved["curve"]], saved["best"]
        _restore(learner, deepcopy(saved["latest"]))
        worker.progress(f"Resuming after epoch {len(curve)}", None, "")
    del saved

    def report(done: float) -> None:
        score = f", validation {curve[-1].validation:.4f}" if curve and searching else ""
        title = "Fitting" if searching else "Catching up"
        worker.progress(title, (len(curve) + done) / epochs, f"epoch {len(curve) + 1}{score}")

    while len(curve) < epochs and _epochs_since_best(curve) < learner.patience:
        start, sent = time.perf_counter(), worker.collectives.bytes_sent
        loss = learner.train_epoch(len(curve), report)
        seconds, sent = time.perf_counter() - start, worker.collectives.bytes_sent - sent
        score = learner.validate() if searching and math.isfinite(loss) else len(curve)
        if not math.isfinite(loss + score):
            raise DivergenceError(
                f"training diverged in epoch {len(curve) + 1}: the loss is not a number. Try a lower learning_rate"
            )
        curve.append(Epoch(loss=loss, validation=score, seconds=seconds, bytes_sent=sent))
        if worker.on_epoch:
            worker.on_epoch(len(curve), score)
        latest = {"model": learner.state(), "tuned": learner.tuned.model_dump()}
        if searching and not _epochs_since_best(curve):
            best.clear()  # Before the copy is made, so that there are never two.
            best = latest = deepcopy(latest)
        if checkpoint and worker.rank == 0:
            # Only plain values and tensors, which load without running any code.
            points = [epoch.model_dump() for epoch in curve]
            checkpoint.save(stage, {"format": _CHECKPOINT_FORMAT, "curve": points, "best": best, "latest": latest})
    if _epochs_since_best(curve):
        _restore(learner, best)
    learner.tuned.epochs = len(curve) - _epochs_since_best(curve)
    return curve


def _restore(learner: Learner, saved: State) -> None:
    learner.restore(saved["model"])
    learner.tuned.restore(saved["tuned"])


def _epochs_since_best(curve: list[Epoch]) -> int:
    return int(np.argmax([epoch.validation for epoch in reversed(curve)])) if curve else 0
