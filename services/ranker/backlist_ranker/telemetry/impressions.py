"""Writes the impression log, by which experiments and canaries are judged."""

import fcntl
import json
import logging
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backlist.bundle.manifest import Manifest
from backlist.core.queries import Source
from backlist.rpc.converters import ListResponse
from backlist.store.experiments import pseudonym, salt_of
from backlist.store.resolver import Assignment

logger = logging.getLogger(__name__)

_LOG_SECONDS = 10


class Impression(NamedTuple):
    """Holds one list that was given out, and whom it was for."""

    model: str
    placement: str
    visitor: str  # Their id, or "" if the request gave none.
    assignment: Assignment | None
    manifest: Manifest
    response: ListResponse

    def as_line(self) -> str:
        """Returns its record, which has a pseudonym in place of the visitor's id."""
        response, assignment = self.response, self.assignment
        salt = assignment.salt if assignment else salt_of(self.manifest)
        record = {
            "time": round(time.time(), 3),
            "request_id": response.request_id,
            "model": self.model,
            "version": response.model_version,
            "placement": self.placement or None,
            "experiment": assignment and assignment.experiment,
            "arm": assignment and assignment.arm,
            "visitor": pseudonym(salt, self.visitor) if self.visitor else None,
            "source": Source(response.source).name,
            "x": response.x,
            "items": [item.id for item in response.items],
        }
        return json.dumps(record) + "\n"


class ImpressionLog:
    """Appends a JSON line for each list. The file holds only whole lines, even after its disk has been full."""

    def __init__(self, path: Path) -> None:
        self._file, self._lock, self._last_logged = path.open("ab", buffering=0), threading.Lock(), -float("inf")
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as earlier:
                earlier.seek(-1, os.SEEK_END)
                if earlier.read() != b"\n":  # A crash has cut the last line, which must not take the next one with it.
                    self._append(b"\n")

    def write(self, impressions: Sequence[Impression]) -> None:
        """Logs lists. A failure must not fail their calls, so it is only logged."""
        self._append("".join([impression.as_line() for impression in impressions]).encode())

    def _append(self, lines: bytes) -> None:
        written = 0
        with self._lock:
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX)  # No other worker may append before a cut line is taken back.
                while written < len(lines):
                    written += self._file.write(lines[written:])
            except OSError as error:
                with suppress(OSError):
                    self._file.truncate(
                        self._file.seek(0, os.SEEK_END) - (written - lines.rfind(b"\n", 0, written) - 1)
                    )
                if time.monotonic() > self._last_logged + _LOG_SECONDS:
                    self._last_logged = time.monotonic()
                    logger.error("cannot write the impression log: %s", error.strerror)
            finally:
                with suppress(OSError):
                    fcntl.flock(self._file, fcntl.LOCK_UN)
