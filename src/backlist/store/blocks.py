"""Keeps a store's block lists, each as an append-only log of changes."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pydantic import BaseModel
from pydantic_core import from_json

from backlist.store.blobs import Blobs
from backlist.store.layout import back_up, backup_of, describe_damage, names_in, path_of


class BlockChange(BaseModel, frozen=True):
    """Says that some items were blocked, or unblocked."""

    blocked: bool
    item_ids: list[str]


@dataclass(frozen=True)
class StoredChange:
    """Holds a change as it was read from its file, with any damage that was found."""

    change: BlockChange
    written: datetime
    damage: str | None = None
    whole: bool = True  # False if the file is damaged and only part of the change, or none, could be recovered.


@dataclass(frozen=True)
class BlockList:
    """Holds a model's changes, and the items that are blocked after all of them."""

    changes: dict[str, StoredChange] = field(default_factory=dict)  # By path, oldest first.
    item_ids: frozenset[str] = frozenset()

    @property
    def damage(self) -> list[str]:
        """The description of each damaged change."""
        return [stored.damage for stored in self.changes.values() if stored.damage]


class BlockFiles:
    """Reads and appends changes. It remembers those read whole, so that later damage unblocks nothing."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._lists: dict[str, BlockList] = {}

    def read(self, model: str) -> BlockList:
        """Returns a model's block list. Only new, rewritten and damaged files are fetched."""
        known, changes = self._lists.get(model, BlockList()), {}
        for name, written in names_in(self._blobs, path_of(model, "blocks")).items():
            path = path_of(model, "blocks", name)
            changes[path] = self._read_change(path, written, known.changes.get(path))
        if changes != known.changes:
            item_ids: set[str] = set()
            for change in (stored.change for stored in changes.values()):
                (item_ids.update if change.blocked else item_ids.difference_update)(change.item_ids)
            known = self._lists[model] = BlockList(changes, frozenset(item_ids))
        return known

    def append(self, model: str, item_ids: Iterable[str], blocked: bool) -> None:
        """Stores one change, with its backup."""
        path = path_of(model, "blocks", f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(4)}")
        content = BlockChange(blocked=blocked, item_ids=list(item_ids)).model_dump_json().encode()
        self._blobs.write(path, content, private=False)
        back_up(self._blobs, path, content)

    def _read_change(self, path: str, written: datetime, known: StoredChange | None) -> StoredChange:
        if known and known.written == written and not known.damage:
            return known
        content = self._blobs.find(path) or b""
        change = _parse(content)
        damage = None if change else describe_damage(self._blobs, path)
        if known and known.whole:
            return StoredChange(known.change, written, damage)
        if change := change or _parse(self._blobs.find(backup_of(path)) or b""):
            return StoredChange(change, written, damage)
        salvaged = _parse(content, cut_off=True) or BlockChange(blocked=True, item_ids=[])
        return StoredChange(salvaged, written, f"{damage}, and items that it blocked may be listed", whole=False)


def _parse(content: bytes, *, cut_off: bool = False) -> BlockChange | None:
    try:
        return BlockChange.model_validate(from_json(content, allow_partial=cut_off))
    except ValueError:
        return None
