"""Reads what an update is given."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from backlist.bundle.upkeep import Journal
from backlist_trainer.dataset.events import Table
from backlist_trainer.readers.columns import KnownIds
from backlist_trainer.readers.log import read_log
from backlist_trainer.readers.options import NoRowsError, ReadOptions, ReadReport
from backlist_trainer.readers.roles import ITEMS
from backlist_trainer.readers.sources import Data
from backlist_trainer.readers.tables import read_table
from backlist_trainer.updating.journal import journal_of


@dataclass(frozen=True)
class ItemFile:
    """Holds an item file, which is the whole catalogue or only its changed rows."""

    table: Table
    columns: Collection[str]  # The attributes that it has a column for, even an empty one.
    is_whole: bool


def read_changes(
    items: Data, changed_items: Data, events: Data, options: ReadOptions, known_ids: KnownIds
) -> tuple[list[ItemFile], Journal | None, dict[str, ReadReport]]:
    """Returns the item files in the order in which they apply, the events, and a report on each that was given.

    Where a file has several columns that could hold the items, it takes the one that has the model's `known_ids`.
    """
    files, journal, reports = [], None, {}
    for name, data in (("items", items), ("changed items", changed_items)):
        if data is not None:
            table, report = read_table(data, ITEMS, options.for_table("item"), known_ids)
            columns = [column for column, role in report.columns.items() if role == "attribute"]
            files.append(ItemFile(table, dict.fromkeys([*table.attributes, *columns]), is_whole=name == "items"))
            reports[name] = report
    if events is not None:
        with suppress(NoRowsError):  # A shop can have a quiet five minutes.
            dataset, reports["events"] = read_log(
                events, options.model_copy(update={"keep_session_ids": True}), known_ids
            )
            journal = journal_of(dataset, options.idle_minutes)
    return files, journal, reports
