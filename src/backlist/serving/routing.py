"""Chooses each request's version and placement, by its visitor's arm in an experiment or a canary."""

from dataclasses import dataclass, field

from backlist.limits import CANARY_LABEL
from backlist.store.experiments import Experiment
from backlist.store.placements import find_placement
from backlist.store.resolver import Assignment, Route, Servable
from backlist.v1.types_pb2 import Placement, Subject

type _Named = tuple[str, Experiment]


@dataclass(frozen=True)
class Router[Loaded: Servable]:
    """Routes one model's requests. The watcher makes a new one at each look at the store."""

    model: str = ""
    labels: dict[str, list[Loaded]] = field(default_factory=dict)  # Each one's version, then those it had before.
    placements: dict[str, Placement] = field(default_factory=dict)
    running: dict[str, _Named] = field(default_factory=dict)  # By placement, or under "" for every call.
    canary: _Named | None = None

    @classmethod
    def of(
        cls,
        model: str,
        labels: dict[str, list[Loaded]],
        placements: dict[str, Placement],
        experiments: dict[str, Experiment],
        canary: _Named | None,
    ) -> Router[Loaded]:
        """Leaves out an experiment that cannot give each arm its own, since the other arms alone would mislead."""
        running = {
            own.placement: (name, own)
            for name, own in experiments.items()
            if not own.stopped
            and all(arm.label in ("", *labels) and arm.placement in ("", *placements) for arm in own.arms)
        }
        return cls(model, labels, placements, running, canary)

    def named(self, versions: list[Loaded], placement: str) -> Route[Loaded]:
        """Returns the route of a request that is in no experiment."""
        return Route(versions, find_placement(self.placements, self.model, placement) if placement else None)

    def split(self, stable: list[Loaded], placement: str, subject: Subject) -> Route[Loaded]:
        """Returns the route of a request that names no version and no label."""
        route = self.named(stable, placement)
        if not (self.running or self.canary):
            return route
        visitor = subject.visitor_id or subject.user_id
        if self.canary:
            name, canary = self.canary
            arm = canary.arm_of(visitor or _first_item(subject))
            versions = self.labels[CANARY_LABEL][:1] + stable if arm.label else stable
            route = Route(versions, route.defaults, Assignment(name, arm.name, canary.salt))
        if visitor and (running := self.running.get(placement) or self.running.get("")):
            name, experiment = running
            arm = experiment.arm_of(visitor)
            route = Route(
                self.labels[arm.label] if arm.label else route.versions,
                self.placements[arm.placement] if arm.placement else route.defaults,
                Assignment(name, arm.name, experiment.salt),
            )
        return route


def _first_item(subject: Subject) -> str:
    """Returns an id that stays the same as a session grows."""
    events = subject.history[:1] or subject.session_events[:1]
    return next(iter([*(event.item_id for event in events), *subject.session[:1]]), "")
