"""Runs the one training function on several Ray Train workers, each with its shard of the events."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import QueueHandler
from typing import Any, Protocol

import ray
import ray.train
import ray.train.torch
import torch
from ray.util.queue import Queue

from backlist.errors import BacklistError, DivergenceError, InputError, TrainingError
from backlist.host.system import configure_process_for_training
from backlist.host.temporary import temporary_folder
from backlist_trainer import OPENMP_SETTINGS
from backlist_trainer.cluster.placement import Resources, check_shared, on_node, worker_resources
from backlist_trainer.cluster.process_group import ProcessGroup
from backlist_trainer.fitting.loop import Checkpoint, Fitted, fit
from backlist_trainer.fitting.method import Method, Task
from backlist_trainer.fitting.progress import Progress, silent
from backlist_trainer.fitting.settings import Settings
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.registry import load_method

MAX_RESTARTS = 2
_REPORT_SECONDS = 1


class SharedCheckpoint(Checkpoint, Protocol):
    """Keeps a fit's checkpoints in a store that every node must reach."""

    @property
    def store(self) -> str:
        """The store's folder or URL."""


def fit_on_ray(
    wanted: Resources,
    method: Method[Any],
    task: Task,
    settings: Settings,
    progress: Progress,
    checkpoint: SharedCheckpoint | None,
) -> Fitted:
    """Fits on Ray Train workers, relays their progress and returns the first one's model. It needs a `ray_session`."""
    threads, use_gpu = worker_resources(wanted)
    if checkpoint:
        check_shared(checkpoint.store)
    messages = Queue(
        actor_options={"num_cpus": 0, "scheduling_strategy": on_node(ray.get_runtime_context().get_node_id())}
    )
    job = {
        "method": method.name,
        "settings": settings,
        "shards": [ray.put(task.shard(method.audience, rank, wanted.workers)) for rank in range(wanted.workers)],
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
                num_workers=wanted.workers, use_gpu=use_gpu, resources_per_worker={"CPU": threads, "GPU": int(use_gpu)}
            ),
            run_config=ray.train.RunConfig(
                storage_path=str(folder),
                worker_runtime_env={"env_vars": OPENMP_SETTINGS},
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
    configure_process_for_training()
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
