"""From a data set to a bundle: split, fit, calibrate on the held-out part, catch up, index."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import torch

from backlist.core.arrays import Mask, Ragged
from backlist.bundle import Bundle, rows_by_id, rows_in
from backlist.errors import InputError
from backlist.limits import DEFAULT_COUNT
from backlist_ranker.api.options import default_pool
from backlist_trainer.publishing.assembly import Assembler
from backlist_trainer.publishing.catalogue import STALE_DAYS, Unfitted, idle_items, live_items
from backlist_trainer.cluster.connection import ray_session
from backlist_trainer.training.compute import Compute, StoredCheckpoint
from backlist_trainer.publishing.calibration import calibrate, operating_points, fit_temperature, validation_predictions
from backlist_trainer.evaluation.summary import FULL_RANKING, dial_positions, summarise
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.dataset.events import Dataset, EventLog, Table
from backlist_trainer.dataset.feedback import dislike_threshold, disliked_items, rated_below, with_dislikers
from backlist_trainer.fitting.method import Method, Task
from backlist_trainer.fitting.loop import Fitted, fit
from backlist_trainer.fitting.worker import Worker, choose_device
from backlist_trainer.fitting.progress import Progress, silent
from backlist_trainer.fitting.settings import Settings
from backlist_trainer.dataset.splits import describe_split, hold_out
from backlist_trainer.fitting.suitability import objection
from backlist_trainer.dataset.visitors import without_outliers


@dataclass(frozen=True)
class Trained:
    bundle: Bundle  # The one to publish.
    validation: Predictions  # The model as it was before it saw the held-out events, on those events.


@dataclass(frozen=True)
class Run:
    """A data set that suits its method, and its split."""

    dataset: Dataset
    method: Method[Any]
    settings: Settings
    task: Task
    unfitted: Unfitted
    outlier_events: int  # How many were cut.

    @classmethod
    def plan(cls, dataset: Dataset, method: Method[Any], settings: Settings) -> "Run":
        log, threshold = with_dislikers(dataset.log, dataset.dislikes), dislike_threshold(dataset.log)
        disliked = disliked_items(log, dataset.dislikes, threshold)
        if not method.models_ratings and (turned_down := rated_below(log, threshold)).any():
            log = log.take(~turned_down)
        log, cut = without_outliers(log)
        if settings.min_item_events > 1:
            log = log.take(log.item_counts()[log.items] >= settings.min_item_events)
        if problem := objection(log, method.name):
            raise InputError(problem)
        if "exclude_seen" not in settings.model_fields_set and log.is_of_baskets:
            settings = settings.model_copy(update={"exclude_seen": "all"})
        held_out = hold_out(log, method.audience, settings.holdout, settings.seed)
        _check_split(log, held_out, dataset.items, settings)
        items, users = (
            dataset.items and dataset.items.aligned(log.item_ids),
            dataset.users and dataset.users.aligned(log.user_ids),
        )
        cut_events = cut.user_rows()
        unfitted = Unfitted(Ragged(cut.items[cut_events.values], cut_events.offsets), disliked, threshold)
        return cls(dataset, method, settings, Task(log, held_out, items, users), unfitted, len(cut))

    def fit(self, compute: Compute, progress: Progress = silent, checkpoint: StoredCheckpoint | None = None) -> Fitted:
        if not compute.on_ray:
            if compute.threads:
                torch.set_num_threads(compute.threads)
            worker = Worker(choose_device(compute.device), progress=progress)
            return fit(self.method, self.task, self.settings, worker, checkpoint)
        progress("Starting the Ray workers", None, "")
        with ray_session(compute.ray_address, compute.workers * (compute.threads or 1)):
            from backlist_trainer.cluster.training import fit_on_ray  # Ray must load inside the session.

            return fit_on_ray(compute, self.method, self.task, self.settings, progress, checkpoint)

    def finish(self, fitted: Fitted, progress: Progress = silent) -> Trained:
        log, held_out = self.task.log, self.task.held_out
        assembler = Assembler(self.dataset, self.method, self.settings, log.take(held_out), self.unfitted)
        progress("Calibrating the novelty modes", None, "")
        bundle, cases = assembler.assemble(fitted.validated, log.take(~held_out))
        predictions = validation_predictions(
            bundle, cases, default_pool(bundle.manifest, DEFAULT_COUNT), self.settings.exclude_seen
        )
        if not fitted.validated.scores_are_logits:
            bundle.amend(ranking=bundle.manifest.ranking.model_copy(update={"temperature": fit_temperature(predictions)}))
        mode_xs = calibrate(predictions, cases, self.settings.budgets, self.settings.catch_up)
        bundle.amend(mode_xs=mode_xs, calibration=operating_points(predictions, mode_xs))
        figures = summarise(predictions, f"{describe_split(log, self.method.audience)}, {FULL_RANKING}", every_metric=False)

        final, measured = bundle, bundle.manifest
        if self.settings.catch_up:
            progress("Building the index", None, "")
            final, _ = assembler.assemble(fitted.final, log, measured.index.factory)
            ranking = final.manifest.ranking.model_copy(update={"temperature": measured.ranking.temperature})
            final.amend(mode_xs=mode_xs, calibration=measured.calibration, ranking=ranking)
        metrics = {**figures, "catalogue": self._catalogue_facts(final, predictions), "curve": fitted.curve}
        for own in (bundle, final):
            own.amend(metrics=metrics | fitted.validated.notes)
        return Trained(final, predictions)

    def _catalogue_facts(self, bundle: Bundle, predictions: Predictions) -> dict[str, float]:
        """What a shop should know about its dead stock, and about items that cannot be served."""
        log, live = self.task.log, np.zeros(len(self.task.log.item_ids), bool)
        live[rows_in(bundle.item_ids[: bundle.manifest.live_items], rows_by_id(log.item_ids))] = True
        chosen = log.item_counts() > 0
        facts: dict[str, float] = {
            "live": bundle.manifest.live_items,
            "retired": len(bundle.item_ids) - bundle.manifest.live_items,
            "only_anonymous": int(chosen.sum()) - len(bundle.item_ids),
            "outlier_events": self.outlier_events,
        }
        if self.dataset.items:
            facts["listed_without_events"] = len(set(self.dataset.items.ids).difference(compress(log.item_ids, chosen)))
        if log.times is not None:
            stale = idle_items(log, STALE_DAYS) & live
            scoring = self.settings.scoring
            x = dial_positions(predictions, scoring, DEFAULT_COUNT)["balanced"]
            exposure = predictions.metrics.exposure(predictions.lists(predictions.terms(scoring), DEFAULT_COUNT, x))
            rows = rows_in(list(compress(log.item_ids, stale)), predictions.bundle.item_rows)
            facts |= {
                "stale": int(stale.sum()),
                "stale_share": float(exposure[rows[rows >= 0]].sum() / max(exposure.sum(), 1)),
            }
        return facts


def _check_split(log: EventLog, held_out: Mask, items: Table | None, settings: Settings) -> None:
    if held_out.all() or not held_out.any():
        raise InputError("too little data: it cannot be split into a part to fit and a part to validate on")
    fitted = log.take(~held_out)
    if np.count_nonzero(live_items(fitted, items, settings) & (fitted.item_counts() > 0)) < 2:
        raise InputError(
            "too little data: fewer than 2 items are left to recommend; check --items and retire_after_days"
        )
