"""Accounts for every row that is left out. A few bad rows are dropped and counted, and many refuse the log."""

from collections.abc import Callable
from enum import IntEnum, auto

from backlist.errors import InputError
from backlist_trainer.readers.options import ReadReport
from backlist_trainer.readers.sql import Workspace

# Takes a row of the table `events`, and returns its file and its line.
type Locate = Callable[[int], str]

_WORTH_A_WARNING = 0.05
# In a small file, a few rows are a large share.
_FEW_ROWS, _LARGE_SHARE = 3, 0.25


class Reason(IntEnum):
    """Says what became of a row of the table `events`."""

    KEPT = 0
    END_MARK = auto()
    HEADER = auto()
    MALFORMED = auto()
    NO_ITEM = auto()
    UNWANTED = auto()
    NO_QUANTITY = auto()
    NO_INTEREST = auto()
    REVERSED = auto()
    NEGATIVE = auto()
    NO_TIME = auto()
    NO_OWNER = auto()
    LOST_DIGITS = auto()
    NO_NUMBER = auto()


WORDS = {
    Reason.HEADER: "a repeated header",
    Reason.MALFORMED: "a malformed row",
    Reason.NO_ITEM: "empty, or no item",
    Reason.UNWANTED: "left out by --where",
    Reason.NO_QUANTITY: "a return, or a quantity or count of 0",
    Reason.NO_INTEREST: "an event type that shows no interest",
    Reason.REVERSED: "refunded, cancelled or returned",
    Reason.NEGATIVE: "a label of 0",
    Reason.NO_TIME: "no time",
    Reason.NO_OWNER: "neither a user nor a session",
    Reason.LOST_DIGITS: "an id that has lost digits",
    Reason.NO_NUMBER: "a number that cannot be read",
}
# The reasons that a sound export does not have, each with what mends it.
_MENDS = {
    Reason.MALFORMED: "quote the cells that hold the separator, or pass --delimiter",
    Reason.NO_ITEM: "if another column holds the items, pass --columns item=COLUMN",
    Reason.NO_TIME: "pass --time-format, or --columns time=COLUMN for another column, or --columns time= for none",
    Reason.NO_OWNER: "pass --columns visitor=COLUMN or --columns session=COLUMN for a column that those rows have",
    Reason.LOST_DIGITS: "export the ids as text, and do not save the file from a spreadsheet",
    Reason.NO_NUMBER: "if the column has another meaning, leave it unused, as with --columns rating=",
}


def tolerate(bad_rows: int, rows: int, example: str, report: ReadReport) -> None:
    """Notes a few bad rows, and raises an `InputError` for many. `example` says what is wrong with the first."""
    if bad_rows >= _LARGE_SHARE * rows or bad_rows > max(_WORTH_A_WARNING * rows, _FEW_ROWS):
        raise InputError(example + (f" ({bad_rows:,} of {rows:,} rows are like that)" if bad_rows > 1 else ""))
    report.note(f"{bad_rows:,} row(s) were dropped like {example}")


def count_drops(space: Workspace, has_types: bool, report: ReadReport) -> None:
    """Reports the rows and why some were left out, with a warning if many went for no good reason."""
    counts = dict(space.run(f"SELECT reason, count(*) FROM events WHERE reason <> {Reason.END_MARK} GROUP BY ALL"))
    report.rows = sum(counts.values())
    for reason, words in WORDS.items():
        report.drop(words, counts.get(reason, 0))
    if has_types and counts.get(Reason.NO_ITEM):
        # A page view or a search never has an item.
        with_items = f"SELECT event FROM events WHERE reason <> {Reason.NO_ITEM} AND event IS NOT NULL"
        could_have = f"event IS NULL OR event IN ({with_items})"
        counts[Reason.NO_ITEM] = space.one(
            f"SELECT count(*) FROM events WHERE reason = {Reason.NO_ITEM} AND ({could_have})"
        )
    unexpected = {reason: counts[reason] for reason in _MENDS if counts.get(reason)}
    if (lost := sum(unexpected.values())) > _WORTH_A_WARNING * report.rows:
        causes = "; ".join(f"{count:,} for {WORDS[reason]!r}: {_MENDS[reason]}" for reason, count in unexpected.items())
        report.warn(f"{lost / report.rows:.0%} of the rows were dropped: {causes}")
