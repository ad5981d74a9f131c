"""Finds the loaded version that a request means."""

from collections.abc import Callable, Sequence
from typing import Protocol

from backlist.bundle import Bundle
from backlist.store.store import Store
from backlist.v1.types_pb2 import Subject


class Servable(Protocol):
    """Answers for one version. A server builds one from each bundle that it loads."""

    def block(self, item_ids: frozenset[str]) -> None:
        """Replaces the items that no list may hold."""


class VersionResolver[Loaded: Servable](Protocol):
    """Maps a request's model, version and label to loaded versions."""

    def resolve(
        self, model: str, version: str = "", label: str = "", subject: Subject | None = None
    ) -> Sequence[Loaded]:
        """Returns the version that a request means, then those to fall back on.

        A request that names no version or label may go to the canary, depending on its `subject`.
        """


class OnDemandResolver[Loaded: Servable]:
    """Loads each version when it is first asked for, and keeps it. Commands and notebooks use it."""

    def __init__(self, store: Store, build: Callable[[Bundle], Loaded]) -> None:
        self._store, self._build = store, build
        self._loaded: dict[tuple[str, str, str], list[Loaded]] = {}

    def resolve(self, model: str, version: str = "", label: str = "", subject: Subject | None = None) -> list[Loaded]:
        """Returns the one version that a request means. A label stays where it was at its first use."""
        if (model, version, label) not in self._loaded:
            found = self._store.resolve(model, version, label)
            if (model, found, "") not in self._loaded:
                loaded = self._build(self._store.load(model, found, to_serve=True))
                loaded.block(self._store.blocked(model))
                self._loaded[model, found, ""] = [loaded]
            self._loaded[model, version, label] = self._loaded[model, found, ""]
        return self._loaded[model, version, label]
