"""What a user can tell the reader, and what the reader tells the user."""

from dataclasses import dataclass, field

from pydantic import Field

from backlist.core.records import Record
from backlist.errors import InputError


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
    days: float | None = Field(None, gt=0)
    idle_minutes: float = Field(30, gt=0)
    keep_session_ids: bool = False  # Their hashes take far less memory, and serve for all but export.


@dataclass
class ReadReport:
    """Holds how a set of files was understood, and which rows were left out."""

    files: list[str] = field(default_factory=list)
    columns: dict[str, str | None] = field(default_factory=dict)  # Each column's role.
    rows: int = 0
    dropped: dict[str, int] = field(default_factory=dict)  # By reason.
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
