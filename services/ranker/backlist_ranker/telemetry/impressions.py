"""Writes the impression log, by which a canary is judged."""

import json
import logging
import time
from collections.abc import Sequence
from pathlib import Path

from backlist.core.queries import Source
from backlist.rpc.converters import ListResponse

logger = logging.getLogger(__name__)


class ImpressionLog:
    """Appends a JSON line for each list. It names no user: the app joins it to its clicks by the request id."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)

    def write(self, lists: Sequence[tuple[str, ListResponse]]) -> None:
        """Logs lists, each of which comes with its model's name."""
        entries = (
            {
                "time": round(time.time(), 3),
                "request_id": response.request_id,
                "model": model,
                "version": response.model_version,
                "source": Source(response.source).name,
                "x": response.x,
                "items": [item.id for item in response.items],
            }
            for model, response in lists
        )
        try:
            # One append, so that the lines of several workers do not interleave.
            self._file.write("".join(json.dumps(entry) + "\n" for entry in entries).encode())
        except OSError as error:
            logger.error("cannot write the impression log: %s", error.strerror)
