"""Deletes versions, and those of their files that no other version shares."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from backlist.bundle.format import MANIFEST_FILE
from backlist.bundle.manifest import Manifest
from backlist.errors import BundleError, NotFoundError
from backlist.store.layout import NAME, REPAIR, names_in, path_of
from backlist.store.store import Store


def prune(store: Store, model: str, keep: int, recent: timedelta) -> list[str]:
    """Deletes all but the newest versions, those that servers hold, and those recently written or labelled.

    The newest trained versions stay too, and so does the trained version of any update that stays.
    """
    store.check_label(model)
    states = store.label_files.read_all(model).values()
    if damage := [state.damage for state in states if state.damage]:
        raise BundleError(f"nothing was deleted, since {damage[0]} and may point to any version: {REPAIR}")
    files, manifests = store.blobs.under(path_of(model, "versions")), _manifests(store, model)
    touched = [*files.items(), *store.blobs.under(path_of(model, "labelled")).items()]
    kept: set[str | None] = {path.partition("/")[0] for path, at in touched if at > datetime.now(UTC) - recent}
    trained = [version for version, manifest in manifests.items() if not (manifest and manifest.update)]
    kept |= {*list(manifests)[::-1][:keep], *trained[::-1][:keep]}
    for label in filter(None, (state.label for state in states)):
        kept |= {label.version, label.previous, *label.earlier[:1]}
    kept |= {own.update.trained for version, own in manifests.items() if version in kept and own and own.update}
    folders = set(filter(NAME.fullmatch, {path.partition("/")[0] for path in files} - kept))
    emptied = _delete(store, model, folders, files)
    return sorted(emptied | (folders & manifests.keys()))


def drop_updates(store: Store, model: str, superseded: Iterable[str], refused: str | None = None) -> None:
    """Deletes those of these updates that no label can go back to, and the refused ones but for the given one.

    Any other version without a label may be about to get one, and stays.
    """
    states = store.label_files.read_all(model).values()
    if any(state.damage for state in states):
        return
    manifests = _manifests(store, model)
    updates = {version: own.update for version, own in manifests.items() if own and own.update}
    labelled = names_in(store.blobs, path_of(model, "labelled"))
    dropped = updates.keys() & {*superseded}
    if refused in updates:
        older = list(updates)[: list(updates).index(refused)]
        dropped |= {version for version in older if updates[version].refused and version not in labelled}
    for label in filter(None, (state.label for state in states)):
        dropped -= {label.version, label.previous, *label.earlier}
    if dropped:
        # An update that was deleted before may have left files which only these still shared.
        homes = {
            home for version, own in manifests.items() if own and version in dropped for home in own.shared.values()
        }
        _delete(store, model, dropped | (homes - manifests.keys()), store.blobs.under(path_of(model, "versions")))


def _manifests(store: Store, model: str) -> dict[str, Manifest | None]:
    """Returns each version's manifest, oldest first, or None for one that cannot be read."""
    manifests: dict[str, Manifest | None] = {}
    for version in store.versions(model):
        with suppress(NotFoundError):  # Another process has just deleted it.
            try:
                manifests[version] = store.manifest(model, version)
            except BundleError:
                manifests[version] = None
    return manifests


def _delete(store: Store, model: str, versions: Collection[str], files: Iterable[str]) -> set[str]:
    """Returns the versions of which nothing is left. `files` are the paths in the model's folder of versions."""
    for version in versions:  # The manifests first, so that no reader finds half a version.
        store.withdraw(model, version)
    manifests = _manifests(store, model)
    unreadable = [version for version, own in manifests.items() if own is None]
    needed = {f"{home}/{name}" for own in manifests.values() if own for name, home in own.shared.items()}
    emptied = set(versions)
    for path in files:
        version, _, name = path.partition("/")
        if version not in versions or name == MANIFEST_FILE:
            continue
        # A manifest that cannot be read may yet be mended, and may share the files of any older version.
        if path in needed or any(version <= other for other in unreadable):
            emptied.discard(version)
        else:
            store.blobs.delete(f"{path_of(model, 'versions')}/{path}")
    return emptied
