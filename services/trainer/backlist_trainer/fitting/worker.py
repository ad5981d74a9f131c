"""What a learner is told about the process that it runs in."""

from dataclasses import dataclass, field
from functools import cached_property

import torch

from backlist.core.arrays import Array
from backlist_trainer.fitting.collectives import Collectives
from backlist_trainer.fitting.devices import all_to_device, to_device
from backlist_trainer.fitting.progress import OnEpoch, Progress, silent


@dataclass(frozen=True)
class Worker:
    """Holds one process's device, its place among the workers, and where it reports. By default it is alone."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    size: int = 1  # The number of workers.
    progress: Progress = silent
    on_epoch: OnEpoch | None = None

    @cached_property
    def collectives(self) -> Collectives:
        """The exchanges with the other workers."""
        return Collectives(self.device, self.rank, self.size)

    def tensor(self, array: Array) -> torch.Tensor:
        """Returns the array as a tensor on this worker's device."""
        return to_device(array, self.device)

    def tensors(self, *arrays: Array) -> list[torch.Tensor]:
        """Returns several arrays as tensors on this worker's device, in one upload."""
        return all_to_device(arrays, self.device)
