"""Searches a method's settings: what is varied, what a trial measures, and which trial wins."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from backlist.bundle.manifest import Budget
from backlist.bundle.metrics import RELEVANCE_ONLY
from backlist.core.choices import SEARCHING
from backlist.errors import InputError
from backlist_trainer.cluster.connection import ray_session
from backlist_trainer.fitting.devices import choose_device
from backlist_trainer.fitting.loop import fit
from backlist_trainer.fitting.progress import OnEpoch, Progress
from backlist_trainer.fitting.settings import Settings
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.training.compute import Compute
from backlist_trainer.training.run import Run

Objective = Literal["tail", "accuracy"]

_POOLS = [30, 60, 100]


def search(
    run: Run, given: Mapping[str, Any], objective: Objective, trials: int, compute: Compute, progress: Progress
) -> list[dict[str, Any]]:
    """Returns the trials that ran to the end, best first. The first to run has the defaults."""
    choices, alone = (
        search_space(run.settings, given, objective),
        replace(compute, workers=1, threads=compute.threads or 1),
    )
    with ray_session(compute.ray_address, compute.cpus):
        from backlist_trainer.cluster.tuning import run_trials  # Ray must load inside the session.

        progress("Tuning", 0, "")
        finished = run_trials(partial(_trial, run), choices, trials, run.settings.seed, alone, progress)
    return ranked(finished, objective, run.settings.budgets["balanced"])


def search_space(settings: Settings, given: Mapping[str, Any], objective: Objective) -> dict[str, list[Any]]:
    """Returns the values to try for each setting that the user has not given, with its default first."""
    choices = dict(settings.SEARCH.get(settings.variant, {}))
    if objective == "tail" and settings.scoring != SEARCHING:  # A search gives the same lists from any pool.
        choices["pool"] = _POOLS
    if choices.keys() <= given.keys():
        raise InputError("tune has nothing to vary: every setting that it would try is already set")
    return {
        name: list(dict.fromkeys([getattr(settings, name), *values]))
        for name, values in choices.items()
        if name not in given
    }


def ranked(trials: list[dict[str, Any]], objective: Objective, budget: Budget) -> list[dict[str, Any]]:
    """Returns the trials, best first.

    `tail` goes by hits on tail items, which a model cannot win by filling lists with obscure ones. The budget counts
    from the most accurate trial.
    """
    best = max(trial["hit_rate"] for trial in trials)
    floor = best - budget.allowed_loss(best)
    if objective == "accuracy":
        return sorted(trials, key=lambda trial: -trial["hit_rate"])
    return sorted(
        trials, key=lambda trial: (max(floor - trial["balanced_hit_rate"], 0), -trial["balanced_tail_hit_rate"])
    )


def _trial(run: Run, config: dict[str, Any], device: str, on_epoch: OnEpoch) -> dict[str, float]:
    run = replace(run, settings=run.settings.model_copy(update={**config, "catch_up": False}))
    fitted = fit(run.method, run.task, run.settings, Worker(choose_device(device), on_epoch=on_epoch))
    results = run.finish(fitted).bundle.manifest.measured.results
    return {
        "hit_rate": results[RELEVANCE_ONLY].hit_rate,
        "balanced_hit_rate": results["balanced"].hit_rate,
        "balanced_tail_hit_rate": results["balanced"].tail_hit_rate,
        "balanced_tail_share": results["balanced"].tail_share,
    }
