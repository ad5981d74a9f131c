"""Keeps a model's placements and experiments. Each kind is one small file of named entries, with a backup."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from backlist.errors import BundleError
from backlist.store.blobs import Blobs
from backlist.store.layout import REPAIR, back_up, backup_of, describe_damage, path_of


@dataclass(frozen=True)
class Entries[Entry]:
    """Holds a settings file as it was read."""

    by_name: dict[str, Entry] | None  # None if both the file and its backup are damaged.
    damage: str | None = None

    def whole(self) -> dict[str, Entry]:
        """Returns the entries, or raises BundleError if they are lost."""
        if self.by_name is None:
            raise BundleError(f"{self.damage}: {REPAIR}")
        return self.by_name

    def or_else(self, earlier: dict[str, Entry]) -> dict[str, Entry]:
        """Returns the entries, or those that were read earlier if these are lost."""
        return earlier if self.by_name is None else self.by_name


class SettingsFile[Entry]:
    """Reads and changes one kind of entry. The files are private, since an experiment's salt guards its visitors."""

    def __init__(self, blobs: Blobs, kind: str, format_: TypeAdapter[Any]) -> None:
        """`format_` converts between the file's JSON and the entries by name."""
        self._blobs, self._kind, self._format = blobs, kind, format_

    def path(self, model: str) -> str:
        """Returns the path of a model's file."""
        return path_of(model, "settings", self._kind)

    def read(self, model: str) -> Entries[Entry]:
        """Returns a model's entries, from the backup if the file is damaged."""
        return self._entries(model, self._blobs.find(self.path(model)))

    def update(self, model: str, change: Callable[[Entries[Entry]], dict[str, Entry]]) -> None:
        """Atomically replaces a model's entries by `change`'s result."""

        def rewrite(content: bytes | None) -> bytes:
            return self._format.dump_json(change(self._entries(model, content)), indent=1)

        self._blobs.update(self.path(model), rewrite, private=True)
        self.back_up(model)

    def back_up(self, model: str) -> None:
        """Copies the file to its backup, if it is sound."""
        if (content := self._blobs.find(self.path(model))) and self._parse(content) is not None:
            back_up(self._blobs, self.path(model), content, private=True)

    def _entries(self, model: str, content: bytes | None) -> Entries[Entry]:
        if (entries := {} if content is None else self._parse(content)) is not None:
            return Entries(entries)
        backup = self._blobs.find(backup_of(self.path(model))) or b""
        return Entries(self._parse(backup), describe_damage(self._blobs, self.path(model)))

    def _parse(self, content: bytes) -> dict[str, Entry] | None:
        try:
            entries: dict[str, Entry] = self._format.validate_json(content)
        except ValueError:
            return None
        return entries
