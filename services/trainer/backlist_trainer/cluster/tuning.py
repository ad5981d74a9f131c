"""Searches settings with Ray Tune. Trials that fall behind on validation are stopped early."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.basic_variant import BasicVariantGenerator

from backlist.errors import DivergenceError, TrainingError
from backlist.host.system import configure_process_for_training
from backlist.host.temporary import temporary_folder
from backlist_trainer.cluster.placement import Resources, worker_resources
from backlist_trainer.fitting.progress import OnEpoch, Progress, silent

# Takes the settings to try and where to report each epoch. Returns the finished model's figures.
Trial = Callable[[dict[str, Any], str, OnEpoch], dict[str, float]]


class _Reporter(tune.Callback):  # type: ignore[misc]
    def __init__(self, progress: Progress, total: int) -> None:
        self._progress, self._total = progress, total

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its callbacks, and a progress bar cannot be."""
        return _Reporter, (silent, self._total)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        done = sum(one.is_finished() for one in trials)
        self._progress("Tuning", done / self._total, f"{done} of {self._total} trials")


def run_trials(
    trial: Trial, choices: Mapping[str, list[Any]], trials: int, seed: int, wanted: Resources, progress: Progress
) -> list[dict[str, Any]]:
    """Runs a random search with ASHA, and returns the settings and figures of each trial that ran to the end.

    The first trial has the first of each setting's choices.
    """
    first = {name: values[0] for name, values in choices.items()}
    threads, use_gpu = worker_resources(wanted)

    logging.getLogger("ray.tune").setLevel(logging.ERROR)
    with temporary_folder() as folder:
        results = tune.Tuner(
            tune.with_resources(
                tune.with_parameters(_run_trial, trial=trial, threads=threads, device="cuda" if use_gpu else "cpu"),
                {"cpu": threads, "gpu": int(use_gpu)},
            ),
            param_space={name: tune.choice(values) for name, values in choices.items()},
            tune_config=tune.TuneConfig(
                num_samples=trials,
                search_alg=BasicVariantGenerator([first], random_state=seed),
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
    return finished


def _run_trial(config: dict[str, Any], trial: Trial, threads: int, device: str) -> None:
    configure_process_for_training()
    torch.set_num_threads(threads)
    latest: dict[str, float] = {}

    def on_epoch(epoch: int, score: float) -> None:
        latest.update(epoch=epoch, validation=score)
        tune.report(dict(latest))

    with suppress(DivergenceError):
        figures = trial(config, device, on_epoch)
        tune.report({**latest, "figures": figures})
