"""Follows a store. A label moves only to a version that has loaded, and nothing that fails takes one away."""

import gc
import logging
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from backlist.bundle import Bundle
from backlist.errors import BacklistError, InputError, NotFoundError, VersionNotLoadedError, quoted
from backlist.host.system import lower_this_threads_priority, release_freed_memory
from backlist.limits import CANARY_LABEL, DEFAULT_LABEL
from backlist.serving.load.sharing import yielding_the_gil
from backlist.serving.routing import Router
from backlist.serving.settings import ServerSettings
from backlist.serving.telemetry import metrics
from backlist.store import Store
from backlist.store.experiments import Experiment, canary_name
from backlist.store.labels import Label
from backlist.store.resolver import Route, Servable
from backlist.v1.types_pb2 import Subject

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 5


@dataclass
class _ModelState[Loaded: Servable]:
    """Holds one model's loaded versions and labels. It is copy-on-write, so that requests need no lock."""

    versions: dict[str, Loaded] = field(default_factory=dict)
    labels: dict[str, list[str]] = field(default_factory=dict)  # The label's version, then those it had before.
    stored: dict[str, Label] = field(default_factory=dict)  # What each label's file held when it was last sound.
    experiments: dict[str, Experiment] = field(default_factory=dict)
    router: Router[Loaded] = field(default_factory=Router)
    blocked: frozenset[str] = frozenset()

    def find(self, model: str, version: str, label: str) -> list[Loaded]:
        if version:
            if version not in self.versions:
                raise VersionNotLoadedError(f"version {quoted(version)} of {quoted(model)} is not loaded")
            return [self.versions[version]]
        if (chain := self.router.labels.get(label or DEFAULT_LABEL)) is None:
            raise NotFoundError(f"model {quoted(model)} has no label {quoted(label or DEFAULT_LABEL)}")
        return chain


class ModelWatcher[Loaded: Servable]:
    """Keeps each label's version and the one before it loaded, and older ones for `keep_seconds` more."""

    def __init__(
        self, store: Store, build: Callable[[Bundle], Loaded], names: tuple[str, ...] = (), keep_seconds: float = 30
    ) -> None:
        self._store, self._build, self._names, self._keep_seconds = store, build, names, keep_seconds
        self._models: dict[str, _ModelState[Loaded]] = {}
        self._last_wanted: dict[tuple[str, str], float] = {}
        self._last_failed: dict[tuple[str, str], float] = {}
        self._bundles: dict[tuple[str, str], Bundle] = {}
        self._damage: dict[str, list[str]] = {}
        self._awaited: frozenset[str] | None = None  # The models that readiness waits for; None before the first poll.

    def resolve(self, model: str, version: str = "", label: str = "") -> list[Loaded]:
        """Returns the version that these names mean, then those to fall back on."""
        return self._model(model).find(model, version, label)

    def route(self, model: str, version: str, label: str, placement: str, subject: Subject) -> Route[Loaded]:
        """Returns what answers a request. See `VersionResolver`."""
        own = self._model(model)
        versions = own.find(model, version, label)
        return (
            own.router.named(versions, placement)
            if version or label
            else own.router.split(versions, placement, subject)
        )

    def loaded(self) -> list[tuple[Loaded, list[str]]]:
        """Returns every loaded version, with the labels that point at it."""
        return [
            (loaded, [label for label, chain in own.labels.items() if chain[0] == version])
            for _, own in sorted(self._models.items())
            for version, loaded in sorted(own.versions.items())
        ]

    def complete(self) -> bool:
        """Returns whether every model that was named, or had a `stable` label at the start, has loaded.

        One that is published later does not count: if it were broken, every replica would leave service at once.
        """
        return self._awaited is not None and not self._awaited

    def watch(self, seconds: float, stopped: threading.Event) -> None:
        """Polls the store until `stopped` is set. A poll that hangs shows as an ageing `STORE_CHECKED`."""
        lower_this_threads_priority()  # Calls come before loading a version.
        while True:
            metrics.STORE_CHECKED.set_to_current_time()
            try:
                self.refresh()
            except Exception as error:
                metrics.STORE_FAILURES.inc()
                logger.error("cannot follow the store: %s", error)
            if stopped.wait(seconds):
                return

    def refresh(self, *, with_previous: bool = True) -> None:
        """Reads the store once, and loads and unloads versions to match it.

        A server starts sooner without the previous versions, which its first poll then adds.
        """
        names = sorted({*(self._names or self._store.models()), *self._models})
        for name in names:
            before = self._models.get(name, _ModelState())
            try:
                after = self._refreshed(name, before, with_previous)
            except Exception as error:
                metrics.STORE_FAILURES.inc()
                logger.error("cannot follow %s: %s", name, error)
                continue
            if after.versions:
                self._models = {**self._models, name: after}
                self._report(name, before.labels, after.labels)
            unloaded = [weakref.ref(before.versions[version]) for version in before.versions.keys() - after.versions]
            del before
            # A failed call's traceback can hold a version in a reference cycle. A collection stalls every call.
            if any(reference() for reference in unloaded):
                gc.collect()
            if unloaded:
                release_freed_memory()
        self._awaited = frozenset(filter(self._lacks, names if self._awaited is None else self._awaited))

    def _model(self, name: str) -> _ModelState[Loaded]:
        if (own := self._models.get(name)) is None:
            raise (
                NotFoundError(f"no model {quoted(name)} is loaded")
                if name
                else InputError("the request names no model")
            )
        return own

    def _lacks(self, name: str) -> bool:
        if name in self._models and DEFAULT_LABEL in self._models[name].labels:
            return False
        try:
            return name in self._names or self._store.has_label(name)
        except BacklistError:
            return True

    def _refreshed(self, name: str, before: _ModelState[Loaded], with_previous: bool) -> _ModelState[Loaded]:
        # Experiments come first, since their labels and placements are written before them.
        experiments, placements = self._store.experiments.read(name), self._store.placements.read(name)
        blocks, states = self._store.blocks(name), self._store.label_files.read_all(name)
        damage = [experiments.damage, placements.damage, *blocks.damage, *(state.damage for state in states.values())]
        self._report_damage(name, list(filter(None, damage)))
        if DEFAULT_LABEL in before.labels and DEFAULT_LABEL not in states:
            raise NotFoundError(f"the label {DEFAULT_LABEL} is gone from the store")
        if blocks.item_ids != before.blocked:
            for loaded in before.versions.values():
                loaded.block(blocks.item_ids)
        stored = {
            label_name: label
            for label_name, state in states.items()
            if (label := before.stored.get(label_name, state.label) if state.damage else state.label)
        }
        after, now = _ModelState(dict(before.versions), stored=stored, blocked=blocks.item_ids), time.monotonic()
        for label_name, label in stored.items():
            earlier = before.labels.get(label_name, [])
            # Where a rollback would lead. After a rollback, `previous` is the version that it rejected.
            substitutes = (
                earlier[:1] or label.earlier or ([label.previous] if label.previous and not label.held else [])
            )
            head = list(islice((one for one in (label.version, *substitutes) if self._ensure(after, name, one)), 1))
            if head and label.previous and with_previous and self._ensure(after, name, label.previous):
                head.append(label.previous)
            self._last_wanted |= {(name, version): now for version in head}
            if chain := list(dict.fromkeys([*head, *earlier])):
                after.labels[label_name] = chain
        for version in list(after.versions):
            if self._last_wanted[name, version] < now - self._keep_seconds:
                del after.versions[version], self._last_wanted[name, version], self._bundles[name, version]
                metrics.LABELLED.remove_by_labels({"model": name, "version": version})
                logger.info("unloaded %s/%s", name, version)
        after.labels = {label: [one for one in chain if one in after.versions] for label, chain in after.labels.items()}
        after.experiments = experiments.or_else(before.experiments)
        chains = {label: [after.versions[one] for one in chain] for label, chain in after.labels.items()}
        after.router = Router.of(
            name, chains, placements.or_else(before.router.placements), after.experiments, self._canary(name, after)
        )
        return after

    def _canary(self, name: str, model: _ModelState[Loaded]) -> tuple[str, Experiment] | None:
        if CANARY_LABEL not in model.labels or not (share := model.stored[CANARY_LABEL].share):
            return None
        bundle = self._bundles[name, model.labels[CANARY_LABEL][0]]
        return canary_name(bundle.trained_version, share), Experiment.of_canary(bundle.manifest, share)

    def _ensure(self, model: _ModelState[Loaded], name: str, version: str) -> bool:
        if version in model.versions:
            return True
        if time.monotonic() < self._last_failed.get((name, version), -_RETRY_SECONDS) + _RETRY_SECONDS:
            return False
        try:
            others = [self._bundles[name, other] for other in model.versions]
            with yielding_the_gil():
                bundle = self._store.load(name, version, to_serve=True, loaded=others)
                loaded = self._build(bundle)
        except Exception as error:
            self._last_failed[name, version] = time.monotonic()
            metrics.LOAD_FAILURES.labels(name).inc()
            logger.error("cannot load %s/%s: %s", name, version, error)
            return False
        bundle.drop_serialized()
        release_freed_memory()
        loaded.block(model.blocked)
        model.versions[version], self._bundles[name, version] = loaded, bundle
        logger.info("loaded %s/%s", name, version)
        return True

    def _report_damage(self, name: str, damage: list[str]) -> None:
        metrics.DAMAGED_FILES.labels(name).set(len(damage))
        for problem in damage:
            if problem not in self._damage.get(name, []):
                logger.error("%s: run `backlist models repair`", problem)
        self._damage[name] = damage

    def _report(self, name: str, before: dict[str, list[str]], after: dict[str, list[str]]) -> None:
        metrics.LOAD_FAILURES.labels(name)  # From 0, so that the first failure shows as an increase.
        old, new = ({(label, chain[0]) for label, chain in labels.items()} for labels in (before, after))
        for label, version in old - new:
            metrics.LABELLED.labels(name, label, version).set(0)
        for label, version in new - old:
            metrics.LABELLED.labels(name, label, version).set(1)
            metrics.CREATED.labels(name, label).set(self._bundles[name, version].manifest.trained_at.timestamp())
            logger.info("%s/%s now serves %s", name, label, version)


def watcher_for[Loaded: Servable](settings: ServerSettings, build: Callable[[Bundle], Loaded]) -> ModelWatcher[Loaded]:
    """Returns a watcher of the server's store. `build` turns a bundle into what the services use."""
    store = Store(settings.store, shared_folder=settings.shared_folder)
    return ModelWatcher(store, build, settings.models, settings.keep_seconds)
