"""Joins the workers in a torch process group: Gloo on CPUs, NCCL on GPUs.

Ray's own set-up would have the first worker listen on every interface. This one listens on its node's address alone.
"""

import os
import socket
from datetime import timedelta
from typing import Any

import ray
import torch.distributed as distributed
from ray.train.backend import Backend
from ray.train.torch import TorchConfig
from torch.distributed import TCPStore  # type: ignore[attr-defined]

_TIMEOUT = timedelta(minutes=30)
_listeners: list[socket.socket] = []  # The first worker's, from one remote call to the next.


class ProcessGroup(TorchConfig):  # type: ignore[misc]
    """Tells Ray Train to form the process group with this module's backend."""

    @property
    def backend_cls(self) -> type[_Backend]:
        """The backend that Ray Train starts."""
        return _Backend


class _Backend(Backend):  # type: ignore[misc]
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: ProcessGroup) -> None:
        size, address = len(worker_group), worker_group.execute_single(0, _listen)
        ray.get(
            [
                worker_group.execute_single_async(rank, _join, backend_config.backend, address, rank, size)
                for rank in range(size)
            ]
        )


def _listen() -> tuple[str, int]:
    host = ray.util.get_node_ip_address()
    _listeners.append(socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET))
    return host, _listeners[-1].getsockname()[1]


def _join(backend: str, address: tuple[str, int], rank: int, size: int) -> None:
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")  # A lost worker is then an error, not a hang.
    listener = _listeners.pop().detach() if rank == 0 else None
    store = TCPStore(*address, size, rank == 0, _TIMEOUT, master_listen_fd=listener)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT)
