"""Starts and stops experiments, and keeps the placements that they use from being removed."""

import math
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from backlist.errors import InputError, NotFoundError, quoted
from backlist.limits import CANARY_LABEL, DEFAULT_LABEL
from backlist.store.experiments import CANARY_PREFIX, Arm, Experiment
from backlist.store.layout import check_name
from backlist.store.placements import find_placement
from backlist.store.settings import Entries
from backlist.store.store import Store


class ArmPlan(NamedTuple):
    """Says what an arm should be. Arms with no share split what the others leave."""

    name: str
    share: float | None = None
    version: str = ""
    label: str = ""
    placement: str = ""


def start_experiment(store: Store, model: str, name: str, plans: Sequence[ArmPlan], placement: str = "") -> Experiment:
    """Stores an experiment, which servers then run. A version's arm gets a label, so that it is loaded and kept."""
    if check_name("experiment", name) == CANARY_LABEL:
        raise InputError("a canary is an experiment of its own: choose another name")
    _check_arms(store, model, plans, placement)
    labels = {plan.name: check_name("label", f"{name}.{plan.name}") for plan in plans if plan.version}
    arms = tuple(
        Arm(name=plan.name, share=share, label=labels.get(plan.name, plan.label), placement=plan.placement)
        for plan, share in zip(plans, _shares(plans), strict=True)
    )
    experiment = Experiment(
        arms=arms,
        salt=secrets.token_hex(16),
        placement=placement,
        started=datetime.now(UTC),
        own_labels=tuple(labels.values()),
    )

    def added(entries: Entries[Experiment]) -> dict[str, Experiment]:
        if name in (experiments := entries.whole()):
            raise InputError(f"model {quoted(model)} has had an experiment {quoted(name)}: choose another name")
        for other, own in experiments.items():
            if not own.stopped and (own.placement == placement or not (own.placement and placement)):
                raise InputError(f"the experiment {quoted(other)} takes the same calls: stop it first")
        return {**experiments, name: experiment}

    added(store.experiments.read(model))  # A refusal must leave no label behind.
    for plan in plans:
        if plan.version:
            store.promote(model, plan.version, labels[plan.name])
    store.experiments.update(model, added)
    return experiment


def stop_experiment(store: Store, model: str, name: str) -> None:
    """Ends an experiment. It stays in the store, since its report needs its salt."""
    experiment = _stored(store, model, name)
    stopped = experiment.model_copy(update={"stopped": experiment.stopped or datetime.now(UTC)})
    store.experiments.update(model, lambda entries: {**entries.whole(), name: stopped})
    for label in experiment.own_labels:
        store.label_files.update(model, label, lambda _: None)


def labels_under_test(store: Store, model: str) -> list[str]:
    """Returns the labels beside `stable` that get visitors: the canary, and the arms of running experiments."""
    running = (own for own in store.experiments.read(model).or_else({}).values() if not own.stopped)
    wanted = {CANARY_LABEL, *(arm.label for own in running for arm in own.arms)} - {DEFAULT_LABEL}
    return sorted(wanted & store.labels(model).keys())


def find_experiment(store: Store, model: str, name: str) -> Experiment:
    """Returns the experiment or the canary that the impression log calls by this name."""
    if name.startswith(CANARY_PREFIX):
        version, _, share = name.removeprefix(CANARY_PREFIX).partition("/")
        try:
            return Experiment.of_canary(store.manifest(model, version), float(share))
        except ValueError:
            raise InputError(f"a canary's name is canary/VERSION/SHARE, not {quoted(name)}") from None
    return _stored(store, model, name)


def remove_placement(store: Store, model: str, name: str) -> None:
    """Deletes a placement, unless a running experiment uses it."""
    store.check_label(model)
    find_placement(store.placements.read(model).whole(), model, check_name("placement", name))
    for other, own in store.experiments.read(model).whole().items():
        if not own.stopped and name in (own.placement, *(arm.placement for arm in own.arms)):
            raise InputError(f"the experiment {quoted(other)} uses {quoted(name)}: stop it first")
    store.placements.update(model, lambda entries: {one: own for one, own in entries.whole().items() if one != name})


def _stored(store: Store, model: str, name: str) -> Experiment:
    store.check_model(model)
    if name not in (experiments := store.experiments.read(model).whole()):
        known = ", ".join(list(experiments)[-20:]) or "none"
        raise NotFoundError(f"model {quoted(model)} has no experiment {quoted(name)}; it has: {known}")
    return experiments[name]


def _check_arms(store: Store, model: str, plans: Sequence[ArmPlan], placement: str) -> None:
    store.check_label(model)
    if len({check_name("arm", plan.name) for plan in plans}) != len(plans) or len(plans) < 2:
        raise InputError("an experiment needs at least two arms, each with a name of its own")
    placements = store.placements.read(model).whole()
    find_placement(placements, model, placement)
    for plan in plans:
        if plan.version and plan.label:
            raise InputError(f"give the arm {quoted(plan.name)} a version or a label, not both")
        if find_placement(placements, model, plan.placement) is not None and not placement:
            raise InputError(f"say with --placement which placement the arm {quoted(plan.name)} replaces")
        if plan.version or plan.label:
            store.load(model, plan.version, plan.label, to_serve=True)


def _shares(plans: Sequence[ArmPlan]) -> list[float]:
    given = [plan.share for plan in plans if plan.share is not None]
    rest = (1 - sum(given)) / max(len(plans) - len(given), 1)
    shares = [rest if plan.share is None else plan.share for plan in plans]
    if not (all(share > 1e-9 for share in shares) and math.isclose(sum(shares), 1)):
        raise InputError("each arm's share must be above 0, and they must add up to 1")
    return shares
