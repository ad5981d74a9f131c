"""The reader's DuckDB connection. Users' text enters a query only through `literal` and `identifier`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

from backlist.host.temporary import temporary_folder

# Past this DuckDB spills to the scratch folder.
_MEMORY_LIMIT = "1GB"
# What programs write for no value, in lower case.
MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "\\n", "-", "--", "undefined", "(not set)")


@dataclass
class Workspace:
    """Holds a private DuckDB connection and its temporary folder."""

    connection: duckdb.DuckDBPyConnection
    folder: Path

    def run(self, query: str) -> list[tuple[Any, ...]]:
        """Runs a query and returns its rows."""
        return self.connection.execute(query).fetchall()

    def one(self, query: str) -> Any:
        """Returns the first value of a query's first row, or None."""
        rows = self.run(query)
        return rows[0][0] if rows else None


@contextmanager
def workspace() -> Iterator[Workspace]:
    """Opens a workspace that downloads no extension and leaves no file behind."""
    with temporary_folder() as folder:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": _MEMORY_LIMIT,
            "temp_directory": str(folder / "spill"),
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield Workspace(connection, folder)


def literal(text: str) -> str:
    """Quotes text as an SQL string."""
    return "'" + text.replace("'", "''").replace("\0", "\ufffd").encode(errors="replace").decode() + "'"


def literals(texts: Iterable[str]) -> str:
    """Quotes texts as an SQL list of strings."""
    return "[" + ", ".join(map(literal, texts)) + "]"


def identifier(name: str) -> str:
    """Quotes a name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def is_missing(text: str) -> str:
    """Returns SQL for whether a cell says that it has no value. It is not for item ids: `NA` can be a product."""
    return f"({text} IS NULL OR lower({text}) IN {literals(MISSING)})"


def children(kind: DuckDBPyType) -> dict[str, DuckDBPyType]:
    """Returns the types of a struct's fields, or under "child" that of a list's values."""
    return {name: own for name, own in kind.children if isinstance(own, DuckDBPyType)}
