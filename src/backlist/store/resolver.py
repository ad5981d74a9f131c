"""Finds the loaded version that a request means."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, Protocol

from backlist.bundle import Bundle
from backlist.store.placements import find_placement
from backlist.store.store import Store
from backlist.v1.types_pb2 import Placement, Subject


class Servable(Protocol):
    """Answers for one version. A server builds one from each bundle that it loads."""

    def block(self, item_ids: frozenset[str]) -> None:
        """Replaces the items that no list may hold."""


class Assignment(NamedTuple):
    """Says which arm of which experiment a visitor is in."""

    experiment: str
    arm: str
    salt: str


class Route[Loaded: Servable](NamedTuple):
    """Says what answers a request."""

    versions: Sequence[Loaded]  # The one to use, then those to fall back on.
    defaults: Placement | None = None
    assignment: Assignment | None = None


class VersionResolver[Loaded: Servable](Protocol):
    """Maps a request's model, version, label and placement to loaded versions and defaults."""

    def resolve(self, model: str, version: str = "", label: str = "") -> Sequence[Loaded]:
        """Returns the version that these names mean, then those to fall back on."""

    def route(self, model: str, version: str, label: str, placement: str, subject: Subject) -> Route[Loaded]:
        """Returns what answers a request. One that names no version or label may be in an experiment or a canary."""


class OnDemandResolver[Loaded: Servable]:
    """Loads each version when it is first asked for, and keeps it. Commands and notebooks use it."""

    def __init__(self, store: Store, build: Callable[[Bundle], Loaded]) -> None:
        self._store, self._build = store, build
        self._loaded: dict[tuple[str, str, str], list[Loaded]] = {}
        self._placements = cache(lambda model: store.placements.read(model).whole())

    def resolve(self, model: str, version: str = "", label: str = "") -> list[Loaded]:
        """Returns the one version that a request means. A label stays where it was at its first use."""
        if (model, version, label) not in self._loaded:
            found = self._store.resolve(model, version, label)
            if (model, found, "") not in self._loaded:
                loaded = self._build(self._store.load(model, found, to_serve=True))
                loaded.block(self._store.blocked(model))
                self._loaded[model, found, ""] = [loaded]
            self._loaded[model, version, label] = self._loaded[model, found, ""]
        return self._loaded[model, version, label]

    def route(self, model: str, version: str, label: str, placement: str, subject: Subject) -> Route[Loaded]:
        """Returns the version and the placement that a request names. Only servers run experiments."""
        versions = self.resolve(model, version, label)
        return Route(versions, find_placement(self._placements(model), model, placement) if placement else None)
