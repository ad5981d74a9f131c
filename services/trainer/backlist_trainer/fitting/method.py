"""What a method gives the trainer, and what it gets."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from backlist.bundle.bundle import ModelParts
from backlist.bundle.terms import NeighbourTerm
from backlist.core.arrays import Mask
from backlist.core.choices import Audience
from backlist_trainer.dataset.events import NONE, EventLog, Table
from backlist_trainer.fitting.settings import Settings
from backlist_trainer.fitting.tuned import Tuned

if TYPE_CHECKING:  # `inspect` reads every `Method`, and must not wait for torch.
    import torch

    from backlist_trainer.fitting.worker import Worker


# Tensors, numbers and nested dicts of them.
State = dict[str, Any]


@dataclass(frozen=True)
class Task:
    """Holds the events to fit. On several workers each has a shard, in which everything keeps its number."""

    log: EventLog
    held_out: Mask  # [events]
    items: Table | None = None  # Row for row with the log's items.
    users: Table | None = None
    tuned: Tuned = field(default_factory=Tuned)  # For the catch-up, in which nothing is held out.
    with_pasts: bool = False  # Whether a model of sessions also reads its users' earlier ones.

    def shard(self, audience: Audience, rank: int, size: int) -> "Task":
        """Returns the events of every `size`-th session or user, for the worker of this rank."""
        owners = self.log.sessions if audience == "sessions" else self.log.users
        if self.with_pasts:  # A user's sessions stay together.
            users = self.log.session_users()
            owners = np.where(users == NONE, owners, users)
        events = np.flatnonzero(owners % size == rank)
        return replace(self, log=self.log.take(events), held_out=self.held_out[events])


@dataclass(frozen=True)
class ExportableNetwork:
    """Holds a module to export to ONNX, with example inputs. Every axis is dynamic but the last of two or more."""

    module: "torch.nn.Module"
    inputs: dict[str, "torch.Tensor"]
    outputs: list[str]


@dataclass(frozen=True)
class ModelArtifacts:
    """Holds a fitted model, ready to be bundled. Its parts have a row for each item and each user of the log."""

    parts: ModelParts
    embedder_network: ExportableNetwork | None = None  # Its ONNX export becomes the `SessionNetwork`'s.
    rescorer_network: ExportableNetwork | None = None  # Likewise the `NetworkRescorer`'s.
    notes: dict[str, float] = field(default_factory=dict)  # Figures of the fit, for the manifest.
    scores_are_logits: bool = True  # If not, validation fits a temperature for them.
    neighbours: NeighbourTerm | None = None  # The training loop adds them, whatever the method.


class Learner(Protocol):
    """Does one worker's part in fitting a model. Every worker makes the same calls in the same order."""

    tuned: Tuned  # What validation has chosen so far. It starts as a copy of the task's.
    epochs: int  # The most that it may run.
    patience: int  # How many epochs without a better validation score end the fit.

    @abstractmethod
    def train_epoch(self, epoch: int, report: Callable[[float], None]) -> float:
        """Trains for one epoch and returns its loss. `report` takes the share of the epoch that is done."""

    @abstractmethod
    def validate(self) -> float:
        """Returns the score on the held-out events, for early stopping. Higher is better."""

    @abstractmethod
    def state(self) -> State:
        """Returns everything that the next epoch depends on. The caller copies it."""

    @abstractmethod
    def restore(self, state: State) -> None:
        """Goes back to what `state` returned."""

    @abstractmethod
    def artifacts(self) -> ModelArtifacts:
        """Returns the model as it now stands."""


@dataclass(frozen=True)
class Method[OwnSettings: Settings]:
    """Declares what a method needs and answers, its settings, and how to make its learner."""

    name: str  # What `--method` takes.
    audience: Audience  # Whether it needs and answers sessions or users.
    settings: type[OwnSettings]
    learner: Callable[[Task, OwnSettings, "Worker"], Learner]  # It imports torch only when it is called.
    # Whether it needs and predicts ratings. If not, it takes every event for interest, and is not shown the dislikes.
    models_ratings: bool = False
