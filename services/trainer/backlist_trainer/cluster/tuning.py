"""Searches settings with Ray Tune. Trials that fall behind on validation are stopped early."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import ray
import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.basic_variant import BasicVariantGenerator

from backlist.errors import DivergenceError, InputError, TrainingError
from backlist.host.temporary import temporary_folder
from backlist_trainer.fitting.loop import fit
from backlist_trainer.fitting.progress import Progress, silent
from backlist_trainer.fitting.settings import Budget
from backlist_trainer.fitting.worker import Worker, choose_device
from backlist_trainer.training.compute import Compute
from backlist_trainer.training.run import Run

Objective = Literal["tail", "accuracy"]

_POOLS = [30, 60, 100]


class _Reporter(tune.Callback):  # type: ignore[misc]
    def __init__(self, progress: Progress, total: int) -> None:
        self._progress, self._total = progress, total

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its callbacks, and a progress bar cannot be."""
        return _Reporter, (silent, self._total)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        done = sum(one.is_finished() for one in trials)
        self._progress("Tuning", done / self._total, f"{done} of {self._total} trials")


def search(
    run: Run, given: Mapping[str, Any], objective: Objective, trials: int, compute: Compute, progress: Progress
) -> list[dict[str, Any]]:
    """The trials that ran to the end, best first. The first to run has the defaults, and `given` is never varied."""
    choices = {**run.settings.SEARCH[run.settings.variant], **({"pool": _POOLS} if objective == "tail" else {})}
    choices = {name: values for name, values in choices.items() if name not in given}
    defaults = {name: getattr(run.settings, name) for name in choices}
    if not choices:
        raise InputError("every setting that tune would vary is already set")
    use_gpu = compute.device != "cpu" and ray.cluster_resources().get("GPU", 0) >= 1
    threads = compute.threads or 1
    if threads > max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]):
        raise InputError(f"no node of the cluster has {threads} CPUs: lower --threads")

    logging.getLogger("ray.tune").setLevel(logging.ERROR)
    with temporary_folder() as folder:
        results = tune.Tuner(
            tune.with_resources(
                tune.with_parameters(_trial, run=run, threads=threads), {"cpu": threads, "gpu": int(use_gpu)}
            ),
            param_space={
                name: tune.choice(list(dict.fromkeys([defaults[name], *values]))) for name, values in choices.items()
            },
            tune_config=tune.TuneConfig(
                num_samples=trials,
                search_alg=BasicVariantGenerator([defaults], random_state=run.settings.seed),
                scheduler=ASHAScheduler("epoch", "validation", "max", max_t=10_000, grace_period=2, reduction_factor=2),
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=str(folder), verbose=0, callbacks=[_Reporter(progress, trials)]),
        ).fit()
    finished = [
        {"settings": result.config, **result.metrics["figures"]}
        for result in results
        if "figures" in (result.metrics or {})
    ]
    if not finished:
        reason = str(results.errors[0]).strip().splitlines()[-1] if results.errors else "all diverged"
        raise TrainingError(f"no trial finished: {reason}")
    return ranked(finished, objective, run.settings.budgets["balanced"])


def ranked(trials: list[dict[str, Any]], objective: Objective, budget: Budget) -> list[dict[str, Any]]:
    """For `tail`, the budget counts from the most accurate trial, so that a weak model cannot win by being obscure."""
    best = max(trial["hit_rate"] for trial in trials)
    floor = best - budget.allowed_loss(best)
    if objective == "accuracy":
        return sorted(trials, key=lambda trial: -trial["hit_rate"])
    return sorted(trials, key=lambda trial: (max(floor - trial["balanced_hit_rate"], 0), -trial["balanced_tail_share"]))


def _trial(config: dict[str, Any], run: Run, threads: int) -> None:
    torch.set_num_threads(threads)
    run = replace(run, settings=run.settings.model_copy(update={**config, "catch_up": False}))
    worker = Worker(
        choose_device("auto"), on_epoch=lambda epoch, score: tune.report({"epoch": epoch, "validation": score})
    )
    try:
        fitted = fit(run.method, run.task, run.settings, worker)
    except DivergenceError:
        return
    results = run.finish(fitted).bundle.manifest.measured.results
    figures = {f"balanced_{metric}": getattr(results["balanced"], metric) for metric in ("hit_rate", "tail_share")}
    last = {"epoch": len(fitted.curve), "validation": fitted.curve[-1]["validation"]}
    tune.report({**last, "figures": {"hit_rate": results["x=1"].hit_rate, **figures}})
