"""Trains a model into a store, and decides whether the new version may take traffic."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from backlist.bundle import Bundle
from backlist.errors import BundleError, DivergenceError, InputError, NotFoundError
from backlist.limits import DEFAULT_LABEL
from backlist.store import Store
from backlist.store.layout import check_name
from backlist.store.pruning import drop_updates
from backlist_trainer.evaluation.replay import Replay
from backlist_trainer.fitting.progress import Progress, silent
from backlist_trainer.publishing.gate import HELD, objections
from backlist_trainer.training.checkpoints import StoredCheckpoint
from backlist_trainer.training.compute import Compute
from backlist_trainer.training.run import Run, Trained
from backlist_trainer.updating.release import carried_over


@dataclass(frozen=True)
class Release:
    """Holds a newly stored version, the label that it got, and the gate's objections to it."""

    trained: Trained
    label: str | None  # None if the version was kept without one.
    objections: list[str]  # For a model's first version, these are only warnings.
    labelled: str | None = None  # The version that got the label: this one, or an update of it.


def train_and_publish(
    run: Run,
    store: Store,
    model: str,
    compute: Compute,
    label: str = DEFAULT_LABEL,
    share: float | None = None,
    progress: Progress = silent,
    since: datetime | None = None,
) -> Release:
    """Trains and stores a version, and gives it the label if it passes the gate.

    `since` is when the version was made that was stable before the run read its data.
    """
    check_name("label", label)
    checkpoint = StoredCheckpoint.of_run(store, check_name("model", model), run.method, run.task, run.settings)
    try:
        trained = run.finish(run.fit(compute, progress, checkpoint), progress)
    except InputError, DivergenceError:
        checkpoint.discard()  # Another attempt would end the same way. After any other failure it can resume.
        raise
    progress("Publishing", None, "")
    bundle = trained.bundle
    bundle.model, bundle.version = model, store.save(model, bundle)
    trained.validation.bundle.model, trained.validation.bundle.version = model, bundle.version
    checkpoint.discard()

    progress("Checking it against the stable version", None, "")
    try:
        stable = store.label(model)
    except BundleError as error:
        return Release(trained, None, [str(error)])
    if stable is None:
        warnings = _objections(run, trained, None)
        store.promote(model, bundle.version)
        return Release(trained, DEFAULT_LABEL, warnings, bundle.version)
    found = _objections(run, trained, _readable(store, model, stable.version))
    if found:
        return Release(trained, None, found + [HELD] * (stable.held and label == DEFAULT_LABEL))
    while stable and not (stable.held and label == DEFAULT_LABEL):
        served = bundle
        with suppress(BundleError, NotFoundError):  # A damaged version has nothing to hand on.
            if store.manifest(model, stable.version).update:
                progress("Adding the updates that came meanwhile", None, "")
                served = carried_over(store, bundle, store.load(model, stable.version), since)
        only_from = stable.version if label == DEFAULT_LABEL else None
        if store.promote(model, served.version, label, share, unless_held=True, only_from=only_from):
            return Release(trained, label, [], served.version)
        drop_updates(store, model, [served.version])
        if stable == (stable := store.label(model)):
            break
    return Release(trained, None, [HELD])


def _objections(run: Run, trained: Trained, stable: Bundle | None) -> list[str]:
    replay = Replay.of(run.task, run.method.audience, run.unfitted.dislikes_below)
    return objections(trained.bundle, trained.validation.bundle, stable, replay)


def _readable(store: Store, model: str, version: str) -> Bundle | None:
    """Returns the version as it was trained, or None if it is damaged and so no standard to meet."""
    try:
        update = store.manifest(model, version).update
        return store.load(model, update.trained if update else version, to_serve=True)
    except BundleError, NotFoundError:
        return None
