"""Checks that a cluster can hold the workers, before Ray would wait for it without end."""

import uuid
from contextlib import suppress
from typing import Any, Protocol

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from backlist.errors import BacklistError, InputError
from backlist.store.blobs import Blobs
from backlist.store.layout import SCRATCH


class Resources(Protocol):
    """Says what the user has asked of a cluster."""

    @property
    def workers(self) -> int:
        """The number of workers."""

    @property
    def threads(self) -> int | None:
        """The threads of each worker, or None to leave them to the cluster."""

    @property
    def device(self) -> str:
        """One of `auto`, `cpu` and `cuda`."""


def worker_resources(wanted: Resources) -> tuple[int, bool]:
    """Returns the threads for each worker, and whether each gets a GPU."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus, cpus = sum(node.get("GPU", 0) for node in nodes), [int(node.get("CPU", 0)) for node in nodes]
    if wanted.device not in ("auto", "cpu", "cuda"):
        raise InputError(f"on Ray the device is auto, cpu or cuda, not {wanted.device!r}")
    use_gpu = wanted.device == "cuda" or (wanted.device == "auto" and gpus >= wanted.workers)
    fitting = (count for count in range(max(cpus), 0, -1) if sum(own // count for own in cpus) >= wanted.workers)
    threads = wanted.threads or next(fitting, 1)
    # Ray would wait for more nodes without end.
    if sum(own // threads for own in cpus) < wanted.workers or (use_gpu and gpus < wanted.workers):
        needed = f"{wanted.workers} workers of {threads} CPU" + (" and 1 GPU" if use_gpu else "")
        raise InputError(f"the cluster has {sum(cpus)} CPUs and {gpus:g} GPUs, too few for {needed}: ask for less")
    if use_gpu:
        _check_gpus()
    return threads, use_gpu


def _check_gpus() -> None:
    """Ray counts a GPU that torch cannot use, and the workers would then fail with no word of why."""
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    look = ray.remote(max_calls=1)(_has_cuda).options
    works = ray.get([look(num_cpus=0, scheduling_strategy=on_node(node)).remote() for node in nodes])
    if not all(works):
        raise InputError(
            f"torch cannot use the GPUs of {works.count(False)} node(s): they need backlist[gpu] and an NVIDIA driver "
            "of version 580 or later. --device cpu trains without them"
        )


def _has_cuda() -> bool:
    return torch.cuda.is_available()


def on_node(node_id: str) -> Any:
    """Returns Ray's scheduling strategy for running on this node and no other."""
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def check_shared(location: str) -> None:
    """Raises an `InputError` unless every node can read the store."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    blobs, probe = Blobs(location), f"{SCRATCH}/probe-{uuid.uuid4().hex}"
    blobs.write(probe, b"probe")
    try:
        look = ray.remote(_sees).options
        seen = ray.get(
            [look(num_cpus=0, scheduling_strategy=on_node(node["NodeID"])).remote(location, probe) for node in nodes]
        )
    finally:
        blobs.delete(probe)
    if not all(seen):
        raise InputError(
            f"{seen.count(False)} of the cluster's {len(nodes)} nodes cannot read {location}: "
            "set --store to an s3:// URL, with credentials on every node, or to a folder that every node mounts"
        )


def _sees(location: str, probe: str) -> bool:
    with suppress(BacklistError, FileNotFoundError):
        return bool(Blobs(location).read(probe))
    return False
