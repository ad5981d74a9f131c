"""Reads an event log."""

import numpy as np
import pyarrow as pa

from backlist.core.arrays import Array
from backlist.errors import InputError
from backlist_trainer.dataset.events import DAY, NONE, Dataset
from backlist_trainer.readers.options import NoRowsError, ReadOptions, ReadReport
from backlist_trainer.readers.ordering import Columns, arrange
from backlist_trainer.readers.rows import (
    CART_STRENGTH,
    DISLIKE_STRENGTH,
    NO_INTEREST_REASON,
    PURCHASE_STRENGTH,
    load_rows,
)
from backlist_trainer.readers.sources import Data
from backlist_trainer.readers.sql import Workspace, workspace
from backlist_trainer.readers.times import pull_back_stray_times


def read_log(data: Data, options: ReadOptions) -> tuple[Dataset, ReadReport]:
    """Returns the log with the item names and the dislikes that it holds, and a report on how it was read."""
    report = ReadReport()
    with workspace() as space:
        roles = load_rows(data, space, options, report).roles
        stored = [name for name, *_ in space.run("DESCRIBE events")]
        if "time" in stored:
            pull_back_stray_times(space, report)
        kept = "FROM events WHERE reason = 0" + _window(space, options.days, "time" in stored, report)
        dislikes = []
        if "event" in stored:
            dislikes = _dislikes(space, kept, stored, report)
            kept += f" AND strength <> {DISLIKE_STRENGTH}"
        if not space.one(f"SELECT count(*) {kept}"):
            reasons = "; ".join(f"{reason}: {rows:,}" for reason, rows in report.dropped.items())
            error = InputError if reasons else NoRowsError
            raise error("the log holds no events" + (f" that can be used ({reasons})" if reasons else ""))
        if "event" in stored:
            _note_event_types(space, kept, report)
        # Where a name changed, the usual one; `mode` alone would break ties by row order.
        named = f"SELECT item, name, count(*) AS uses {kept} AND name IS NOT NULL GROUP BY ALL"
        names = dict(
            space.run(f"SELECT item, arg_max(name, (uses, name)) FROM ({named}) GROUP BY ALL")
            if "name" in stored
            else []
        )

        columns: Columns = {}
        ids: dict[str, list[str]] = {"user": []}
        for name in ("item", "user", "session"):
            if name not in stored:
                columns[name] = np.full(len(columns["item"]), NONE, np.int32)
                continue
            encoded = _column(space, f'"{name}"', kept).dictionary_encode()
            columns[name] = np.concatenate([chunk.indices.fill_null(NONE).to_numpy() for chunk in encoded.chunks])
            if name != "session" or options.keep_session_ids:
                ids[name] = encoded.chunks[-1].dictionary.to_pylist()
            del encoded
            pa.default_memory_pool().release_unused()
        for name, value in {
            "time": "round(time, 6)",
            "position": "position",
            "rating": "rating",
            "strength": "strength",
            "type": "type",
        }.items():
            if name in stored:
                columns[name] = _column(space, value, kept).to_numpy()

    if "user" in roles and (anonymous := np.count_nonzero(columns["user"] == NONE)):
        report.note(
            f"{anonymous:,} events ({anonymous / len(columns['user']):.0%}) have no user, and serve only sessions"
        )
    if "count" in roles:
        report.note("for pnw, an event with a count of n weighs 1 + ln(n)")
    if "rating" in columns:
        _settle_ratings(columns, report)
    log = arrange(columns, ids, "basket" in roles, options.idle_minutes, report)
    return Dataset(log, item_names=names, dislikes=dislikes), report


def _dislikes(space: Workspace, kept: str, stored: list[str], report: ReadReport) -> list[tuple[str, str]]:
    """Returns the pairs of user and item whose dislike no later cart, like or purchase has taken back."""
    count = space.one(f"SELECT count(*) {kept} AND strength = {DISLIKE_STRENGTH}")
    report.drop(NO_INTEREST_REASON, count)
    if not count or "user" not in stored:
        return []
    report.note(f"{count:,} dislikes keep their items out of those users' lists")
    order = "(time, rowid)" if "time" in stored else "rowid"
    return space.run(
        f"""SELECT "user", item {kept} AND "user" IS NOT NULL AND strength <> 1 GROUP BY ALL
        HAVING arg_max(strength, {order}) = {DISLIKE_STRENGTH} ORDER BY ALL"""
    )


def _column(space: Workspace, value: str, kept: str) -> pa.ChunkedArray:
    return space.connection.sql(f"SELECT {value} {kept}").to_arrow_table().column(0)


def _window(space: Workspace, days: float | None, has_times: bool, report: ReadReport) -> str:
    if days is None:
        return ""
    if not has_times:
        raise InputError("--days needs a time column")
    start = (space.one("SELECT max(time) FROM events") or 0) - days * DAY
    report.drop(
        f"older than --days {days:g}", space.one(f"SELECT count(*) FROM events WHERE time <= {start!r}::DOUBLE")
    )
    return f" AND time > {start!r}::DOUBLE"


def _note_event_types(space: Workspace, kept: str, report: ReadReport) -> None:
    kinds = space.run(f"SELECT event, count(*) {kept} AND event IS NOT NULL GROUP BY ALL ORDER BY 2 DESC, 1 LIMIT 8")
    counted = ", ".join(f"{kind} ({rows:,})" for kind, rows in kinds)
    report.note(
        f"event types kept: {counted}; for pnw a cart weighs {CART_STRENGTH} views and a purchase {PURCHASE_STRENGTH}"
    )


def _settle_ratings(columns: Columns, report: ReadReport) -> None:
    ratings: Array = columns["rating"]
    given = ratings[~np.isnan(ratings)]
    if not len(given):
        del columns["rating"]
        report.note("the rating column is empty")
        return
    # Book-Crossing and Goodreads write 0 for "read, but not rated".
    zeros = np.count_nonzero(given == 0)
    if given.min() == 0 and given.max() >= 5 and zeros > len(given) / 3:
        report.note(f"{zeros:,} ratings of 0 are too many to be real, and count as events without a rating")
        columns["rating"], given = np.where(ratings == 0, np.nan, ratings), given[given != 0]
    # Some catalogues write -1 for "watched, but not rated". As a real rating it would have 0 or -2 beside it.
    if given.max() >= 5 and set(given[given < 1].tolist()) == {-1}:
        report.note(f"{np.count_nonzero(given == -1):,} ratings of -1 are off the scale, and count as no rating")
        columns["rating"], given = np.where(columns["rating"] == -1, np.nan, columns["rating"]), given[given != -1]
    report.note(f"{len(given):,} ratings, on a scale from {given.min():g} to {given.max():g}")
