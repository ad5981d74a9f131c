"""Replays a Delta table's log, to find the Parquet files that the table now consists of."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

from backlist.errors import InputError

LOG = "_delta_log/"
_ENTRY = re.compile(rf"{LOG}(\d{{20}})\.(json|checkpoint(?:\.\d+\.\d+)?\.parquet)$")


def current_files(log: list[str], fetch: Callable[[str], Path], where: str) -> list[str]:
    """Returns the table's files, by their paths within it. It refuses a table that those alone would misrepresent."""
    files: dict[str, Any] = {}
    try:
        for action in _actions(log, fetch, where):
            if (action.get("metaData") or {}).get("schemaString", "").count("delta.columnMapping.physicalName"):
                raise InputError(f"{where} is a Delta table with mapped column names: export it as Parquet")
            if removed := action.get("remove"):
                files.pop(removed["path"], None)
            if added := action.get("add"):
                files[added["path"]] = added
        if any(added.get("deletionVector") for added in files.values()):
            raise InputError(f"{where} is a Delta table with deletion vectors: purge them, or export it as Parquet")
        return sorted(map(unquote, files))
    except (ValueError, KeyError, TypeError, AttributeError, pa.ArrowException) as error:
        raise InputError(f"cannot read the {LOG} of {where}: {error}") from error


def _actions(log: list[str], fetch: Callable[[str], Path], where: str) -> Iterator[dict[str, Any]]:
    """Yields those of the latest checkpoint, and of each commit after it with its removals first."""
    entries = sorted((int(found[1]), found[2] == "json", name) for name in log if (found := _ENTRY.search(name)))
    start = max((version for version, is_commit, _ in entries if not is_commit), default=-1)
    commits = {version: name for version, is_commit, name in entries if is_commit and version > start}
    if not entries or list(commits) != list(range(start + 1, start + 1 + len(commits))):
        raise InputError(f"the {LOG} of {where} has gaps, or checkpoints of a newer kind: export it as Parquet")
    for name in (name for version, is_commit, name in entries if version == start and not is_commit):
        actions = pyarrow.parquet.read_table(fetch(name)).to_pylist()
        if any(action.get("sidecar") for action in actions):
            raise InputError(f"the {LOG} of {where} has checkpoints of a newer kind: export it as Parquet")
        yield from (action for action in actions if not action.get("remove"))
    for name in commits.values():
        lines = fetch(name).read_bytes().splitlines()
        yield from sorted((json.loads(line) for line in lines if line.strip()), key=lambda action: "add" in action)
