"""The one training function: it runs in process and on each Ray worker."""

import math
import os
import time
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch

from backlist.errors import DivergenceError
from backlist.host.system import keep_freed_memory
from backlist_trainer.fitting.method import Learner, Method, ModelArtifacts, State, Task
from backlist_trainer.fitting.settings import Settings
from backlist_trainer.fitting.worker import Worker

STAGES = ("fit", "catch-up")


@dataclass(frozen=True)
class Fitted:
    validated: ModelArtifacts  # Has not seen the held-out events.
    final: ModelArtifacts
    curve: list[dict[str, float]]  # Each epoch's loss, validation score, seconds and traffic.
    tuned: State


class Checkpoint(Protocol):
    def load(self, stage: str) -> State | None: ...

    def save(self, stage: str, state: State) -> None: ...


def fit(
    method: Method[Any], task: Task, settings: Settings, worker: Worker, checkpoint: Checkpoint | None = None
) -> Fitted:
    """Fits once to learn how long to fit, and then afresh on all the events.

    The newest events matter most, and a model that only continues on them ends up clearly less accurate.
    """
    keep_freed_memory()
    # Each batch has a new size, and oneDNN would keep a gigabyte of kernels that it never uses again.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "8")
    torch.manual_seed(settings.seed)
    learner = method.learner(task, settings, worker)
    curve = run_epochs(learner, worker, checkpoint)
    validated = learner.artifacts()
    if not settings.catch_up:
        return Fitted(validated, validated, curve, learner.tuned)
    task = replace(task, held_out=np.zeros_like(task.held_out), tuned=learner.tuned)
    del learner
    torch.manual_seed(settings.seed)
    learner = method.learner(task, settings, worker)
    run_epochs(learner, worker, checkpoint)
    return Fitted(validated, learner.artifacts(), curve, learner.tuned)


def run_epochs(learner: Learner, worker: Worker, checkpoint: Checkpoint | None = None) -> list[dict[str, float]]:
    """Runs the epochs in `learner.tuned` if it has any. Else finds the best number, and goes back to that epoch."""
    searching = "epochs" not in learner.tuned
    stage, epochs = (STAGES[0], learner.epochs) if searching else (STAGES[1], learner.tuned["epochs"])
    curve: list[dict[str, float]] = []
    best: State = {}
    if saved := checkpoint and checkpoint.load(stage):
        curve, best = saved["curve"], saved["best"]
        _restore(learner, deepcopy(saved["latest"]))
        worker.progress(f"Resuming after epoch {len(curve)}", None, "")
    del saved

    def report(done: float) -> None:
        score = f", validation {curve[-1]['validation']:.4f}" if curve and searching else ""
        title = "Fitting" if searching else "Catching up"
        worker.progress(title, (len(curve) + done) / epochs, f"epoch {len(curve) + 1}{score}")

    while len(curve) < epochs and _epochs_since_best(curve) < learner.patience:
        start, sent = time.perf_counter(), worker.bytes_sent
        loss = learner.train_epoch(len(curve), report)
        seconds, sent = time.perf_counter() - start, worker.bytes_sent - sent
        score = learner.validate() if searching and math.isfinite(loss) else len(curve)
        if not math.isfinite(loss + score):
            raise DivergenceError(
                f"training diverged in epoch {len(curve) + 1}: the loss is not a number. Try a lower learning_rate"
            )
        curve.append({"loss": loss, "validation": score, "seconds": seconds, "bytes_sent": sent})
        if worker.on_epoch:
            worker.on_epoch(len(curve), score)
        latest = {"model": learner.state(), "tuned": learner.tuned}
        if searching and not _epochs_since_best(curve):
            best.clear()  # Before the copy is made, so that there are never two.
            best = latest = deepcopy(latest)
        if checkpoint and worker.rank == 0:
            checkpoint.save(stage, {"curve": curve, "best": best, "latest": latest})
    if _epochs_since_best(curve):
        _restore(learner, best)
    learner.tuned["epochs"] = len(curve) - _epochs_since_best(curve)
    return curve


def _restore(learner: Learner, saved: State) -> None:
    learner.restore(saved["model"])
    learner.tuned = saved["tuned"]


def _epochs_since_best(curve: list[dict[str, float]]) -> int:
    return int(np.argmax([epoch["validation"] for epoch in reversed(curve)])) if curve else 0
