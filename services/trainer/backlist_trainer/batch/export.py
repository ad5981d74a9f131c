"""Writes lists for many subjects to Parquet or CSV, a row for each listed item."""

import re
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from backlist.bundle import Bundle
from backlist.core.arrays import Ints
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Queries, Source, Subjects
from backlist.errors import InputError
from backlist.host.temporary import temporary_folder
from backlist_ranker.api.details import Details
from backlist_ranker.api.recommender import constraints_of
from backlist_ranker.api.validation import ValidatedRecommend
from backlist_ranker.api.version import LoadedVersion
from backlist_ranker.selection.reasons import first_reasons
from backlist_trainer.batch.threads import in_passes
from backlist_trainer.dataset.cases import Numbering, whole_sessions
from backlist_trainer.dataset.events import NONE, EventLog

_FORMULA = re.compile(r"[=+\-@\t\r](?!\d+$)")

Keys = dict[str, list[str | None]]


def trained_users(bundle: Bundle) -> tuple[Subjects, Keys]:
    """Returns every user that the model knows, and the column that names them."""
    if not bundle.users:
        raise InputError("the model knows no users: pass --sessions with a log of the sessions to list for")
    return Subjects.of_users(np.arange(len(bundle.users))), {"user_id": [*bundle.users.ids]}


def logged_sessions(bundle: Bundle, log: EventLog) -> tuple[Subjects, Keys]:
    """Returns every session of a log, and the columns that name them."""
    if not len(numbers := log.session_rows()[1]):
        raise InputError("the file has no sessions: it needs a session column, or users with times")
    subjects = whole_sessions(log)
    keys: Keys = {"session_id": [log.session_ids[number] for number in numbers.tolist()]} if log.session_ids else {}
    if log.user_ids:
        keys["user_id"] = [None if user == NONE else log.user_ids[user] for user in subjects.users.tolist()]
    return Numbering.of(log, bundle).subjects(subjects), keys


def write_lists(path: Path, request: ValidatedRecommend, subjects: Subjects, keys: Keys) -> None:
    """Writes each subject's list, as `request` asks. The file appears only once it is whole."""
    is_csv, version, options = path.suffix.lower() == ".csv", request.route.versions[0], request.options
    ranker, constraints, details = version.ranker, constraints_of([request]), request.details
    facts = {name: _texts(values, is_csv) for name, values in _facts(version, details).items()}
    item_ids, sources = (
        _texts(list(ranker.bundle.catalogue.ids), is_csv),
        pa.array([source.name for source in Source]),
    )
    key_columns = {name: _texts(values, is_csv) for name, values in keys.items()}

    def work(queries: Queries, rows: Ints) -> pa.Table:
        lists = ranker.rank(queries, options, constraints)
        owners, places = filled = np.nonzero(np.arange(options.length) < lists.sizes[:, np.newaxis])
        columns = {name: column.take(rows[owners]) for name, column in key_columns.items()}
        columns |= {"rank": places + 1, "item_id": item_ids.take(lists.items[filled]), "score": lists.scores[filled]}
        columns |= {"relevance": lists.relevance[filled], "novelty": lists.novelty[filled]}
        if lists.ratings is not None:
            columns["predicted_rating"] = pa.array(lists.ratings[filled], mask=lists.sources[owners] == Source.FALLBACK)
        columns["source"] = sources.take(lists.sources[owners] - 1)
        if details and details.reasons:
            reasons = ranker.reasons(queries, lists, request.rules)
            kinds, own_items = first_reasons(reasons.causes[filled], reasons.own_items[filled][:, 0])
            columns["reason"] = pa.array(kinds, pa.string())
            columns["reason_item_id"] = item_ids.take(pa.array(own_items, mask=own_items == UNKNOWN))
        # A column of the item file may be called "score" too.
        return pa.table(
            columns
            | {
                f"item_{name}" if name in columns else name: own.take(lists.items[filled])
                for name, own in facts.items()
            }
        )

    with temporary_folder(path.parent, ".backlist-") as folder:
        unfinished, parts = folder / path.name, map(pa.concat_tables, in_passes(version.encoder, subjects, work))
        first = next(parts)
        with (pyarrow.csv.CSVWriter if is_csv else pyarrow.parquet.ParquetWriter)(
            str(unfinished), first.schema
        ) as writer:
            for table in chain([first], parts):
                writer.write_table(table)
        unfinished.replace(path)


def _facts(version: LoadedVersion[Any], details: Details | None) -> Keys:
    """Returns each item's name and attributes, as far as they are asked for. Several values are joined by `|`."""
    catalogue, facts = version.ranker.bundle.catalogue, Keys()
    if details and details.names:
        facts["name"] = catalogue.names or [None] * len(catalogue)
    for name in details.attributes if details else ():
        facts[name] = ["|".join(version.filter.attributes[name].of(item)) or None for item in range(len(catalogue))]
    return facts


def _texts(values: list[str | None], is_csv: bool) -> pa.Array:
    """A spreadsheet would run a CSV cell that starts like a formula, unless an apostrophe comes first."""
    return pa.array(
        [f"'{value}" if is_csv and value and _FORMULA.match(value) else value for value in values], pa.string()
    )
