"""Chooses a device and its precision, and moves batches to it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from backlist.core.arrays import Array, offsets_of
from backlist.host.system import gpu_number

_ALIGNMENT = 16  # In bytes, which a GPU's vector loads need.


def choose_device(name: str) -> torch.device:
    """Returns the device for `auto`, `cpu`, `cuda` or `cuda:N`."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpu_number(name, torch.cuda.device_count())
    return torch.device(name)


def product_type(device: torch.device) -> torch.dtype:
    """Returns bfloat16 where the hardware multiplies it, and else float32: emulated, it is far slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities()
        native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def to_device(array: Array, device: torch.device) -> torch.Tensor:
    """Returns the array as a tensor on the device. On a CPU the two may share their memory."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    # From pinned memory the copy does not wait for the device's queue.
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def all_to_device(arrays: Sequence[Array], device: torch.device) -> list[torch.Tensor]:
    """Returns the arrays as tensors on the device. They reach a GPU in one copy, since each copy takes a launch."""
    if device.type == "cpu":
        return [to_device(array, device) for array in arrays]
    starts = offsets_of(np.array([array.nbytes + -array.nbytes % _ALIGNMENT for array in arrays])).tolist()
    packed = np.empty(starts.pop(), np.uint8)
    for start, array in zip(starts, arrays, strict=True):
        packed[start : start + array.nbytes].view(array.dtype)[:] = array.ravel()
    uploaded = to_device(packed, device)
    return [
        uploaded[start : start + array.nbytes].view(getattr(torch, array.dtype.name)).view(array.shape)
        for start, array in zip(starts, arrays, strict=True)
    ]


def prefetch[Batch](batches: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
    """Builds each batch while a GPU works on the one before. On a CPU there is no idle core for that."""
    if device.type == "cpu":
        yield from batches
        return
    with ThreadPoolExecutor(1) as builder:
        pending = builder.submit(next, batches, None)
        while (batch := pending.result()) is not None:
            pending = builder.submit(next, batches, None)
            yield batch
