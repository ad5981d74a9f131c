"""The random numbers of a fit. An epoch's depend on nothing that came before, so that a run can resume."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def worker_random(seed: int, epoch: int, rank: int) -> np.random.Generator:
    """Returns one worker's own generator for an epoch."""
    return np.random.default_rng([seed, epoch, 1 + rank])


def shared_random(seed: int, epoch: int) -> np.random.Generator:
    """Returns a generator for an epoch that is the same on every worker."""
    return np.random.default_rng([seed, epoch, 0])


@contextmanager
def seeded_torch(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds torch's global generators for the CPU and this device, and afterwards puts the caller's state back."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
