"""Reads an event log."""

import numpy as np
import pyarrow as pa

from backlist.core.arrays import Array
from backlist.core.stamps import EventType
from backlist.errors import InputError, quoted
from backlist_trainer.dataset.events import DAY, NONE, Dataset
from backlist_trainer.readers.columns import KnownIds
from backlist_trainer.readers.drops import WORDS, Reason, count_drops
from backlist_trainer.readers.event_types import EFFECTS, treatment
from backlist_trainer.readers.options import NoRowsError, ReadOptions, ReadReport, Treatment
from backlist_trainer.readers.ordering import Columns, arrange
from backlist_trainer.readers.owners import complete_orders, settle_users
from backlist_trainer.readers.rows import EventRows, check_cells, load_rows
from backlist_trainer.readers.sources import Data
from backlist_trainer.readers.sql import Workspace, literals, workspace
from backlist_trainer.readers.times import finish_times, pull_back_stray_times

_MOST_TYPES = 1000


def read_log(data: Data, options: ReadOptions, known_ids: KnownIds | None = None) -> tuple[Dataset, ReadReport]:
    """Returns the log with the item names and the dislikes that it holds, and a report on how it was read."""
    report = ReadReport()
    with workspace() as space:
        roles = (rows := load_rows(data, space, options, report, known_ids)).roles
        stored = [name for name, *_ in space.run("DESCRIBE events")]
        treatments = _clean(space, rows, stored, options, report)
        kept = f"FROM events WHERE reason = {Reason.KEPT}" + _window(space, options.days, "time" in stored, report)
        dislikes = []
        if disliking := _of(treatments, "dislike"):
            dislikes = _dislikes(space, kept, stored, treatments, report)
            kept += f" AND NOT {disliking}"
        if not space.one(f"SELECT count(*) {kept}"):
            reasons = "; ".join(f"{reason}: {rows:,}" for reason, rows in report.dropped.items())
            error = InputError if reasons else NoRowsError
            raise error("the log holds no events" + (f" that can be used ({reasons})" if reasons else ""))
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
        }.items():
            if name in stored:
                columns[name] = _column(space, value, kept).to_numpy()
        if "event" in stored or "plays" in stored:
            strength = _by_treatment(treatments, "strength") + " * plays" * ("plays" in stored)
            columns["strength"] = _column(space, f"({strength})::FLOAT", kept).to_numpy()
        if "event" in stored:
            types = f"CASE WHEN event IS NULL THEN {EventType.UNKNOWN} ELSE {_by_treatment(treatments, 'type')} END"
            columns["type"] = _column(space, f"({types})::TINYINT", kept).to_numpy()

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


def _clean(
    space: Workspace, rows: EventRows, stored: list[str], options: ReadOptions, report: ReadReport
) -> dict[str, Treatment]:
    """Completes the rows and gives a reason to each that cannot be used. It returns each event type's treatment."""

    def drop(reason: Reason, condition: str) -> None:
        space.run(f"UPDATE events SET reason = {reason} WHERE reason = {Reason.KEPT} AND {condition}")

    check_cells(space, rows, report)
    treatments, statuses = (
        _treatments(space, name, options, report) if name in stored else {} for name in ("event", "status")
    )
    if unknown := options.event_types.keys() - {*treatments, *statuses}:
        known = ", ".join([*treatments, *statuses][:20]) or "none"
        report.warn(f"--event-type names {quoted(min(unknown))}, which the log does not have; it has: {known}")
    if ignored := _of(treatments, "ignore"):
        drop(Reason.NO_INTEREST, ignored)
    if "time" in stored:
        finish_times(space, options.time_format, rows.locate, report)
    if "basket" in rows.roles:
        complete_orders(space, stored)
    if reversals := [name for name, own in statuses.items() if own in ("ignore", "dislike")]:
        drop(Reason.REVERSED, f"status IN {literals(reversals)}")
    if "time" in stored:
        drop(Reason.NO_TIME, "time IS NULL")
        pull_back_stray_times(space, report)
    if "user" in stored:
        settle_users(space, stored, report)
    drop(Reason.NO_OWNER, " AND ".join(f'"{name}" IS NULL' for name in ("user", "session") if name in stored))
    count_drops(space, "event" in stored, report)
    return treatments


def _treatments(space: Workspace, column: str, options: ReadOptions, report: ReadReport) -> dict[str, Treatment]:
    """Returns and reports how each value of the event types or of the statuses counts."""
    counts = space.run(
        f"""SELECT {column}, count(*) FROM events WHERE {column} IS NOT NULL AND reason > {Reason.NO_ITEM}
        OR {column} IS NOT NULL AND reason = {Reason.KEPT} GROUP BY ALL ORDER BY 2 DESC, 1 LIMIT {_MOST_TYPES + 1}"""
    )
    if len(counts) > _MOST_TYPES:
        raise InputError(
            f"the {column} column has over {_MOST_TYPES:,} different values: pass --columns {column}= or name another"
        )
    treatments = {name: treatment(name, options.event_types) for name, _ in counts}
    for name, rows in counts:
        is_kept_status = column == "status" and treatments[name] not in ("ignore", "dislike")
        report.event_types[name] = {"treatment": "keep" if is_kept_status else treatments[name], "rows": rows}
    return treatments


def _of(treatments: dict[str, Treatment], *wanted: Treatment) -> str:
    """Returns SQL for whether an event has one of these treatments, or "" if none has."""
    names = [name for name, own in treatments.items() if own in wanted]
    return f"coalesce(event IN {literals(names)}, false)" if names else ""


def _by_treatment(treatments: dict[str, Treatment], effect: str) -> str:
    """Returns SQL for an event's `strength` or `type`."""
    cases = (f"WHEN {_of(treatments, own) or 'false'} THEN {getattr(EFFECTS[own], effect)}" for own in EFFECTS)
    return f"(CASE {' '.join(cases)} ELSE {getattr(EFFECTS['view'], effect)} END)"


def _dislikes(
    space: Workspace, kept: str, stored: list[str], treatments: dict[str, Treatment], report: ReadReport
) -> list[tuple[str, str]]:
    """Returns the pairs of user and item whose dislike no later cart, like or purchase has taken back."""
    is_dislike = _of(treatments, "dislike")
    count = space.one(f"SELECT count(*) {kept} AND {is_dislike}")
    report.drop(WORDS[Reason.NO_INTEREST], count)
    if not count or "user" not in stored:
        return []
    report.note(f"{count:,} dislikes keep their items out of those users' lists")
    order = "(time, rowid)" if "time" in stored else "rowid"
    return space.run(
        f"""SELECT "user", item {kept} AND "user" IS NOT NULL AND {_of(treatments, "dislike", "cart", "purchase")}
        GROUP BY ALL HAVING arg_max({is_dislike}, {order}) ORDER BY ALL"""
    )


def _column(space: Workspace, value: str, kept: str) -> pa.ChunkedArray:
    return space.connection.sql(f"SELECT {value} {kept}").to_arrow_table().column(0)


def _window(space: Workspace, days: float | None, has_times: bool, report: ReadReport) -> str:
    if days is None:
        return ""
    if not has_times:
        raise InputError("--days needs a time column")
    kept = f"FROM events WHERE reason = {Reason.KEPT}"
    start = (space.one(f"SELECT max(time) {kept}") or 0) - days * DAY
    report.drop(f"older than --days {days:g}", space.one(f"SELECT count(*) {kept} AND time <= {start!r}::DOUBLE"))
    return f" AND time > {start!r}::DOUBLE"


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
