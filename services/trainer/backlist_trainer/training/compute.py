"""Where a fit runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from backlist.host.system import cores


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
        """Sets this process's threads, and afterwards puts the caller's number back."""
        before = torch.get_num_threads()
        wanted = self.threads if self.threads and not self.on_ray else _default_threads(before)
        if wanted != before:
            torch.set_num_threads(wanted)
        try:
            yield
        finally:
            # FAISS may have changed it too, where the two libraries share one OpenMP.
            if torch.get_num_threads() != before:
                torch.set_num_threads(before)


def _default_threads(torch_default: int) -> int:
    """Torch knows no container's quota. A Ray job that sets no OMP_NUM_THREADS inherits a 1 from its supervisor."""
    job = os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR")
    return cores() if job and "OMP_NUM_THREADS" not in job else min(torch_default, cores())
