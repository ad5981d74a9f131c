"""Finds a model's damaged labels, block changes, settings, manifests and marks, and mends them."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from backlist.bundle.format import parse_manifest
from backlist.bundle.manifest import FORMAT_VERSION
from backlist.errors import BundleError
from backlist.limits import DEFAULT_LABEL
from backlist.store.blocks import BlockFiles, StoredChange
from backlist.store.layout import back_up, backup_of, describe_damage, names_in, path_of
from backlist.store.settings import SettingsFile
from backlist.store.store import Store, manifest_path


@dataclass(frozen=True)
class Damage:
    """Holds one problem and the action that mends it."""

    problem: str
    mend: Callable[[], str]  # Returns what it did.


class Repair:
    """Inspects and mends one model of a store."""

    def __init__(self, store: Store, model: str) -> None:
        self._store, self._blobs, self._model = store, store.blobs, model
        self._settings: list[SettingsFile[Any]] = [store.placements, store.experiments]

    def damage(self) -> Iterator[Damage]:
        """Yields the damage to small files. Labels come first, since their recovery depends on the marks' times."""
        for name, state in self._store.label_files.read_all(self._model).items():
            if state.damage:
                yield Damage(state.damage, partial(self._mend_label, name))
        for path, stored in BlockFiles(self._blobs).read(self._model).changes.items():
            if stored.damage:
                yield Damage(stored.damage, partial(self._mend_block, path, stored))
        for file in self._settings:
            if damage := file.read(self._model).damage:
                yield Damage(damage, partial(self._mend_settings, file))
        for version in self._store.versions(self._model):
            content = self._blobs.find(path := manifest_path(self._model, version))
            if content is not None and not self._parses(content, version) and not _has_newer_format(content):
                yield Damage(describe_damage(self._blobs, path), partial(self._mend_manifest, version))
        for version in names_in(self._blobs, path_of(self._model, "labelled")):
            if self._blobs.find(path := path_of(self._model, "labelled", version)) not in (None, version.encode()):
                yield Damage(describe_damage(self._blobs, path), partial(self._mend_mark, version))

    def back_up(self) -> None:
        """Gives every sound label, block change, settings file and manifest a sound backup."""
        for file in self._settings:
            file.back_up(self._model)
        self._store.label_files.back_up(self._model)
        changes = BlockFiles(self._blobs).read(self._model).changes
        sound = {path: stored.change.model_dump_json().encode() for path, stored in changes.items() if stored.whole}
        for version in self._store.versions(self._model):
            if self._parses(content := self._blobs.find(path := manifest_path(self._model, version)) or b"", version):
                sound[path] = content
        for path, content in sound.items():
            if self._blobs.find(backup_of(path)) != content:
                back_up(self._blobs, path, content)

    def unserved_labels(self) -> Iterator[str]:
        """Verifies each label's version, and says what to do about those that no server could load."""
        for name, state in self._store.label_files.read_all(self._model).items():
            if not state.label:
                marks = names_in(self._blobs, path_of(self._model, "labelled"))
                latest = ", ".join(sorted(marks, key=marks.__getitem__, reverse=True)[:3]) or "none"
                yield (
                    f"{self._model}/{name} points to no known version: run `backlist models promote VERSION`. "
                    f"The versions that a label last came to or left are: {latest}"
                )
            elif problem := self._store.verify(self._model, state.label.version):
                yield f"{self._model}/{name} cannot be served ({problem}): roll it back, or promote another version"

    def _mend_label(self, name: str) -> str:
        if name == DEFAULT_LABEL and not self._store.label_files.read(self._model, name).label:
            # Without the file, a server would report ready with the model missing.
            return "left as it is, since it has no backup that is known to be current"
        kept = self._set_aside(path_of(self._model, "labels", name))
        label = self._store.label_files.update(self._model, name, lambda state: state.label)
        return f"restored to {label.version}; {kept}" if label else f"removed, since its version is unknown; {kept}"

    def _mend_block(self, path: str, stored: StoredChange) -> str:
        kept = self._set_aside(path)
        # Under the same name, so that a running server goes on applying the whole change that it once read.
        self._blobs.write(path, stored.change.model_dump_json().encode(), private=False)
        if stored.whole:
            return f"restored from its backup; {kept}"
        return (
            f"it has no backup, and {len(stored.change.item_ids):,} of its ids could be read. "
            f"Repeat the `block` or `unblock` of that time before a server restarts; {kept}"
        )

    def _mend_settings(self, file: SettingsFile[Any]) -> str:
        kept, is_lost = self._set_aside(file.path(self._model)), file.read(self._model).by_name is None
        file.update(self._model, lambda entries: entries.by_name or {})
        return f"{'emptied, since it has no backup' if is_lost else 'restored from its backup'}; {kept}"

    def _mend_manifest(self, version: str) -> str:
        kept = self._set_aside(path := manifest_path(self._model, version))
        if self._parses(backup := self._blobs.find(backup_of(path)) or b"", version):
            self._blobs.write(path, backup)
            return f"restored from its backup; {kept}"
        self._blobs.delete(path)
        return f"it has no backup, so the version is withdrawn, and `prune` will free its files; {kept}"

    def _mend_mark(self, version: str) -> str:
        self._store.label_files.mark(self._model, version)
        return "written again"

    def _set_aside(self, path: str) -> str:
        target = path.replace("/", f"/damaged/{datetime.now(UTC):%Y%m%d-%H%M%S}/", 1)
        self._blobs.write(target, self._blobs.find(path) or b"")
        return f"the damaged file is kept as {target}"

    def _parses(self, manifest: bytes, version: str) -> bool:
        try:
            parse_manifest(manifest, self._model, version)
        except BundleError:
            return False
        return True


def _has_newer_format(manifest: bytes) -> bool:
    """Returns whether the manifest is for a later Backlist, in which case it must not be touched."""
    with suppress(ValueError, KeyError, TypeError):
        return bool(json.loads(manifest)["format_version"] > FORMAT_VERSION)
    return False
