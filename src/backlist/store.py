"""A folder or an S3 prefix that holds models: immutable versions, movable labels and a block list.

MODEL/versions/VERSION/...   a bundle's files; it exists once its manifest does
MODEL/labels/LABEL           a `Label`, as JSON
MODEL/labelled/VERSION       written whenever a label comes to the version or leaves it
MODEL/blocks/TIME-NONCE      one change to the block list; changes are never rewritten, so none is lost
.scratch/...                 the checkpoints of unfinished training runs
"""

import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypeVar

from pydantic import Field, ValidationError

from backlist.bundle import MANIFEST_FILE, Bundle, pack, parse_manifest, unpack
from backlist.errors import BacklistError, BundleError, InputError, NotFoundError, quoted
from backlist.limits import CANARY_LABEL, DEFAULT_CANARY_SHARE, DEFAULT_LABEL
from backlist.manifest import Manifest, Record
from backlist.objects import Objects

SCRATCH = ".scratch"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_ROLLBACK_DEPTH = 20

AnyRecord = TypeVar("AnyRecord", bound=Record)


class Label(Record):
    version: str
    previous: str | None = None  # Servers keep it loaded.
    earlier: tuple[str, ...] = ()  # Where rollbacks lead, nearest first.
    held: bool = False  # After a rollback, training does not move it.
    share: float = Field(0.0, ge=0, le=1)  # Of the traffic, for a canary.


class _BlockChange(Record):
    blocked: bool
    item_ids: list[str]


def check_name(kind: str, name: str) -> str:
    """Names become paths, so none may reach outside the store."""
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{quoted(name)} is no valid {kind} name: use up to 100 letters, digits, '.', '_' and '-', "
            "and start with a letter or digit"
        )
    return name


def _path(model: str, kind: str, name: str | None = None) -> str:
    folder = f"{check_name('model', model)}/{kind}"
    return folder if name is None else f"{folder}/{check_name(kind.removesuffix('s'), name)}"


class Store:
    def __init__(self, location: str | Path, *, create: bool = False, shared_folder: Path | None = None) -> None:
        """Processes that give the same `shared_folder` share the memory of the arrays that they load."""
        self.objects = Objects(location, create=create)
        self.location = self.objects.location
        self._shared_folder = shared_folder
        self._block_lists: dict[str, tuple[list[str], frozenset[str]]] = {}

    def models(self) -> list[str]:
        return list(filter(_NAME.fullmatch, self.objects.folders()))

    def versions(self, model: str) -> list[str]:
        """Whole versions only, oldest first."""
        files = self.objects.under(_path(model, "versions"))
        manifests = [
            path.partition("/")[0]
            for path in sorted(files, key=files.__getitem__)
            if path.endswith(f"/{MANIFEST_FILE}")
        ]
        # By the second in their names, and within one as they were written.
        return sorted(manifests, key=lambda version: version.rpartition("-")[0])

    def manifest(self, model: str, version: str) -> Manifest:
        try:
            content = self.objects.read(f"{_path(model, 'versions', version)}/{MANIFEST_FILE}")
        except FileNotFoundError:
            raise NotFoundError(f"model {quoted(model)} has no version {quoted(version)}") from None
        return parse_manifest(bytes(content), model, version)

    def load(
        self, model: str, version: str | None = None, label: str | None = None, *, to_serve: bool = False
    ) -> Bundle:
        """`to_serve` leaves out what only evaluation needs."""
        version = self.resolve(model, version, label)

        def read(name: str, checksum: str) -> memoryview:
            path = f"{_path(model, 'versions', version)}/{check_name('file', name)}"
            try:
                if self._shared_folder and name.endswith(".npy"):
                    return self.objects.read_shared(path, check_name("checksum", checksum), self._shared_folder)
                return self.objects.read(path)
            except FileNotFoundError:
                raise BundleError(f"{model}/{version}: {name} is missing") from None

        return unpack(self.manifest(model, version), read, model, version, to_serve)

    def save(self, model: str, bundle: Bundle) -> str:
        """Writes a version, with no label. Readers see all of it or none."""
        version, files = pack(bundle)
        folder = _path(model, "versions", version)
        try:
            for name, content in files.items():
                self.objects.write(f"{folder}/{name}", content)
        except BaseException:
            with suppress(BacklistError):
                self._delete_version(model, version)
            raise
        return version

    def labels(self, model: str) -> dict[str, Label]:
        names = filter(_NAME.fullmatch, self.objects.under(_path(model, "labels")))
        return {name: label for name in names if (label := self.label(model, name))}

    def has_label(self, model: str, name: str = DEFAULT_LABEL) -> bool:
        """Whether the label's file exists, damaged or not."""
        return name in self.objects.under(_path(model, "labels"))

    def label(self, model: str, name: str = DEFAULT_LABEL) -> Label | None:
        try:
            return self._record(Label, _path(model, "labels", name))
        except FileNotFoundError:
            return None

    def resolve(self, model: str, version: str | None = None, label: str | None = None) -> str:
        return version or self._existing_label(model, label or DEFAULT_LABEL).version

    def promote(self, model: str, version: str, name: str = DEFAULT_LABEL, share: float | None = None) -> None:
        """Also ends a hold, and a canary that has become stable."""
        self.manifest(model, version)
        try:
            before = self.label(model, name)
        except BundleError:
            before = None  # This is how a damaged label is mended.
        if before is None:
            label = Label(version=version, share=DEFAULT_CANARY_SHARE * (name == CANARY_LABEL))
        elif before.version == version:
            label = before.model_copy(update={"held": False})
        else:
            earlier = (before.version, *before.earlier)[:_ROLLBACK_DEPTH]
            label = Label(version=version, previous=before.version, earlier=earlier, share=before.share)
        self._set_label(model, name, label if share is None else label.model_copy(update={"share": share}))
        if name == DEFAULT_LABEL and (canary := self.label(model, CANARY_LABEL)) and canary.version == version:
            self.remove_label(model, CANARY_LABEL)

    def roll_back(self, model: str) -> str:
        """Moves `stable` one step back, and holds it there until a promotion or a release."""
        before, existing = self._existing_label(model, DEFAULT_LABEL), self.versions(model)
        earlier = [version for version in before.earlier if version in existing and version != before.version]
        if not earlier:
            raise NotFoundError(f"model {quoted(model)} has no earlier stable version to go back to")
        self._set_label(
            model,
            DEFAULT_LABEL,
            Label(version=earlier[0], previous=before.version, earlier=tuple(earlier[1:]), held=True),
        )
        return earlier[0]

    def remove_label(self, model: str, name: str) -> None:
        self._mark_labelled(model, self._existing_label(model, name).version)
        self.objects.delete(_path(model, "labels", name))

    def prune(self, model: str, keep: int, recent: timedelta) -> list[str]:
        """Deletes all but the newest versions, those that servers hold, and those recently written or labelled."""
        self._existing_label(model, DEFAULT_LABEL)
        files = self.objects.under(_path(model, "versions"))
        touched = [*files.items(), *self.objects.under(_path(model, "labelled")).items()]
        kept: set[str | None] = {path.partition("/")[0] for path, at in touched if at > datetime.now(UTC) - recent}
        kept |= {*self.versions(model)[::-1][:keep]}
        kept |= {
            version
            for label in self.labels(model).values()
            for version in (label.version, label.previous, *label.earlier[:1])
        }
        doomed = sorted(version for version in {path.partition("/")[0] for path in files} if version not in kept)
        for version in doomed:
            self._delete_version(model, version)
        return doomed

    def blocked(self, model: str) -> frozenset[str]:
        names = list(filter(_NAME.fullmatch, self.objects.under(_path(model, "blocks"))))
        known, item_ids = self._block_lists.get(model, ([], frozenset()))
        if names[: len(known)] != known:
            known, item_ids = [], frozenset()
        for name in names[len(known) :]:
            change = self._record(_BlockChange, _path(model, "blocks", name))
            item_ids = item_ids.union(change.item_ids) if change.blocked else item_ids.difference(change.item_ids)
        self._block_lists[model] = (names, item_ids)
        return item_ids

    def set_blocked(self, model: str, item_ids: Iterable[str], blocked: bool) -> None:
        self._existing_label(model, DEFAULT_LABEL)
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(4)}"
        change = _BlockChange(blocked=blocked, item_ids=list(item_ids))
        self.objects.write(_path(model, "blocks", name), change.model_dump_json().encode())

    def _existing_label(self, model: str, name: str) -> Label:
        if label := self.label(model, name):
            return label
        if model not in (models := self.models()):
            raise NotFoundError(f"{self.location} has no model {quoted(model)}; it has: {', '.join(models) or 'none'}")
        raise NotFoundError(f"model {quoted(model)} has no label {quoted(name)}")

    def _set_label(self, model: str, name: str, label: Label) -> None:
        for version in filter(None, (label.version, label.previous)):
            self._mark_labelled(model, version)
        self.objects.write(_path(model, "labels", name), label.model_dump_json().encode())

    def _mark_labelled(self, model: str, version: str) -> None:
        self.objects.write(_path(model, "labelled", version), version.encode())

    def _delete_version(self, model: str, version: str) -> None:
        folder = _path(model, "versions", version)
        # The manifest first, so that no reader finds half a version.
        for name in [MANIFEST_FILE, *self.objects.under(folder)]:
            self.objects.delete(f"{folder}/{name}")
        self.objects.delete(_path(model, "labelled", version))

    def _record(self, kind: type[AnyRecord], path: str) -> AnyRecord:
        try:
            return kind.model_validate_json(bytes(self.objects.read(path)))
        except ValidationError as error:
            raise BundleError(f"{path} in {self.location} is damaged") from error
