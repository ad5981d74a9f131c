"""The checkpoints that let a fit resume."""

import hashlib
import logging
import zipfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from backlist.host.temporary import temporary_folder
from backlist.store import Store
from backlist.store.blobs import Blobs
from backlist.store.layout import SCRATCH, describe_damage
from backlist_trainer.fitting.method import Method, State, Task
from backlist_trainer.fitting.settings import Settings

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredCheckpoint:
    """Keeps the latest epoch of one run in the store, which every worker and every later attempt can reach."""

    store: str
    name: str

    @classmethod
    def of_run(cls, store: Store, model: str, method: Method[Any], task: Task, settings: Settings) -> StoredCheckpoint:
        """Returns the checkpoint that only the same model, data, settings and release resume."""
        run = (version("backlist"), method.name, task.log.summary(), settings, task.items, task.users)
        return cls(store.location, f"{model}-{hashlib.sha256(repr(run).encode()).hexdigest()[:16]}")

    def load(self, stage: str) -> State | None:
        """Returns the stage's saved state, or None. A damaged checkpoint is deleted, and counts as none."""
        blobs, path = Blobs(self.store), self._path(stage)
        with temporary_folder() as folder:
            try:
                blobs.download(path, folder / stage)
            except FileNotFoundError:
                return None
            if state := _read_checkpoint(folder / stage):
                return state
        logger.warning("the checkpoint %s: it is discarded, and its stage starts afresh", describe_damage(blobs, path))
        blobs.delete(path)
        return None

    def save(self, stage: str, state: State) -> None:
        """Replaces the stage's saved state."""
        with temporary_folder() as folder:
            torch.save(state, folder / stage)
            Blobs(self.store).write(self._path(stage), folder / stage)

    def discard(self) -> None:
        """Deletes every stage, and what a killed attempt left half written, which has a dot before its name."""
        blobs = Blobs(self.store)
        for name in blobs.under(SCRATCH):
            if name.removeprefix(".").startswith(f"{self.name}-"):
                blobs.delete(f"{SCRATCH}/{name}")

    def _path(self, stage: str) -> str:
        return f"{SCRATCH}/{self.name}-{stage}"


def _read_checkpoint(file: Path) -> State | None:
    """Returns None for a damaged file. torch skips its archive's CRCs, and would load altered weights."""
    try:
        with zipfile.ZipFile(file) as archive:
            state: State | None = None if archive.testzip() else torch.load(file, "cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception:  # Garbage fails in many ways, in either library.
        return None
    return state
