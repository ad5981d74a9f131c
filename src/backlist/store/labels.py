"""Keeps a store's label files, with conditional updates and recovery from damage."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import BaseModel, Field, ValidationError

from backlist.errors import UnavailableError
from backlist.limits import DEFAULT_LABEL
from backlist.store.blobs import Blobs
from backlist.store.layout import NAME, back_up, backup_of, describe_damage, names_in, path_of

logger = logging.getLogger(__name__)


class Label(BaseModel, frozen=True, allow_inf_nan=False):
    """Points a name such as `stable` at a version, and remembers the versions before it.

    Unknown fields are ignored. Servers of the first release refuse them, so add none while those may run.
    """

    version: str = Field(pattern=f"^{NAME.pattern}$")
    previous: str | None = None  # Servers keep it loaded.
    earlier: tuple[str, ...] = ()  # Where rollbacks lead, nearest first.
    held: bool = False  # After a rollback, training does not move it.
    share: float = Field(0.0, ge=0, le=1)  # Of the traffic, for a canary.


@dataclass(frozen=True)
class LabelState:
    """Holds a label file as it was read. With neither field, there is no such file."""

    label: Label | None = None  # For a damaged file, what it held, if that is known for sure.
    damage: str | None = None


class LabelFiles:
    """Reads, moves and backs up labels."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def names(self, model: str) -> list[str]:
        """Returns the names of a model's labels, damaged ones included."""
        return list(names_in(self._blobs, path_of(model, "labels")))

    def read(self, model: str, name: str) -> LabelState:
        """Returns a label's state, recovered where its file is damaged."""
        return self._state(model, name, self._blobs.find(path_of(model, "labels", name)))

    def read_all(self, model: str) -> dict[str, LabelState]:
        """Returns the state of each of a model's labels, by name."""
        return {name: state for name in self.names(model) if (state := self.read(model, name)) != LabelState()}

    def update[Changed: Label | None](self, model: str, name: str, change: Callable[[LabelState], Changed]) -> Changed:
        """Atomically replaces a label by `change`'s result, and returns that. None removes the label."""
        results: list[Changed] = []

        def rewrite(content: bytes | None) -> bytes | None:
            before = self._state(model, name, content)
            results.append(after := change(before))
            if after == before.label and not before.damage:
                return content
            # Before the label moves, so that `prune` spares both ends of the move.
            ends: list[Label | None] = [before.label, after]
            for version in {label.version for label in ends if label}:
                self.mark(model, version)
            return None if after is None else after.model_dump_json().encode()

        self._blobs.update(path_of(model, "labels", name), rewrite)
        try:
            self.back_up(model, name)
        except UnavailableError as error:  # The label has moved, so this must not read as a failure.
            logger.warning("cannot back up the labels of %s: %s", model, error)
        return results[-1]

    def mark(self, model: str, version: str) -> None:
        """Records that a label has just come to this version or left it, so that `prune` spares it."""
        self._blobs.write(path_of(model, "labelled", version), version.encode(), private=False)

    def back_up(self, model: str, *removed: str) -> None:
        """Backs up every sound label, since `_recover` trusts only a backup that is as new as its version's mark."""
        for name in {*self.names(model), *removed}:
            path = path_of(model, "labels", name)
            content = self._blobs.find(path)
            while True:
                if content is None:
                    self._blobs.delete(backup_of(path))
                elif _parse(content):
                    back_up(self._blobs, path, content)
                # If the label has moved meanwhile, this may have overwritten the newer backup.
                if content == (content := self._blobs.find(path)):
                    break

    def _state(self, model: str, name: str, content: bytes | None) -> LabelState:
        if content is None:
            return LabelState()
        if label := _parse(content):
            return LabelState(label)
        return LabelState(self._recover(model, name), describe_damage(self._blobs, path_of(model, "labels", name)))

    def _recover(self, model: str, name: str) -> Label | None:
        """Returns what a damaged label held, if that is sure: the newest version may be a rejected one."""
        marks = names_in(self._blobs, path_of(model, "labelled"))
        written = names_in(self._blobs, backup_of(path_of(model, "labels"))).get(name)
        backup = _parse(self._blobs.find(backup_of(path_of(model, "labels", name))) or b"")
        # A later mark means that a writer moved a label and left no backup.
        if backup and written and marks.get(backup.version, written) <= written:
            return backup
        if name == DEFAULT_LABEL and len(marks) == 1:
            return Label(version=next(iter(marks)))
        return None


def _parse(content: bytes) -> Label | None:
    try:
        return Label.model_validate_json(content)
    except ValidationError:
        return None
