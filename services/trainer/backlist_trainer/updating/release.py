"""Publishes updates, so that neither two at once nor one beside a training run loses the other's changes."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.format import pack
from backlist.bundle.manifest import Lineage, Manifest
from backlist.bundle.upkeep import Journal
from backlist.core.ids import UNKNOWN, rows_in
from backlist.errors import BacklistError, BundleError, InputError, NotFoundError, UnavailableError, quoted
from backlist.limits import DEFAULT_LABEL
from backlist.store import Store
from backlist.store.experimenting import labels_under_test
from backlist.store.pruning import drop_updates
from backlist_trainer.publishing.assortment import Assortment, listing_of
from backlist_trainer.publishing.gate import HELD, update_objections
from backlist_trainer.updating.derivation import derive
from backlist_trainer.updating.journal import empty_journal, joined, since_training
from backlist_trainer.updating.reading import ItemFile

_ATTEMPTS = 20
# Of this many events or more, this share must be on items that the shop is known to have.
_MANY_EVENTS, _KNOWN_SHARE = 100, 0.1


@dataclass(frozen=True)
class Update:
    """Holds a version that `update` has made, and what it changed."""

    bundle: Bundle  # Its parent, if nothing changed.
    label: str | None  # None if the version was kept without one.
    objections: list[str]
    is_new: bool  # Whether anything changed.
    added_items: int  # How many can be listed that could not before.
    retired_items: int
    changed_rows: int
    waiting_items: int  # Listed items that have neither usable content nor events.
    events: int  # How many of those given were new to it.
    repeated_events: int
    added_users: int
    # For each label under test that the same changes did not reach, why not.
    left_behind: dict[str, str] = field(default_factory=dict)


def update_served(store: Store, model: str, files: list[ItemFile], events: Journal | None) -> Update:
    """Updates `stable` and every label under test, which would otherwise go on listing retired items."""
    left_behind = {}
    # `stable` comes last, so that a canary that is promoted meanwhile still gets the changes.
    for label in labels_under_test(store, model):
        try:
            reasons = update_and_publish(store, model, label, files, events).objections
        except BacklistError as error:
            reasons = [str(error)] * store.has_label(model, label)
        if reasons:
            left_behind[label] = "; and ".join(reasons)
    return replace(update_and_publish(store, model, DEFAULT_LABEL, files, events), left_behind=left_behind)


def update_and_publish(store: Store, model: str, label: str, files: list[ItemFile], events: Journal | None) -> Update:
    """Derives a version from the label's, and moves the label if it passes the gate.

    If the label has moved meanwhile, it starts again from the version that the label then has.
    """
    for _ in range(_ATTEMPTS):
        version = store.resolve(model, label=label)
        try:
            if update := _attempt(store, store.load(model, version), label, files, events):
                return update
        except BundleError, NotFoundError:
            if store.resolve(model, label=label) == version:  # Or else other updates have just deleted it.
                raise
    raise UnavailableError(f"cannot update {quoted(model)}: other processes keep moving its label")


def carried_over(store: Store, trained: Bundle, stable: Bundle, since: datetime | None) -> Bundle:
    """Returns a newly trained version with what the stable one's updates know and its training run could not.

    That is the later events, and the rows that have changed since the stable version from before that run.
    """
    if not stable.journal or (trained.manifest.latest_event_time is None) != (
        stable.manifest.latest_event_time is None
    ):
        return trained
    journal = joined(empty_journal(), since_training(stable.journal, trained))
    if (end := trained.manifest.latest_event_time) is not None:  # The training run has read the earlier dislikes.
        journal.dislikes = [(user, item, moment) for user, item, moment in journal.dislikes if moment > end]
    changed = {one: at for one, at in stable.journal.changed_items.items() if not since or at > since.timestamp()}
    if not (changed or len(journal.keys)):
        return trained
    theirs, assortment = Assortment.of(stable).aligned(list(changed)), Assortment.of(trained)
    assortment = (
        assortment.with_rows(theirs.table, stable.catalogue.attributes, theirs.listed) if changed else assortment
    )
    bundle = _derived(trained, trained, assortment, replace(journal, changed_items=changed), datetime.now(UTC))
    bundle.version = store.write(
        trained.model, *pack(bundle, {trained.version: store.manifest(trained.model, trained.version)})
    )
    return bundle


def _attempt(store: Store, parent: Bundle, label: str, files: list[ItemFile], events: Journal | None) -> Update | None:
    """Returns None if the label has moved on from the parent."""
    model, now = parent.model, datetime.now(UTC)
    trained = store.load(model, parent.trained_version, loaded=[parent]) if parent.manifest.update else parent
    assortment, before, changed = Assortment.of(parent), parent.journal or empty_journal(), []
    for file in files:
        assortment, ids = assortment.updated(file.table, file.columns, is_whole=file.is_whole)
        changed += ids
    journal = replace(before, changed_items=before.changed_items | dict.fromkeys(changed, now.timestamp()))
    if events:
        _check_ids(events, assortment)
        journal = joined(journal, since_training(events, trained))
    count, bundle, objections = len(journal.keys) - len(before.keys), parent, []
    lost_columns = parent.catalogue.attributes.keys() - assortment.table.attributes.keys()
    if is_new := bool(changed or count or lost_columns or journal.dislikes != before.dislikes):
        bundle = _derived(trained, parent, assortment, journal, now)
        objections = update_objections(bundle, parent)
        if not _publish(store, bundle, {own.version: own.manifest for own in (trained, parent)}, label, objections):
            return None
    rows = parent.catalogue.rows_of(bundle.catalogue.ids)
    stayed = int(np.count_nonzero(bundle.catalogue.live & (rows != UNKNOWN) & parent.catalogue.live[rows]))
    return Update(
        bundle=bundle,
        label=None if objections else label,
        objections=objections,
        is_new=is_new,
        added_items=bundle.catalogue.live_count - stayed,
        retired_items=parent.catalogue.live_count - stayed,
        changed_rows=len(changed),
        waiting_items=int(listing_of(bundle).waiting_listed.sum()),
        events=count,
        repeated_events=len(events.keys) - count if events else 0,
        added_users=len(bundle.users) - len(parent.users),
    )


def _check_ids(events: Journal, assortment: Assortment) -> None:
    known = rows_in(events.item_ids, assortment.rows)[events.items] != UNKNOWN
    if len(known) >= _MANY_EVENTS and known.mean() < _KNOWN_SHARE:
        theirs, ours = events.item_ids[events.items[~known][0]], assortment.table.ids[0]
        raise InputError(
            f"only {known.mean():.0%} of the events are on items that the model knows: they have ids like "
            f"{quoted(theirs)}, and it has {quoted(ours)}. Read them with the options that `train` had"
        )


def _derived(trained: Bundle, parent: Bundle, assortment: Assortment, journal: Journal, now: datetime) -> Bundle:
    bundle = derive(trained, assortment, journal)
    lineage = Lineage(parent=parent.version, trained=trained.version, trained_at=trained.manifest.created_at)
    bundle.amend(created_at=now, update=lineage)
    return bundle


def _publish(store: Store, bundle: Bundle, relatives: dict[str, Manifest], name: str, objections: list[str]) -> bool:
    """Stores the update and moves the label, unless there are objections. Returns False if it must start again."""
    model, lineage, label = bundle.model, bundle.manifest.update, store.label(bundle.model, name)
    assert lineage is not None
    if label is None or label.version != lineage.parent:
        return False
    objections += [HELD] * label.held
    bundle.amend(update=lineage.model_copy(update={"refused": bool(objections)}))
    bundle.version = store.write(model, *pack(bundle, relatives))
    if objections:
        drop_updates(store, model, [], refused=bundle.version)
        return True
    moved = store.promote(model, bundle.version, name, unless_held=True, only_from=lineage.parent)
    drop_updates(store, model, label.earlier if moved else [bundle.version])
    return moved
