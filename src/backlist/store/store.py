"""A folder or an S3 prefix that holds models: immutable versions, movable labels, a block list and settings.

`backlist.store.layout` describes its files.
"""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from backlist.bundle import Bundle
from backlist.bundle.format import MANIFEST_FILE, pack, parse_manifest, unpack
from backlist.bundle.manifest import Manifest
from backlist.errors import BacklistError, BundleError, NotFoundError, quoted
from backlist.limits import CANARY_LABEL, DEFAULT_CANARY_SHARE, DEFAULT_LABEL
from backlist.store.blobs import Blobs
from backlist.store.blocks import BlockFiles, BlockList
from backlist.store.experiments import EXPERIMENTS, Experiment
from backlist.store.labels import Label, LabelFiles, LabelState
from backlist.store.layout import EVERY_MODEL, NAME, REPAIR, back_up, backup_of, check_name, path_of
from backlist.store.placements import PLACEMENTS
from backlist.store.settings import SettingsFile
from backlist.store.shared_arrays import read_shared
from backlist.v1.types_pb2 import Placement

logger = logging.getLogger(__name__)

_ROLLBACK_DEPTH, _ROLLBACK_UPDATES = 20, 2


def manifest_path(model: str, version: str) -> str:
    """Returns the path of a version's manifest."""
    return f"{path_of(model, 'versions', version)}/{MANIFEST_FILE}"


class Store:
    """Loads and saves versions, moves labels and blocks items, in a folder or under an S3 prefix."""

    def __init__(self, location: str | Path, *, create: bool = False, shared_folder: Path | None = None) -> None:
        """Processes that give the same `shared_folder` share the memory of the arrays that they load."""
        self.blobs = Blobs(location, create=create)
        self.location = self.blobs.location
        self.label_files, self.block_files = LabelFiles(self.blobs), BlockFiles(self.blobs)
        self.placements = SettingsFile[Placement](self.blobs, "placements", PLACEMENTS)
        self.experiments = SettingsFile[Experiment](self.blobs, "experiments", EXPERIMENTS)
        self._shared_folder = shared_folder

    def models(self) -> list[str]:
        """Returns the names of the models, in order."""
        return list(filter(NAME.fullmatch, self.blobs.folders()))

    def owners(self) -> list[str]:
        """Returns the models, and `EVERY_MODEL` if anything has been blocked for all of them."""
        return [name for name in self.blobs.folders() if NAME.fullmatch(name) or name == EVERY_MODEL]

    def check_model(self, model: str) -> None:
        """Raises NotFoundError unless the store has the model."""
        if model not in (models := self.models()):
            raise NotFoundError(f"{self.location} has no model {quoted(model)}; it has: {', '.join(models) or 'none'}")

    def versions(self, model: str) -> list[str]:
        """Returns a model's whole versions, oldest first."""
        files = self.blobs.under(path_of(model, "versions"))
        folders = [path.removesuffix(f"/{MANIFEST_FILE}") for path in sorted(files, key=files.__getitem__)]
        versions = [folder for folder in folders if folder not in files and NAME.fullmatch(folder)]
        # A name gives the second of its making. Within one second, versions stay in the order of their writing.
        return sorted(versions, key=lambda version: version.rpartition("-")[0])

    def manifest(self, model: str, version: str) -> Manifest:
        """Returns a version's manifest, without loading its other files."""
        return parse_manifest(self._manifest_file(model, version), model, version)

    def load(
        self,
        model: str,
        version: str | None = None,
        label: str | None = None,
        *,
        to_serve: bool = False,
        loaded: Iterable[Bundle] = (),
    ) -> Bundle:
        """Returns a verified bundle, by default the stable one. `to_serve` leaves out what servers do not need.

        What it has in common with the `loaded` ones is not read again, and takes no more memory.
        """
        version = self.resolve(model, version, label)

        def read(home: str, name: str, checksum: str) -> memoryview:
            path = f"{path_of(model, 'versions', home)}/{check_name('file', name)}"
            try:
                if self._shared_folder and name.endswith(".npy"):
                    return read_shared(self.blobs, path, check_name("checksum", checksum), self._shared_folder)
                return self.blobs.read(path)
            except FileNotFoundError:
                raise BundleError(f"{model}/{version}: {name} is missing") from None

        return unpack(self._manifest_file(model, version), read, model, version, to_serve, loaded)

    def save(self, model: str, bundle: Bundle) -> str:
        """Writes a version, with no label. Readers see all of it or none."""
        return self.write(model, *pack(bundle))

    def write(self, model: str, version: str, files: Mapping[str, bytes]) -> str:
        """Does as `save`, with what `pack` has returned."""
        folder = path_of(model, "versions", version)
        try:
            for name, content in files.items():
                self.blobs.write(f"{folder}/{name}", content)
        except BaseException:
            with suppress(BacklistError):
                self.withdraw(model, version)
                for name in files:
                    self.blobs.delete(f"{folder}/{name}")
            raise
        back_up(self.blobs, manifest_path(model, version), files[MANIFEST_FILE])
        return version

    def withdraw(self, model: str, version: str) -> None:
        """Ends a version by deleting its manifest. Its other files stay, since updates may share them."""
        for path in (own := manifest_path(model, version), backup_of(own), path_of(model, "labelled", version)):
            self.blobs.delete(path)

    def labels(self, model: str) -> dict[str, Label]:
        """Returns a model's labels by name. A damaged one is left out, unless what it held can be recovered."""
        return {name: state.label for name, state in self.label_files.read_all(model).items() if state.label}

    def has_label(self, model: str, name: str = DEFAULT_LABEL) -> bool:
        """Returns whether the label's file exists, damaged or not."""
        return name in self.label_files.names(model)

    def label(self, model: str, name: str = DEFAULT_LABEL) -> Label | None:
        """Returns the label, or None if there is none. Raises BundleError if its file is damaged."""
        state = self.label_files.read(model, name)
        if state.damage:
            raise BundleError(f"{state.damage}: {REPAIR}")
        return state.label

    def resolve(self, model: str, version: str | None = None, label: str | None = None) -> str:
        """Returns the version if one is given, or else that of the label, which is `stable` by default."""
        name = label or DEFAULT_LABEL
        return version or self._existing(model, name, self.label_files.read(model, name)).version

    def promote(
        self,
        model: str,
        version: str,
        name: str = DEFAULT_LABEL,
        share: float | None = None,
        *,
        unless_held: bool = False,
        only_from: str | None = None,
    ) -> bool:
        """Moves a label, which also mends it, ends its hold, and ends a canary that has become stable.

        With `unless_held`, a label that a rollback holds stays, and the result is False. One that is damaged beyond
        recovery may be held, and raises BundleError. Likewise it stays unless it is at the version `only_from`.
        """
        self.manifest(model, version)

        def move(state: LabelState) -> Label | None:
            before = self._existing(model, name, state) if unless_held and state.damage else state.label
            if only_from and (before is None or before.version != only_from):
                return before
            if before is None:
                label = Label(version=version, share=DEFAULT_CANARY_SHARE * (name == CANARY_LABEL))
            elif before.held and unless_held:
                return before
            elif before.version == version:
                label = before.model_copy(update={"held": False})
            else:
                earlier = self._thinned(model, (before.version, *before.earlier))[:_ROLLBACK_DEPTH]
                label = Label(version=version, previous=before.version, earlier=earlier, share=before.share)
            return label if share is None else label.model_copy(update={"share": share})

        moved = self.label_files.update(model, name, move)
        if moved is None or moved.held or moved.version != version:
            return False
        canary = self.label_files.read(model, CANARY_LABEL).label
        if name == DEFAULT_LABEL and canary and canary.version == version:
            # Unless a new canary has started meanwhile.
            self.label_files.update(model, CANARY_LABEL, lambda now: None if now.label == canary else now.label)
        return True

    def roll_back(self, model: str) -> str:
        """Moves `stable` to the nearest earlier version that is sound, and holds it until a promotion or a release."""
        problems: dict[str, str | None] = {}

        def step_back(state: LabelState) -> Label:
            before, existing = self._existing(model, DEFAULT_LABEL, state), self.versions(model)
            earlier = [version for version in before.earlier if version in existing and version != before.version]
            for place, version in enumerate(earlier):
                if version not in problems:
                    problems[version] = self.verify(model, version)
                if not problems[version]:
                    return Label(version=version, previous=before.version, earlier=earlier[place + 1 :], held=True)
            if earlier:
                found = "; ".join(filter(None, problems.values()))
                raise BundleError(f"model {quoted(model)} has no sound earlier version to go back to: {found}")
            raise NotFoundError(f"model {quoted(model)} has no earlier stable version to go back to")

        version = self.label_files.update(model, DEFAULT_LABEL, step_back).version
        for problem in filter(None, problems.values()):
            logger.warning("the rollback skipped a version: %s", problem)
        return version

    def verify(self, model: str, version: str) -> str | None:
        """Returns why a server could not load the version, or None if it could."""
        try:
            self.load(model, version, to_serve=True)
        except (BundleError, NotFoundError) as error:
            return str(error)
        return None

    def release(self, model: str) -> None:
        """Ends a rollback's hold on `stable`."""
        self.label_files.update(
            model,
            DEFAULT_LABEL,
            lambda state: self._existing(model, DEFAULT_LABEL, state).model_copy(update={"held": False}),
        )

    def remove_label(self, model: str, name: str) -> None:
        """Deletes a label, and leaves its version in the store."""
        self.check_label(model, name)
        self.label_files.update(model, name, lambda _: None)

    def check_label(self, model: str, name: str = DEFAULT_LABEL) -> None:
        """Raises NotFoundError unless the label's file exists, damaged or not."""
        if not self.has_label(model, check_name("label", name)):
            self._existing(model, name, LabelState())

    def blocks(self, model: str) -> BlockList:
        """Returns a model's block list, joined with that of every model."""
        own, common = self.block_files.read(model), self.block_files.read(EVERY_MODEL)
        return BlockList(own.changes | common.changes, own.item_ids | common.item_ids) if common.changes else own

    def blocked(self, model: str) -> frozenset[str]:
        """Returns the ids of a model's blocked items, and logs any damage to the list."""
        block_list = self.blocks(model)
        for damage in block_list.damage:
            logger.warning("%s: %s", damage, REPAIR)
        return block_list.item_ids

    def set_blocked(self, model: str, item_ids: Iterable[str], blocked: bool) -> None:
        """Blocks or unblocks items in every version of a model, or of `EVERY_MODEL`."""
        if model != EVERY_MODEL:
            self.check_label(model)
        self.block_files.append(model, item_ids, blocked)

    def _thinned(self, model: str, earlier: tuple[str, ...]) -> tuple[str, ...]:
        """Keeps the latest few of a training run's updates and its first version, so that rollbacks reach that."""
        with suppress(BundleError, NotFoundError, IndexError):
            one, older = earlier[_ROLLBACK_UPDATES], earlier[_ROLLBACK_UPDATES + 1]
            if update := self.manifest(model, one).update:
                before = self.manifest(model, older).update
                if update.trained == (before.trained if before else older):
                    return earlier[:_ROLLBACK_UPDATES] + earlier[_ROLLBACK_UPDATES + 1 :]
        return earlier

    def _manifest_file(self, model: str, version: str) -> bytes:
        if (content := self.blobs.find(manifest_path(model, version))) is None:
            raise NotFoundError(f"model {quoted(model)} has no version {quoted(version)}")
        return content

    def _existing(self, model: str, name: str, state: LabelState) -> Label:
        if state.label:
            if state.damage:
                logger.warning("%s, and was last at %s: %s", state.damage, state.label.version, REPAIR)
            return state.label
        if state.damage:
            raise BundleError(f"{state.damage}: {REPAIR}")
        self.check_model(model)
        raise NotFoundError(f"model {quoted(model)} has no label {quoted(name)}")
