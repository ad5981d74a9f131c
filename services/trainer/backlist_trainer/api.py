"""What the commands that read logs do, as functions. `backlist` exports them for notebooks.

Where they take data, that is a path, an s3:// or postgresql:// URL, a data frame, or a list of those.
Other keyword arguments are the reader's options, such as `columns`, `where` and `days`, and for `train` and `compare`
the machines': `workers`, `threads`, `device` and `ray_address`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from backlist.bundle.manifest import Manifest
from backlist.core.choices import ExcludeSeen, Goal, Scoring
from backlist.errors import BundleError, InputError, NotFoundError
from backlist.limits import DEFAULT_COUNT, DEFAULT_LABEL, DEFAULT_MODEL, DEFAULT_STORE
from backlist.store import Store
from backlist.store.layout import check_name
from backlist_trainer.dataset.events import Dataset
from backlist_trainer.fitting.progress import Progress, silent
from backlist_trainer.fitting.settings import explain
from backlist_trainer.methods.choice import Choice, choose_method
from backlist_trainer.methods.registry import load_method
from backlist_trainer.readers.columns import KnownIds
from backlist_trainer.readers.dataset import read_dataset
from backlist_trainer.readers.options import ReadOptions, ReadReport
from backlist_trainer.readers.roles import ITEMS
from backlist_trainer.readers.sources import Data
from backlist_trainer.readers.tables import read_table
from backlist_trainer.training.inspection import describe

if TYPE_CHECKING:
    from backlist_trainer.training.comparison import OnResult
    from backlist_trainer.training.compute import Compute
    from backlist_trainer.training.release import Release
    from backlist_trainer.training.run import Run
    from backlist_trainer.updating.release import Update

OnRead = Callable[[dict[str, ReadReport]], None]
OnChoice = Callable[[Choice], None]


def inspect(events: Data, *, items: Data = None, users: Data = None, **reading: Any) -> dict[str, Any]:
    """Returns how the data is read, its counts and which methods suit it, as `backlist inspect --json` does."""
    return describe(*read_dataset(events, items, users, read_options(reading)))


def train(
    events: Data,
    *,
    method: str | None = None,
    store: str | Path = DEFAULT_STORE,
    model: str = DEFAULT_MODEL,
    label: str = DEFAULT_LABEL,
    share: float | None = None,
    items: Data = None,
    users: Data = None,
    settings: Mapping[str, Any] | None = None,
    report: str | Path | None = None,
    progress: Progress = silent,
    on_read: OnRead | None = None,
    on_choice: OnChoice | None = None,
    **options: Any,
) -> Release:
    """Fits, calibrates and publishes a version. It gets the label if it passes the gate.

    Without a `method` it chooses one, and tells `on_choice` which and why.
    """
    progress("Reading", None, "")
    from backlist_trainer.training.release import train_and_publish

    check_name("model", model)
    check_writable(report)
    compute, reading = _take_compute(options)
    stable = _stable_manifest(store, model)
    stable_method, since = (stable.method, stable.created_at) if stable else (None, None)
    run = plan_run(events, method, items, users, settings, on_read, reading, stable_method, on_choice)
    with compute.torch_threads():
        release = train_and_publish(run, Store(store, create=True), model, compute, label, share, progress, since)
    if report:
        from backlist_trainer.evaluation.holdout import Evaluation
        from backlist_trainer.evaluation.report.page import write_report
        from backlist_trainer.evaluation.summary import summarise

        trained = release.trained
        results = summarise(trained.validation, trained.bundle.manifest.measured.protocol)
        write_report(Path(report), Evaluation(results, trained.validation))
    return release


def plan_run(
    events: Data,
    method: str | None,
    items: Data,
    users: Data,
    settings: Mapping[str, Any] | None,
    on_read: OnRead | None,
    reading: dict[str, Any],
    stable_method: str | None = None,
    on_choice: OnChoice | None = None,
) -> Run:
    """Reads the data, chooses the method and its settings, and returns the run with its validation split."""
    from backlist_trainer.training.run import Run

    if method:
        load_method(method).settings.parse(settings or {})  # A slip should not have to wait for a large log.
    dataset, has_sessions = _read(events, items, users, reading, on_read)
    given = dict(settings or {})
    if method:
        chosen = load_method(method)
    else:
        chosen = (choice := choose_method(dataset.log, has_sessions, stable_method, given)).method
        if on_choice:
            on_choice(choice)
        if not has_sessions:  # Its callers ask by user, whichever method answers them.
            given.setdefault("exclude_seen", "all")
    return Run.plan(dataset, chosen, chosen.settings.parse(given))


def _stable_manifest(store: str | Path, model: str) -> Manifest | None:
    """Returns the manifest of the model's stable version, or None if it has none that can be read."""
    try:
        opened = Store(store)
        return opened.manifest(model, opened.resolve(model))
    except BundleError, NotFoundError:
        return None


def update(
    *,
    store: str | Path = DEFAULT_STORE,
    model: str = DEFAULT_MODEL,
    items: Data = None,
    changed_items: Data = None,
    events: Data = None,
    label: str | None = None,
    on_read: OnRead | None = None,
    **reading: Any,
) -> Update:
    """Publishes a version that is derived from the label's, with no fit. It gets the label if it passes the gate.

    `items` is the whole catalogue, `changed_items` only some rows of it, and `events` those since the last run.
    Without a `label` it updates `stable`, and also the canary and the arms of running experiments.
    """
    from backlist_trainer.updating.reading import read_changes
    from backlist_trainer.updating.release import update_and_publish, update_served

    if all(data is None for data in (items, changed_items, events)):
        raise InputError("there is nothing to update with: give --items, --changed-items or --events")
    opened = Store(store)
    opened.resolve(model, label=label)  # A slip should not have to wait for a large file.
    known_ids = KnownIds(cache(lambda: opened.load(model, label=label, to_serve=True).catalogue.rows))
    files, journal, reports = read_changes(items, changed_items, events, read_options(reading), known_ids)
    if on_read:
        on_read(reports)
    if label:
        return update_and_publish(opened, model, label, files, journal)
    return update_served(opened, model, files, journal)


def evaluate(
    test: Data,
    *,
    store: str | Path = DEFAULT_STORE,
    model: str = DEFAULT_MODEL,
    version: str | None = None,
    label: str | None = None,
    placement: str | None = None,
    count: int | None = None,
    x: float | None = None,
    scoring: Scoring | None = None,
    pool: int | None = None,
    exclude_seen: ExcludeSeen | None = None,
    negatives: int | None = None,
    known_items: Data = None,
    report: str | Path | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Returns every metric of a stored model on later events, as `backlist evaluate --json` prints them.

    A `placement` gets a row of its own, and gives the other rows their length and their `exclude_seen`.
    """
    from backlist.client.requests import recommend_request
    from backlist_trainer.batch.requests import validated
    from backlist_trainer.evaluation import holdout

    check_writable(report)
    bundle = (opened := Store(store)).load(model, version, label)
    protocol = holdout.Protocol(count or DEFAULT_COUNT, pool, scoring, x, exclude_seen, negatives)
    if placement:
        given: dict[str, Any] = {"count": count, "pool": pool, "scoring": scoring, "exclude_seen": exclude_seen}
        request = recommend_request(model, placement=placement, **given)
        protocol = protocol.with_placement(validated(opened, bundle, request, with_blocks=False))
    log = read_dataset(test, options=read_options(reading))[0].log
    split = (
        "the training log itself, which flatters the model" if log.summary() == bundle.manifest.data else "a test log"
    )
    known = None if known_items is None else read_table(known_items, ITEMS, ReadOptions())[0].ids
    evaluation = holdout.evaluate(bundle, holdout.cases_for(bundle, log), protocol, split, known)
    if report:
        from backlist_trainer.evaluation.report.page import write_report

        write_report(Path(report), evaluation)
    return evaluation.as_json()


def compare(
    events: Data,
    *,
    methods: list[str] | None = None,
    task: Literal["sessions", "users"] | None = None,
    split: Literal["time", "leave-one-out", "k-fold"] = "time",
    folds: int = 5,
    negatives: int | None = None,
    count: int = DEFAULT_COUNT,
    items: Data = None,
    users: Data = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = silent,
    on_read: OnRead | None = None,
    on_result: OnResult | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Trains every method that suits the data on one split, and ranks them with the baselines."""
    from backlist_trainer.evaluation.holdout import Protocol
    from backlist_trainer.training import comparison

    for name in methods or []:
        load_method(name)  # A slip should not have to wait for a large log.
    compute, reading = _take_compute(options)
    dataset, has_sessions = _read(events, items, users, reading, on_read)
    task = task or ("sessions" if has_sessions and split != "leave-one-out" else "users")
    splits = list(comparison.make_splits(dataset, task, split, folds))
    protocol = Protocol(count, negatives=negatives)
    with compute.torch_threads():
        return comparison.compare(splits, methods, settings or {}, protocol, compute, progress, on_result)


def export(
    output: str | Path,
    *,
    store: str | Path = DEFAULT_STORE,
    model: str = DEFAULT_MODEL,
    sessions: Data = None,
    **options: Any,
) -> int:
    """Writes a list for every trained user, or for each of `sessions`, and returns how many.

    `options` may also be those of `recommend`, such as `count`, `mode`, `placement` and `version`.
    """
    from backlist.client.requests import ListFields, VersionFields, recommend_request
    from backlist_trainer.batch.export import logged_sessions, trained_users, write_lists
    from backlist_trainer.batch.requests import validated

    check_writable(output)
    if Path(output).suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{output} must end in .parquet or .csv")
    # `where` is a filter of items to `recommend`, but here it is the reader's.
    names = {*ListFields.__annotations__, *VersionFields.__annotations__} - {"where", "page_token"}
    fields = {name: options.pop(name) for name in names & options.keys()}
    request, reading = recommend_request(model, **fields), read_options({**options, "keep_session_ids": True})
    opened = Store(store)
    bundle = opened.load(model, request.version, request.label, to_serve=True)
    asked = validated(opened, bundle, request, with_blocks=True)
    log = None if sessions is None else read_dataset(sessions, options=reading)[0].log
    subjects, keys = trained_users(bundle) if log is None else logged_sessions(bundle, log)
    write_lists(Path(output), asked, subjects, keys)
    return len(subjects)


def experiment(
    events: Data,
    *,
    impressions: str | Path | Sequence[str | Path],
    name: str | None = None,
    store: str | Path = DEFAULT_STORE,
    model: str = DEFAULT_MODEL,
    goal: Goal = "click_rate",
    lift: float = 0.1,
    window_minutes: float = 30,
    **reading: Any,
) -> dict[str, Any]:
    """Returns each arm's figures and the verdict, as `backlist experiment report --json` prints them.

    Without a `name` it takes the latest experiment or canary in the impression logs.
    """
    from backlist_trainer.experiments.report import report

    files = [impressions] if isinstance(impressions, str | Path) else impressions
    options = read_options({**reading, "keep_session_ids": True})
    return report(Store(store), model, name, events, options, list(map(Path, files)), goal, lift, window_minutes)


def _take_compute(options: dict[str, Any]) -> tuple[Compute, dict[str, Any]]:
    """Returns the machines' options as a `Compute`, and the other options."""
    from backlist_trainer.training.compute import Compute

    own = options.keys() & Compute.__annotations__
    return Compute(**{name: options[name] for name in own}), {name: options[name] for name in options.keys() - own}


def _read(
    events: Data, items: Data, users: Data, reading: dict[str, Any], on_read: OnRead | None
) -> tuple[Dataset, bool]:
    """Returns the data set, and whether its log names its sessions."""
    dataset, reports = read_dataset(events, items, users, read_options(reading))
    if on_read:
        on_read(reports)
    return dataset, reports["events"].has_sessions


def read_options(given: dict[str, Any]) -> ReadOptions:
    """Returns the reader's options from keyword arguments, or raises an `InputError` that names the wrong one."""
    values = {name: value for name, value in given.items() if value is not None}
    if isinstance(values.get("where"), str):
        values["where"] = [values["where"]]
    if isinstance(values.get("event_types"), list):
        values["event_types"] = dict(text.rpartition("=")[::2] for text in values["event_types"])
    if isinstance(values.get("columns"), Mapping):
        values["columns"] = ",".join(f"{role}={column}" for role, column in values["columns"].items())
    try:
        return ReadOptions.model_validate(values)
    except ValidationError as error:
        raise InputError(explain(error, "option", list(ReadOptions.model_fields))) from error


def check_writable(path: str | Path | None) -> None:
    """Raises an `InputError` unless the path, if there is one, can be a file in a folder that exists."""
    if path and (Path(path).is_dir() or not Path(path).parent.is_dir()):
        raise InputError(f"cannot write {path}: it must be a file in a folder that exists")
