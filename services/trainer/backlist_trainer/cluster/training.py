"""Runs the one training function on several Ray Train workers, each with its shard of the events."""

import logging
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from logging.handlers import QueueHandler
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from backlist.errors import BacklistError, DivergenceError, InputError, TrainingError
from backlist.host.temporary import temporary_folder
from backlist.store.blobs import Blobs
from backlist.store.layout import SCRATCH
from backlist_trainer.cluster.process_group import ProcessGroup
from backlist_trainer.fitting.loop import Fitted, fit
from backlist_trainer.fitting.method import Method, Task
from backlist_trainer.fitting.progress import Progress, silent
from backlist_trainer.fitting.settings import Settings
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.registry import load_method
from backlist_trainer.training.compute import Compute, StoredCheckpoint

MAX_RESTARTS = 2
_REPORT_SECONDS = 1


def fit_on_ray(
    compute: Compute,
    method: Method[Any],
    task: Task,
    settings: Settings,
    progress: Progress,
    checkpoint: StoredCheckpoint | None,
) -> Fitted:
    threads, use_gpu = _resources(compute)
    if checkpoint:
        _check_shared(checkpoint.store)
    messages = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": _on(ray.get_runtime_context().get_node_id())})
    job = {
        "method": method.name,
        "settings": settings,
        "shards": [ray.put(task.shard(method.audience, rank, compute.workers)) for rank in range(compute.workers)],
        "checkpoint": checkpoint,
        "threads": threads,
        "messages": messages,
    }
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    with temporary_folder() as folder, ThreadPoolExecutor(1) as listener:
        trainer = ray.train.torch.TorchTrainer(
            _work,
            train_loop_config=job,
            torch_config=ProcessGroup("nccl" if use_gpu else "gloo"),
            scaling_config=ray.train.ScalingConfig(
                num_workers=compute.workers, use_gpu=use_gpu, resources_per_worker={"CPU": threads, "GPU": int(use_gpu)}
            ),
            run_config=ray.train.RunConfig(
                storage_path=str(folder),
                failure_config=ray.train.FailureConfig(MAX_RESTARTS, controller_failure_limit=2),
            ),
        )
        outcome = listener.submit(_listen, messages, progress)
        try:
            trainer.fit()
        except ray.train.TrainingFailedError as error:
            reason = str(error).strip().splitlines()[-1]
            raise TrainingError(
                f"a Ray worker failed {MAX_RESTARTS + 1} times, perhaps for lack of memory: {reason}"
            ) from error
        finally:
            messages.put(None)
        result = outcome.result()
    if isinstance(result, BacklistError):
        raise result
    assert result is not None
    return result


def _resources(compute: Compute) -> tuple[int, bool]:
    """Threads for each worker, and whether each gets a GPU."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus, cpus = sum(node.get("GPU", 0) for node in nodes), [int(node.get("CPU", 0)) for node in nodes]
    if compute.device not in ("auto", "cpu", "cuda"):
        raise InputError(f"on Ray the device is auto, cpu or cuda, not {compute.device!r}")
    use_gpu = compute.device == "cuda" or (compute.device == "auto" and gpus >= compute.workers)
    fitting = (count for count in range(max(cpus), 0, -1) if sum(own // count for own in cpus) >= compute.workers)
    threads = compute.threads or next(fitting, 1)
    # Ray would wait for more nodes without end.
    if sum(own // threads for own in cpus) < compute.workers or (use_gpu and gpus < compute.workers):
        wanted = f"{compute.workers} workers of {threads} CPU" + (" and 1 GPU" if use_gpu else "")
        raise InputError(f"the cluster has {sum(cpus)} CPUs and {gpus:g} GPUs, too few for {wanted}: lower --workers")
    return threads, use_gpu


def _on(node_id: str) -> Any:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def _check_shared(location: str) -> None:
    """A folder on one node is no use to the others, and is gone with that node."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    blobs, probe = Blobs(location), f"{SCRATCH}/probe-{uuid.uuid4().hex}"
    blobs.write(probe, b"probe")
    try:
        look = ray.remote(_sees).options
        seen = ray.get(
            [look(num_cpus=0, scheduling_strategy=_on(node["NodeID"])).remote(location, probe) for node in nodes]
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


def _listen(messages: Queue, progress: Progress) -> Fitted | BacklistError | None:
    outcome = None
    while (message := messages.get()) is not None:
        if isinstance(message, tuple):
            progress(*message)
        elif isinstance(message, logging.LogRecord):
            logging.getLogger(message.name).handle(message)
        else:
            outcome = message
    return outcome


def _work(job: dict[str, Any]) -> None:
    context, messages = ray.train.get_context(), job["messages"]
    rank = context.get_world_rank()
    torch.set_num_threads(job["threads"])
    # A worker's own log never reaches the user. Any worker may be the one that finds a damaged checkpoint.
    logging.getLogger("backlist_trainer").handlers = [QueueHandler(messages)]
    latest = ("", 0.0)

    def report(stage: str, done: float | None, remark: str) -> None:
        nonlocal latest
        if stage + remark != latest[0] or time.monotonic() > latest[1] + _REPORT_SECONDS:
            latest = (stage + remark, time.monotonic())
            messages.put_nowait((stage, done, remark))

    worker = Worker(ray.train.torch.get_device(), rank, context.get_world_size(), silent if rank else report)
    outcome: Fitted | BacklistError
    try:
        outcome = fit(
            load_method(job["method"]), ray.get(job["shards"][rank]), job["settings"], worker, job["checkpoint"]
        )
    except (InputError, DivergenceError) as error:
        outcome = error  # Every worker meets these together, and a restart would meet them again.
    if rank == 0:
        messages.put(outcome)
