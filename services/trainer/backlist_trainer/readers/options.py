"""What a user can tell the reader, and what the reader tells the user."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from backlist.core.records import Record
from backlist.errors import InputError

type Treatment = Literal["view", "cart", "purchase", "dislike", "ignore"]


class NoRowsError(InputError):
    """A log has its columns, and no row."""


class ReadOptions(Record):
    """Holds what the user says about their files, in place of what the reader would detect."""

    columns: str | None = None
    item_columns: str | None = None
    user_columns: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    time_format: str | None = None
    where: tuple[str, ...] = ()
    event_types: dict[str, Treatment] = Field(default_factory=dict)  # By an event type's or a status's name.
    query: str | None = None  # For a database, and likewise the next two.
    item_query: str | None = None
    user_query: str | None = None
    days: float | None = Field(None, gt=0, le=1e6)
    idle_minutes: float = Field(30, gt=0)
    keep_session_ids: bool = False  # Their hashes take far less memory, and serve for all but export.

    def for_table(self, key: str) -> ReadOptions:
        """Returns the options of the "item" or the "user" file, which often comes from another system than the log."""
        columns, query = (self.item_columns, self.item_query) if key == "item" else (self.user_columns, self.user_query)
        return ReadOptions(columns=columns, query=query, encoding=self.encoding)


@dataclass
class ReadReport:
    """Holds how a set of files was understood, and which rows were left out."""

    warnings: list[str] = field(default_factory=list)  # Each names a likely loss, and the option that mends it.
    files: list[str] = field(default_factory=list)
    columns: dict[str, str | None] = field(default_factory=dict)  # Each column's role.
    rows: int = 0
    dropped: dict[str, int] = field(default_factory=dict)  # By reason.
    event_types: dict[str, dict[str, Any]] = field(default_factory=dict)  # Each one's `treatment` and `rows`.
    notes: list[str] = field(default_factory=list)

    @property
    def has_sessions(self) -> bool:
        """Whether the log has a column of sessions or baskets."""
        return not {"session", "basket"}.isdisjoint(self.columns.values())

    def drop(self, reason: str, rows: int) -> None:
        """Counts rows that were left out for this reason."""
        if rows:
            self.dropped[reason] = self.dropped.get(reason, 0) + rows

    def note(self, text: str) -> None:
        """Adds a remark for the user, unless it is already there."""
        if text not in self.notes:
            self.notes.append(text)

    def warn(self, text: str) -> None:
        """Adds a warning, unless it is already there."""
        if text not in self.warnings:
            self.warnings.append(text)
