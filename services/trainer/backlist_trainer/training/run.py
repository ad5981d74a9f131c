"""From a data set to a bundle: split, fit, calibrate on the held-out part, catch up, index."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.metrics import STALE_DAYS, CatalogueFacts, KindFigures, TrainingMetrics
from backlist.core.arrays import Mask
from backlist.core.choices import Kind
from backlist.core.ids import UNKNOWN
from backlist.errors import InputError
from backlist.limits import DEFAULT_COUNT
from backlist_ranker.selection.options import default_pool, resolve_options
from backlist_trainer.cluster.connection import ray_session
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.dataset.events import NONE, Dataset, EventLog, Table
from backlist_trainer.dataset.feedback import dislike_threshold, disliked_items, rated_below, with_dislikers
from backlist_trainer.dataset.kinds import FEWEST_TARGETS
from backlist_trainer.dataset.pasts import returns, wants_only_new
from backlist_trainer.dataset.splits import describe_split, hold_out, whole_visits
from backlist_trainer.dataset.visitors import without_outliers
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.evaluation.summary import FULL_RANKING, summarise
from backlist_trainer.fitting.devices import choose_device
from backlist_trainer.fitting.loop import Fitted, fit
from backlist_trainer.fitting.method import Method, Task
from backlist_trainer.fitting.progress import Progress, silent
from backlist_trainer.fitting.settings import Settings
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.suitability import objection
from backlist_trainer.publishing.assembly import Assembler
from backlist_trainer.publishing.calibration import calibrate, calibrate_kind, kind_figures, operating_points, reachable
from backlist_trainer.publishing.catalogue import Unfitted, idle_items, live_items
from backlist_trainer.publishing.complements import complements
from backlist_trainer.publishing.not_products import not_products
from backlist_trainer.training.checkpoints import StoredCheckpoint
from backlist_trainer.training.compute import Compute


@dataclass(frozen=True)
class Trained:
    """Holds a finished bundle, and its predictions on the validation data."""

    bundle: Bundle  # The one to publish.
    validation: Predictions  # The model as it was before it saw the held-out events, on those events.


@dataclass(frozen=True)
class Run:
    """Holds a data set that suits its method, with its settings and its validation split."""

    dataset: Dataset
    method: Method[Any]
    settings: Settings
    task: Task
    unfitted: Unfitted
    outlier_events: int  # How many were cut.

    @classmethod
    def plan(cls, dataset: Dataset, method: Method[Any], settings: Settings) -> Run:
        """Drops dislikes, outliers and rare items, checks that the rest suits the method, and splits it."""
        log, threshold = with_dislikers(dataset.log, dataset.dislikes), dislike_threshold(dataset.log)
        disliked = disliked_items(log, dataset.dislikes, threshold)
        if not method.models_ratings and (turned_down := rated_below(log, threshold)).any():
            log = log.take(~turned_down)
        log, cut = without_outliers(log)
        if settings.min_item_events > 1:
            log = log.take(log.item_counts()[log.items] >= settings.min_item_events)
        if problem := objection(log, method, settings):
            raise InputError(problem)
        if "exclude_seen" not in settings.model_fields_set and settings.exclude_seen != "all" and wants_only_new(log):
            settings = settings.model_copy(update={"exclude_seen": "all"})
        with_pasts = settings.reads_pasts and bool((log.users != NONE).any())
        held_out = hold_out(log, method.audience, settings.holdout, settings.seed, with_pasts)
        if method.audience == "users":
            held_out = whole_visits(log, held_out, settings.seed)
        _check_split(log, held_out, dataset.items, settings)
        items, users = (
            dataset.items and dataset.items.aligned(log.item_ids),
            dataset.users and dataset.users.aligned(log.user_ids),
        )
        unfitted = Unfitted(cut.user_items(), disliked, threshold)
        return cls(
            dataset, method, settings, Task(log, held_out, items, users, with_pasts=with_pasts), unfitted, len(cut)
        )

    def fit(self, compute: Compute, progress: Progress = silent, checkpoint: StoredCheckpoint | None = None) -> Fitted:
        """Fits the model, in this process or on Ray."""
        if not compute.on_ray:
            worker = Worker(choose_device(compute.device), progress=progress)
            with compute.torch_threads():
                return fit(self.method, self.task, self.settings, worker, checkpoint)
        progress("Starting the Ray workers", None, "")
        with ray_session(compute.ray_address, compute.cpus):
            from backlist_trainer.cluster.training import fit_on_ray  # Ray must load inside the session.

            return fit_on_ray(compute, self.method, self.task, self.settings, progress, checkpoint)

    def finish(self, fitted: Fitted, progress: Progress = silent) -> Trained:
        """Calibrates the modes on the validation data, and builds the bundle to publish with its index."""
        log, held_out = self.task.log, self.task.held_out
        assembler = Assembler(
            self.dataset, self.method, self.settings, log.take(held_out), self.unfitted, self.task.with_pasts
        )
        progress("Calibrating the novelty modes", None, "")
        bundle, cases, kinds = assembler.assemble(fitted.validated, log.take(~held_out))
        final = bundle
        # Calibration leaves a core idle for much of its time, and so does building an index.
        with ThreadPoolExecutor(1) as builder:
            if self.settings.catch_up:
                building = builder.submit(assembler.assemble, fitted.final, log, bundle)
            predictions, by_kind = self._calibrate(bundle, cases, kinds)
            protocol = f"{describe_split(log, self.method.audience)}, {FULL_RANKING}"
            figures, measured = summarise(predictions, protocol, every_metric=False), bundle.manifest
            if self.settings.catch_up:
                progress("Building the index", None, "")
                final = building.result().bundle
                final.amend(mode_xs=measured.mode_xs, kind_xs=measured.kind_xs, calibration=measured.calibration)
        final.complements = complements(final.catalogue, log)
        metrics = TrainingMetrics(
            **figures.model_dump(),
            catalogue=self._catalogue_facts(final, predictions),
            kinds=by_kind,
            curve=fitted.curve,
            notes=fitted.validated.notes,
        )
        for own in (bundle, final):
            own.amend(metrics=metrics)
        return Trained(final, predictions)

    def _calibrate(
        self, bundle: Bundle, cases: Cases, kinds: dict[Kind, Cases]
    ) -> tuple[Predictions, dict[Kind, KindFigures]]:
        """Gives the validated bundle its modes, and returns its predictions and each kind of subject's figures."""
        exclude_seen, pool = self.settings.exclude_seen, default_pool(bundle.manifest, DEFAULT_COUNT)
        predictions = Predictions.run(bundle, reachable(bundle, cases, exclude_seen), pool, exclude_seen)
        mode_xs, figures = calibrate(predictions, cases, self.settings.budgets), {}
        bundle.amend(mode_xs=mode_xs, calibration=operating_points(predictions, mode_xs))
        for kind, own in kinds.items():
            if own is cases:
                figures[kind] = kind_figures(predictions, kind)
            elif len((listable := reachable(bundle, own, exclude_seen)).targets.values) >= FEWEST_TARGETS:
                of_kind = Predictions.run(bundle, listable, pool, exclude_seen, predictions.ranker)
                bundle.amend(
                    kind_xs={**bundle.manifest.kind_xs, kind: calibrate_kind(of_kind, own, self.settings.budgets)}
                )
                figures[kind] = kind_figures(of_kind, kind)
        return predictions, figures

    def _catalogue_facts(self, bundle: Bundle, predictions: Predictions) -> CatalogueFacts:
        log, catalogue = self.task.log, bundle.catalogue
        chosen = set(compress(log.item_ids, log.item_counts()))
        stale, exposure = [], np.zeros(len(predictions.bundle.catalogue), np.int64)
        if log.times is not None:
            rows = catalogue.rows_of(compress(log.item_ids, idle_items(log, STALE_DAYS)))
            stale = [catalogue.ids[row] for row in rows if row != UNKNOWN and catalogue.live[row]]
            exposure = predictions.metrics.exposure(predictions.served(resolve_options(predictions.bundle.manifest)))
        rows = predictions.bundle.catalogue.rows_of(stale)
        return CatalogueFacts(
            live=catalogue.live_count,
            retired=len(catalogue) - catalogue.live_count,
            only_anonymous=len(chosen - catalogue.rows.keys()),
            outlier_events=self.outlier_events,
            listed_without_events=len(set(self.dataset.items.ids) - chosen - catalogue.rows.keys())
            if self.dataset.items
            else 0,
            new=int(np.count_nonzero(catalogue.new)),
            not_products=not_products(catalogue),
            hidden_repeats=np.count_nonzero(returns(log))
            if bundle.users and self.settings.exclude_seen == "all"
            else 0,
            stale=len(stale),
            stale_share=float(exposure[rows[rows != UNKNOWN]].sum() / max(exposure.sum(), 1)),
        )


def _check_split(log: EventLog, held_out: Mask, items: Table | None, settings: Settings) -> None:
    if held_out.all() or not held_out.any():
        raise InputError("too little data: it cannot be split into a part to fit and a part to validate on")
    fitted = log.take(~held_out)
    if np.count_nonzero(live_items(fitted, items, settings) & (fitted.item_counts() > 0)) < 2:
        raise InputError(
            "too little data: fewer than 2 items are left to recommend; check --items and retire_after_days"
        )
