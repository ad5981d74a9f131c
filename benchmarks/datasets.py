"""The public data sets, and the splits that their papers use."""

import gzip
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from backlist.bundle import Bundle
from backlist.bundle.metrics import RatingErrors, Results
from backlist.core.arrays import Ints, Ragged
from backlist.core.choices import MODES, Audience
from backlist.core.ids import rows_by_id, rows_in
from backlist.core.queries import Subjects
from backlist_ranker.pipeline import Ranker
from backlist_ranker.scoring.relevance import ScoredCandidates
from backlist_ranker.selection.options import resolve_options
from backlist_trainer.batch.threads import EncodedSubjects
from backlist_trainer.dataset.cases import Cases, next_clicks
from backlist_trainer.dataset.events import NONE, Dataset, EventLog
from backlist_trainer.publishing.index import RECALL_DEPTH, by_dial, shared_shares
from backlist_trainer.readers.dataset import read_dataset
from backlist_trainer.readers.options import ReadOptions
from backlist_trainer.training.comparison import Split
from common import show


@dataclass(frozen=True)
class _Files:
    events: str
    options: ReadOptions = field(default_factory=ReadOptions)
    items: str | None = None
    users: str | None = None


FILES = {
    "ml-100k": _Files(
        "ml-100k/u.data",
        ReadOptions(
            columns="user,item,rating,time", item_columns="item,name", user_columns="user,age,gender,occupation"
        ),
        "ml-100k/u.item",
        "ml-100k/u.user",
    ),
    "ml-1m": _Files(
        "ml-1m/ratings.tsv.gz",
        ReadOptions(item_columns="item,name,genres", user_columns="user,gender,age,occupation"),
        "ml-1m/movies.dat",
        "ml-1m/users.dat",
    ),
    "filmtrust": _Files("filmtrust/ratings.txt", ReadOptions(columns="user,item,rating")),
    "citeulike-a": _Files("citeulike-a/train.tsv.gz"),
    "gowalla": _Files("gowalla/train.tsv.gz"),
    "beauty": _Files("amazon-beauty/events.csv.gz", items="amazon-beauty/items.csv.gz"),
    "diginetica-views": _Files("raw/diginetica-item-views.csv"),
    "yoochoose-clicks": _Files("raw/yoochoose-clicks.dat", ReadOptions(columns="session,time,item")),
    "pinterest": _Files("pinterest/pairs.tsv.gz"),
    "online-retail": _Files("raw/online-retail.csv.gz"),
    "yoochoose-100k": _Files("raw/yoochoose-100k.tsv.gz"),
    "diginetica": _Files("diginetica/train.tsv.gz"),
    "yoochoose1_64": _Files("yoochoose1_64/train.tsv.gz"),
}


def events_file(data: Path, name: str) -> Path:
    """Returns the file of a data set's events."""
    return data / FILES[name].events


@cache
def load(data: Path, name: str) -> Dataset:
    files = FILES[name]
    items, users = (data / file if file else None for file in (files.items, files.users))
    return read_dataset(events_file(data, name), items, users, files.options)[0]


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


def whole(dataset: Dataset, task: Audience = "users") -> Split:
    """For a data set whose test cases come from another file."""
    return Split(dataset, np.zeros(len(dataset.log), bool), task, "the published split")


def citeulike_cases(data: Path, user_ids: list[str], item_ids: list[str]) -> tuple[Cases, Ints]:
    """One item for each user, and its 100 published negatives, numbered by their places among these ids."""
    with gzip.open(data / "citeulike-a/test.tsv.gz", "rt") as file:
        users, items, negatives = map(list, zip(*(line.split() for line in list(file)[1:]), strict=True))
    rows, user_rows, item_rows = np.arange(len(users) + 1), rows_by_id(user_ids), rows_by_id(item_ids)
    cases = Cases(Subjects.of_users(rows_in(users, user_rows)), Ragged(rows_in(items, item_rows), rows), rows[:-1])
    return cases, np.array([rows_in(own.split(","), item_rows) for own in negatives])


def session_examples(log: EventLog, count: int) -> list[list[int]]:
    """The starts of sessions, each up to and including a click to predict. The same ones in the same random order."""
    sessions, _ = log.session_rows()
    positions, rows = next_clicks(sessions)
    return [
        sessions.values[sessions.offsets[rows[at]] : positions[at] + 1].tolist()
        for at in np.random.default_rng(0).permutation(len(rows))[:count]
    ]


def pool_recall(bundle: Bundle, subjects: Subjects, x: float = 1.0, size: int = RECALL_DEPTH) -> float:
    """Returns the share of the best items at x, by every term over the whole catalogue, that the served pools hold."""
    ranker, exclude_seen = Ranker(bundle), bundle.manifest.ranking.exclude_seen
    encoded = EncodedSubjects.of(bundle, subjects)

    def best(pool: int) -> ScoredCandidates:
        return encoded.joined(lambda own, _: by_dial(ranker, ranker.pool(own, pool, exclude_seen, x=x), x, size))

    return float(shared_shares(best(size), best(bundle.catalogue.live_count)).mean())


def survival(bundle: Bundle, users: int = 50) -> float:
    """For a model with a rescorer: how much of the top 20 of rescoring every item the served pool has."""
    return pool_recall(bundle, Subjects.of_users(np.arange(users)), size=20)


def show_pool_recalls(title: str, bundle: Bundle, subjects: Subjects) -> None:
    """At x = 1 and in each mode."""
    for name, x in [("x = 1", 1.0), *((mode, resolve_options(bundle.manifest, mode=mode).x) for mode in MODES)]:
        show(
            f"{title}, {name}: recall of the pool against exact search", pool_recall(bundle, subjects, x), at_least=0.99
        )


def seen_pairs(bundle: Bundle) -> Ragged:
    """Returns each trained user's items, in the 64 bits that torch indexes with."""
    return Ragged(bundle.users.seen.values.astype(np.int64), bundle.users.seen.offsets)


def errors_of(results: Results) -> RatingErrors:
    """Returns the errors of a model that predicts ratings."""
    assert results.ratings is not None, "no ratings were predicted"
    return results.ratings


def write_log(log: EventLog, file: Path) -> Path:
    """As Parquet."""
    columns = {"item": pa.array(log.item_ids).take(log.items), "time": log.times, "rating": log.ratings}
    if log.user_ids:
        columns["user"] = pa.array(log.user_ids).take(pa.array(log.users, mask=log.users == NONE))
    if len(log.baskets):
        columns["session"] = log.sessions
    pyarrow.parquet.write_table(pa.table({name: own for name, own in columns.items() if own is not None}), file)
    return file
