"""JSON files: their depth is checked, and DuckDB reads a clean copy with every value as text."""

import json
from pathlib import Path

import numpy as np
from duckdb.sqltypes import DuckDBPyType

from backlist.core.arrays import Array
from backlist.core.kernels import kernel
from backlist.errors import InputError
from backlist_trainer.readers.sql import Workspace, children, identifier, literal

MAX_DEPTH = 32
_BLOCK, _LONGEST_LINE = 2**22, 2**20
_QUOTE, _ESCAPE, _NEWLINE = b'"\\\n'
_OPENING, _CLOSING = tuple(b"[{"), tuple(b"]}")


def json_relation(copy: Path, where: str, space: Workspace) -> tuple[str, str]:
    """Returns the SQL that reads a UTF-8 copy, and SQL for whether a row comes from a malformed line."""
    with copy.open("rb") as stream:
        first = next((line for line in iter(lambda: stream.readline(_LONGEST_LINE), b"") if line.strip()), b"")
        if not first:
            raise InputError(f"{where} is empty")
        stream.seek(0)
        is_lines, state = _is_object(first), np.zeros(3, np.int64)
        while block := stream.read(_BLOCK):
            if _is_too_deep(np.frombuffer(block, np.uint8), state, is_lines):
                raise InputError(f"{where} is nested deeper than the limit of {MAX_DEPTH} levels")
    source = literal(str(copy)) + (", format = 'newline_delimited', ignore_errors = true" if is_lines else "")
    found = space.connection.sql(f"FROM read_json({source}, sample_size = -1, field_appearance_threshold = 0)")
    # All as text, or DuckDB would take ids for dates and numbers.
    kinds = (
        f"{literal(name)}: {literal(_as_text(kind))}" for name, kind in zip(found.columns, found.types, strict=True)
    )
    is_malformed = " AND ".join(f"{identifier(name)} IS NULL" for name in found.columns) if is_lines else "false"
    return f"read_json({source}, columns = {{{', '.join(kinds)}}})", f"({is_malformed})"


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except ValueError, RecursionError:
        return False


def _as_text(kind: DuckDBPyType) -> str:
    if kind.id == "struct":
        return f"STRUCT({', '.join(f'{identifier(name)} {_as_text(own)}' for name, own in children(kind).items())})"
    return f"{_as_text(kind.child)}[]" if kind.id == "list" else "VARCHAR"


@kernel
def _is_too_deep(content: Array, state: Array, is_lines: bool) -> bool:
    """Scans a block. `state` carries the depth, and whether it ends in a string and after a backslash."""
    depth, in_string, is_escaped = state[0], state[1] > 0, state[2] > 0
    for byte in content:
        if byte == _NEWLINE and is_lines:
            depth, in_string, is_escaped = 0, False, False
        elif in_string:
            in_string, is_escaped = is_escaped or byte != _QUOTE, byte == _ESCAPE and not is_escaped
        else:
            in_string, depth = byte == _QUOTE, depth + (byte in _OPENING) - (byte in _CLOSING)
            if depth > MAX_DEPTH:
                return True
    state[0], state[1], state[2] = depth, in_string, is_escaped
    return False
