"""Trains a model into a store, and decides whether the new version may take traffic."""

from dataclasses import dataclass

from backlist.bundle import Bundle
from backlist.errors import BundleError, DivergenceError, InputError, NotFoundError
from backlist.limits import DEFAULT_LABEL
from backlist.store import Store
from backlist.store.layout import check_name
from backlist_trainer.evaluation.replay import Replay
from backlist_trainer.fitting.progress import Progress, silent
from backlist_trainer.publishing.gate import objections
from backlist_trainer.training.checkpoints import StoredCheckpoint
from backlist_trainer.training.compute import Compute
from backlist_trainer.training.run import Run, Trained

_HELD = "a rollback holds the label until `backlist models release`"


@dataclass(frozen=True)
class Release:
    """Holds a newly stored version, the label that it got, and the gate's objections to it."""

    trained: Trained
    label: str | None  # None if the version was kept without one.
    objections: list[str]  # For a model's first version, these are only warnings.


def train_and_publish(
    run: Run,
    store: Store,
    model: str,
    compute: Compute,
    label: str = DEFAULT_LABEL,
    share: float | None = None,
    progress: Progress = silent,
) -> Release:
    """Trains and stores a version, and gives it the label if it passes the gate."""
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
        return Release(trained, DEFAULT_LABEL, warnings)
    found = _objections(run, trained, _readable(store, model, stable.version))
    if found:
        return Release(trained, None, found + [_HELD] * (stable.held and label == DEFAULT_LABEL))
    if not store.promote(model, bundle.version, label, share, unless_held=True):
        return Release(trained, None, [_HELD])
    return Release(trained, label, [])


def _objections(run: Run, trained: Trained, stable: Bundle | None) -> list[str]:
    replay = Replay.of(run.task, run.method.audience, run.unfitted.dislikes_below)
    return objections(trained.bundle, trained.validation.bundle, stable, replay)


def _readable(store: Store, model: str, version: str) -> Bundle | None:
    """Returns the version, or None if it is damaged and so no standard to meet."""
    try:
        return store.load(model, version, to_serve=True)
    except BundleError, NotFoundError:
        return None
