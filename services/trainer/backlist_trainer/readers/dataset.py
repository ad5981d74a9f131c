"""Reads everything that a training run is given."""

from dataclasses import replace
from functools import cache, partial

from backlist.errors import InputError, quoted
from backlist_trainer.dataset.events import Dataset
from backlist_trainer.readers.columns import KnownIds
from backlist_trainer.readers.log import read_log
from backlist_trainer.readers.options import ReadOptions, ReadReport
from backlist_trainer.readers.roles import ITEMS, USERS
from backlist_trainer.readers.sources import Data
from backlist_trainer.readers.tables import possible_ids, read_table


def read_dataset(
    events: Data, items: Data = None, users: Data = None, options: ReadOptions | None = None
) -> tuple[Dataset, dict[str, ReadReport]]:
    """Returns the data set, and a report on each of the `events`, `items` and `users` that was given."""
    options = options or ReadOptions()
    listed = None if items is None else KnownIds(cache(partial(possible_ids, items, options.for_table("item"))))
    dataset, report = read_log(events, options, listed)
    log = dataset.log
    reports, tables = {"events": report}, {}
    for kind, data, known in ((ITEMS, items, log.item_ids), (USERS, users, log.user_ids)):
        if data is None:
            continue
        table, report = read_table(
            data, kind, options.for_table(kind.key), KnownIds(partial(set, known), must_match=True)
        )
        shared = len(set(table.ids).intersection(known))
        if not shared:
            ids = [", ".join(map(quoted, ids[:3])) or "none" for ids in (table.ids, known)]
            raise InputError(
                f"the {kind.key} file has none of the log's {kind.key}s: it has {ids[0]}; the log has {ids[1]}. "
                f"If another column holds them, pass {kind.option} {kind.key}=COLUMN"
            )
        report.note(f"it covers {shared:,} of the log's {len(known):,} {kind.key}s")
        tables[kind.key], reports[f"{kind.key}s"] = table, report
    return replace(dataset, items=tables.get("item"), users=tables.get("user")), reports
