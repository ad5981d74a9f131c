"""The public data sets, and the splits that their papers use."""

import gzip
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from backlist.arrays import Ints, Ragged
from backlist.batches import Subjects
from backlist.bundle import Bundle, rows_in
from backlist_encoder.encoder import Encoder
from backlist_ranker.ranker import Ranker
from backlist_trainer.comparison import Split
from backlist_trainer.data.dataset import read_dataset
from backlist_trainer.data.options import ReadOptions
from backlist_trainer.events import NONE, Dataset, EventLog
from backlist_trainer.indexing import shared_shares
from backlist_trainer.splits import Cases

# Events, --columns, and perhaps item and user files with their columns.
_FILES = {
    "ml-100k": (
        "ml-100k/u.data",
        "user,item,rating,time",
        "ml-100k/u.item",
        "item,name",
        "ml-100k/u.user",
        "user,age,gender,occupation",
    ),
    "ml-1m": (
        "ml-1m/ratings.tsv.gz",
        None,
        "ml-1m/movies.dat",
        "item,name,genres",
        "ml-1m/users.dat",
        "user,gender,age,occupation",
    ),
    "filmtrust": ("filmtrust/ratings.txt", "user,item,rating"),
    "citeulike-a": ("citeulike-a/train.tsv.gz",),
    "pinterest": ("pinterest/pairs.tsv.gz",),
    "online-retail": ("raw/online-retail.csv.gz",),
    "diginetica": ("diginetica/train.tsv.gz",),
    "yoochoose1_64": ("yoochoose1_64/train.tsv.gz",),
}


@cache
def load(data: Path, name: str) -> Dataset:
    events, columns, items, item_columns, users, user_columns = [*_FILES[name], *[None] * 5][:6]
    options = ReadOptions(columns=columns, item_columns=item_columns, user_columns=user_columns)
    return read_dataset(data / events, items and data / items, users and data / users, options)[0]


@cache
def movielens_folds(data: Path) -> list[Split]:
    """ML-100K's own five: the file's rows, 20,000 at a time."""
    dataset = load(data, "ml-100k")
    log, lines = dataset.log, (data / "ml-100k/u.data").read_text().splitlines()
    fold_of = {tuple(line.split()[:2]): number // 20_000 for number, line in enumerate(lines)}
    folds = np.array(
        [fold_of[log.user_ids[user], log.item_ids[item]] for user, item in zip(log.users, log.items, strict=True)]
    )
    return [Split(dataset, folds == fold, "users", "the data set's five folds") for fold in range(5)]


def whole(dataset: Dataset, task: str = "users") -> Split:
    """For a data set whose test cases come from another file."""
    return Split(dataset, np.zeros(len(dataset.log), bool), task, "the published split")


def citeulike_cases(data: Path, bundle: Bundle) -> tuple[Cases, Ints]:
    """One item for each user, and its 100 published negatives."""
    with gzip.open(data / "citeulike-a/test.tsv.gz", "rt") as file:
        users, items, negatives = zip(*(line.split() for line in list(file)[1:]), strict=True)
    rows = np.arange(len(users) + 1)
    cases = Cases(
        Subjects.of_users(rows_in(users, bundle.user_rows)), Ragged(rows_in(items, bundle.item_rows), rows), rows[:-1]
    )
    return cases, np.array([rows_in(own.split(","), bundle.item_rows) for own in negatives])


def survival(bundle: Bundle, users: int = 50) -> float:
    """For a model with a rescorer: how much of the top 20 of rescoring every item the served pool has."""
    queries, ranker = Encoder(bundle).encode(Subjects.of_users(np.arange(users))), Ranker(bundle)
    exact = ranker.pools(queries, bundle.manifest.live_items, "all")
    return float(shared_shares(ranker.pools(queries, 20, "all"), exact.reordered(exact.logits, 20)).mean())


def write_log(log: EventLog, file: Path) -> Path:
    """As Parquet."""
    columns = {"item": pa.array(log.item_ids).take(log.items), "time": log.times, "rating": log.ratings}
    if log.user_ids:
        columns["user"] = pa.array(log.user_ids).take(pa.array(log.users, mask=log.users == NONE))
    if len(log.baskets):
        columns["session"] = log.sessions
    pyarrow.parquet.write_table(pa.table({name: own for name, own in columns.items() if own is not None}), file)
    return file
