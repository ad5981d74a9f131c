"""Writes lists for many subjects to Parquet or CSV, a row for each listed item."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from backlist.core.arrays import Ints, Ragged
from backlist.core.queries import UNKNOWN, Source, Subjects, last_of
from backlist.bundle import Bundle, rows_in
from backlist.errors import InputError
from backlist.host.system import cores
from backlist.host.temporary import temporary_folder
from backlist.v1.ranker_pb2 import RecommendRequest
from backlist_encoder.encoder import Encoder
from backlist_ranker.api.options import read_options
from backlist_ranker.pipeline import Ranker
from backlist_trainer.dataset.events import NONE, EventLog

_SUBJECTS_PER_PASS, _PASSES_PER_WRITE = 256, 32
_FORMULA = re.compile(r"[=+\-@\t\r](?!\d+$)")

Keys = dict[str, list[str | None]]


def trained_users(bundle: Bundle) -> tuple[Subjects, Keys]:
    if "user_ids" not in bundle.tables:
        raise InputError("a session model has no users: pass --sessions with a log of the sessions to list for")
    return Subjects.of_users(np.arange(len(bundle.tables["user_ids"]))), {"user_id": bundle.tables["user_ids"]}


def logged_sessions(bundle: Bundle, log: EventLog) -> tuple[Subjects, Keys]:
    sessions, numbers = log.session_rows()
    if not len(sessions):
        raise InputError("the file has no sessions: it needs a session column, or users with times")
    present = log.sessions != NONE
    clicks = Ragged(rows_in(log.item_ids, bundle.item_rows)[sessions.values], sessions.offsets)
    known, users = clicks.values != UNKNOWN, np.maximum.reduceat(log.users[present], sessions.offsets[:-1])
    ratings = None if log.ratings is None else log.ratings[present][known]
    subjects = Subjects(
        clicks.where(known),
        last_of(clicks),
        np.append(rows_in(log.user_ids, bundle.user_rows), UNKNOWN)[users],
        ratings,
    )
    keys: Keys = {"session_id": [log.session_ids[number] for number in numbers.tolist()]} if log.session_ids else {}
    if log.user_ids:
        keys["user_id"] = [None if user == NONE else log.user_ids[user] for user in users.tolist()]
    return subjects, keys


def write_lists(
    path: Path, ranker: Ranker, encoder: Encoder, request: RecommendRequest, subjects: Subjects, keys: Keys
) -> None:
    """With the options of `request`. The file appears only once it is whole."""
    is_csv = path.suffix.lower() == ".csv"
    options = read_options(ranker.bundle.manifest, request.count, request.novelty, request.filter)
    ranker.filter.check(request.filter)
    eligible = ranker.filter.eligible(request.filter)
    item_ids, sources = (_texts(list(ranker.bundle.item_ids), is_csv), pa.array([source.name for source in Source]))
    key_columns = {name: _texts(values, is_csv) for name, values in keys.items()}

    def work(rows: Ints) -> pa.Table:
        lists = ranker.rank(encoder.encode(subjects.take(rows)), options, eligible)
        owners, places = filled = np.nonzero(np.arange(options.length) < lists.sizes[:, np.newaxis])
        columns = {name: column.take(rows[owners]) for name, column in key_columns.items()}
        columns |= {"rank": places + 1, "item_id": item_ids.take(lists.items[filled]), "score": lists.scores[filled]}
        columns |= {"relevance": lists.relevance[filled], "novelty": lists.novelty[filled]}
        if lists.ratings is not None:
            columns["predicted_rating"] = pa.array(lists.ratings[filled], mask=lists.sources[owners] == Source.FALLBACK)
        return pa.table({**columns, "source": sources.take(lists.sources[owners] - 1)})

    def tables() -> Iterator[pa.Table]:
        passes = iter(np.array_split(np.arange(len(subjects)), -(-len(subjects) // _SUBJECTS_PER_PASS)))
        with ThreadPoolExecutor(cores()) as threads:
            while some := list(islice(passes, _PASSES_PER_WRITE)):
                yield pa.concat_tables(threads.map(work, some))

    with temporary_folder(path.parent, ".backlist-") as folder:
        unfinished, parts = folder / path.name, tables()
        first = next(parts)
        with (pyarrow.csv.CSVWriter if is_csv else pyarrow.parquet.ParquetWriter)(
            str(unfinished), first.schema
        ) as writer:
            for table in chain([first], parts):
                writer.write_table(table)
        unfinished.replace(path)


def _texts(values: list[str | None], is_csv: bool) -> pa.Array:
    """A spreadsheet would run a CSV cell that starts like a formula, unless an apostrophe comes first."""
    return pa.array(
        [f"'{value}" if is_csv and value and _FORMULA.match(value) else value for value in values], pa.string()
    )
