"""The reader's DuckDB connection. Users' text enters a query only through `literal` and `identifier`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from backlist.host.temporary import temporary_folder

# Past this DuckDB spills to the scratch folder.
_MEMORY_LIMIT = "1GB"


@dataclass
class Workspace:
    connection: duckdb.DuckDBPyConnection
    folder: Path

    def run(self, query: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(query).fetchall()

    def one(self, query: str) -> Any:
        """The first value of the first row, or None."""
        rows = self.run(query)
        return rows[0][0] if rows else None


@contextmanager
def workspace() -> Iterator[Workspace]:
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
    return "'" + text.replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    return "[" + ", ".join(map(literal, texts)) + "]"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def is_missing(text: str) -> str:
    """Whether a cell says that it has no value. Item ids are exempt: `NA` can be a product."""
    words = [
        "na",
        "n/a",
        "#n/a",
        "<na>",
        "nan",
        "nat",
        "null",
        "none",
        "nil",
        "\\n",
        "-",
        "--",
        "undefined",
        "(not set)",
    ]
    return f"({text} IS NULL OR lower({text}) IN {literals(words)})"
