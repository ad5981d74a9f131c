"""Where a fit runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Compute:
    """Says on how many workers and threads, and on which device and cluster, a fit runs."""

    workers: int = 1
    threads: int | None = None  # For each worker.
    device: str = "auto"
    ray_address: str | None = None

    @property
    def on_ray(self) -> bool:
        """Whether the fit runs on Ray workers, and not in this process."""
        return self.workers > 1 or self.ray_address is not None

    @property
    def cpus(self) -> int:
        """The fewest CPUs that a cluster needs for these workers."""
        return self.workers * (self.threads or 1)

    @contextmanager
    def torch_threads(self) -> Iterator[None]:
        """Applies `threads` if the fit runs in this process, and afterwards puts the caller's number back."""
        before = torch.get_num_threads()
        if self.threads and not self.on_ray:
            torch.set_num_threads(self.threads)
        try:
            yield
        finally:
            # FAISS may have changed it too, where the two libraries share one OpenMP.
            if torch.get_num_threads() != before:
                torch.set_num_threads(before)
