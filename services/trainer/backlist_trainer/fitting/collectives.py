"""The exchanges between the workers of a data-parallel fit."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as distributed

from backlist.core.arrays import Array
from backlist_trainer.fitting.devices import to_device


@dataclass
class Collectives:
    """Runs all-reduce and all-gather, and counts their traffic. With one worker, each returns what it was given."""

    device: torch.device
    rank: int
    size: int
    bytes_sent: int = 0

    def split_evenly(self, examples: Array, batch_size: int) -> list[Array]:
        """Returns as many batches as on every other worker. Together, a step's batches are about this large."""
        return np.array_split(examples, max(1, round(self.total(len(examples)) / batch_size)))

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """Sums a tensor over all workers, in place (all-reduce), and returns it."""
        if self.size > 1:
            self.bytes_sent += tensor.nbytes
            distributed.all_reduce(tensor)
        return tensor

    def sum_array(self, array: Array) -> Array:
        """Returns the sum of all workers' arrays."""
        return self.sum(to_device(np.array(array), self.device)).cpu().numpy()

    def total(self, value: float) -> float:
        """Returns the sum of all workers' values."""
        return float(self._each(value).sum())

    def mean(self, total: float, count: float) -> float:
        """Returns the mean of numbers that are spread over the workers, from each one's total and count."""
        total, count = self.sum_array(np.array([total, count], np.float64))
        return float(total / max(count, 1))

    def largest(self, value: float) -> float:
        """Returns the largest of all workers' values."""
        return float(self._each(value).max())

    def concatenate(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        """Returns each tensor with all workers' rows, by rank (all-gather). A worker's tensors are equally long."""
        if self.size == 1:
            return list(tensors)
        lengths = self._each(len(tensors[0])).astype(int).tolist()
        return [self._gather(tensor, lengths) for tensor in tensors]

    def _gather(self, tensor: torch.Tensor, lengths: list[int]) -> torch.Tensor:
        padded = tensor.new_zeros(max(lengths), *tensor.shape[1:])
        padded[: len(tensor)] = tensor
        parts = [torch.empty_like(padded) for _ in lengths]
        self.bytes_sent += padded.nbytes
        distributed.all_gather(parts, padded)
        return torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])

    def _each(self, value: float) -> Array:
        return self.sum_array(np.where(np.arange(self.size) == self.rank, float(value), 0))
