"""Where fitting runs: a device, and perhaps other workers to exchange tensors with."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import torch
import torch.distributed as distributed

from backlist.core.arrays import Array
from backlist.host.system import gpu_number
from backlist_trainer.fitting.progress import Progress, silent

Batch = TypeVar("Batch")


def choose_device(name: str) -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpu_number(name, torch.cuda.device_count())
    return torch.device(name)


@dataclass
class Worker:
    """With a size of 1, every exchange returns what it was given."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    size: int = 1
    progress: Progress = silent
    on_epoch: Callable[[int, float], None] | None = None  # Takes the epoch and its validation score.
    bytes_sent: int = 0

    @property
    def product_type(self) -> torch.dtype:
        """bfloat16 where the hardware multiplies it: several times faster there, and far slower elsewhere."""
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            features = torch.cpu.get_capabilities()
            native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
        return torch.bfloat16 if native else torch.float32

    def random(self, seed: int, epoch: int, *, shared: bool = False) -> np.random.Generator:
        """Depends on nothing that came before, so that a run can resume. A shared one is alike on every worker."""
        return np.random.default_rng([seed, epoch, 0 if shared else 1 + self.rank])

    def split(self, examples: Array, batch_size: int) -> list[Array]:
        """Into as many batches as on every other worker. Together, their batches are about this large."""
        return np.array_split(examples, max(1, round(self.total(len(examples)) / batch_size)))

    def ahead(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Builds each batch while a GPU works on the one before. On a CPU there is no idle core for that."""
        if self.device.type == "cpu":
            yield from batches
            return
        with ThreadPoolExecutor(1) as builder:
            pending = builder.submit(next, batches, None)
            while (batch := pending.result()) is not None:
                pending = builder.submit(next, batches, None)
                yield batch

    def tensor(self, array: Array) -> torch.Tensor:
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        # From pinned memory the copy does not wait for the device's queue.
        return tensor if self.device.type == "cpu" else tensor.pin_memory().to(self.device, non_blocking=True)

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """Over all workers, in place."""
        if self.size > 1:
            self.bytes_sent += tensor.nbytes
            distributed.all_reduce(tensor)
        return tensor

    def sum_array(self, array: Array) -> Array:
        return self.sum(self.tensor(np.array(array))).cpu().numpy()

    def total(self, value: float) -> float:
        return float(self._each(value).sum())

    def mean(self, total: float, count: float) -> float:
        """Of numbers that are spread over the workers."""
        total, count = self.sum_array(np.array([total, count], np.float64))
        return float(total / max(count, 1))

    def largest(self, value: float) -> float:
        return float(self._each(value).max())

    def descend(self, optimizer: torch.optim.Optimizer, largest_norm: float | None = None) -> None:
        """One step on the sum of all workers' gradients, which it then clears."""
        parameters = optimizer.param_groups[0]["params"]
        if self.size > 1:
            gradients = [parameter.grad for parameter in parameters]
            total = self.sum(torch.cat([gradient.flatten() for gradient in gradients]))
            for gradient, part in zip(gradients, total.split([one.numel() for one in gradients]), strict=True):
                gradient.copy_(part.view_as(gradient))
        if largest_norm:
            torch.nn.utils.clip_grad_norm_(parameters, largest_norm)
        optimizer.step()
        optimizer.zero_grad()

    def sum_rows(self, rows: torch.Tensor, values: torch.Tensor, common: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Adds up sparse tables, given as distinct rows and their values, of which only those rows travel.

        The first `common` rows are the same on every worker.
        """
        if self.size == 1:
            return rows, values
        leading = self.sum(values[:common].to(self.product_type)).float()
        all_rows, all_values = self.concatenate(rows[common:], values[common:].to(self.product_type))
        distinct, places = all_rows.unique(return_inverse=True)
        sums = values.new_zeros(common + len(distinct), values.shape[1])
        sums[:common] = leading
        return torch.cat([rows[:common], distinct]), sums.index_add_(0, places + common, all_values.float())

    def concatenate(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        """Each tensor, with every worker's rows in the order of their ranks. One worker's tensors are equally long."""
        if self.size == 1:
            return list(tensors)
        lengths = self._each(len(tensors[0])).astype(int).tolist()
        # As one table of bytes, since each exchange costs far more than its size does.
        columns = [tensor.reshape(len(tensor), math.prod(tensor.shape[1:])).view(torch.uint8) for tensor in tensors]
        padded = torch.nn.functional.pad(torch.cat(columns, 1), (0, 0, 0, max(lengths) - len(tensors[0])))
        parts = [torch.empty_like(padded) for _ in lengths]
        self.bytes_sent += padded.nbytes
        distributed.all_gather(parts, padded)
        joined = torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])
        return [
            own.flatten().clone().view(tensor.dtype).view(len(joined), *tensor.shape[1:])
            for own, tensor in zip(joined.split([column.shape[1] for column in columns], 1), tensors, strict=True)
        ]

    def _each(self, value: float) -> Array:
        return self.sum_array(np.where(np.arange(self.size) == self.rank, float(value), 0))
