"""Prints tables to standard output and progress to standard error. Users' text is never read as markup."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from backlist_trainer.fitting.progress import Progress as Reporter

_LOG_SECONDS = 10


def printable(text: str) -> str:
    """Returns the text without the control characters that could drive a terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else "\ufffd" for letter in text)


def say(text: str = "") -> None:
    """Prints a line to standard output."""
    print(printable(text), flush=True)


def remark(text: str) -> None:
    """Prints a line to standard error."""
    print(printable(text), file=sys.stderr)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints rows in aligned columns, which wrap only on a terminal."""
    grid = Table(box=None, pad_edge=False)
    for title in header:
        grid.add_column(Text(title), overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(grid)


def percent(share: float) -> str:
    """Formats a share as a percentage with two decimals."""
    return f"{100 * share:.2f}%"


@contextmanager
def progress() -> Iterator[Reporter]:
    """Yields a callback that shows progress: as a bar on a terminal, and as a line now and then in a log."""
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    latest = ("", 0.0)
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4
    ) as bar:
        task = bar.add_task("", total=None)

        def report(stage: str, done: float | None, note: str) -> None:
            nonlocal latest, task
            description = f"{stage}: {note}" if note else stage
            if stage != latest[0]:
                bar.remove_task(task)
                task = bar.add_task(description, total=None if done is None else 1)
            bar.update(task, description=description, completed=done or 0)
            if stage != latest[0] or time.monotonic() > latest[1] + _LOG_SECONDS:
                latest = (stage, time.monotonic())
                if not console.is_terminal:
                    remark(description if done is None else f"{description} ({done:.0%})")

        yield report
