"""Joins impression logs with an event log, and counts what each visitor of an experiment saw and did."""

from collections.abc import Sequence
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute

from backlist.core.arrays import Array
from backlist.core.stamps import EventType
from backlist.errors import InputError, NotFoundError, quoted
from backlist.store.experiments import CANARY_PREFIX, Experiment, pseudonym
from backlist_trainer.dataset.events import NONE, EventLog
from backlist_trainer.readers.sql import Workspace

_FIELDS = dict.fromkeys(("request_id", "model", "experiment", "arm", "visitor"), "VARCHAR")
_FIELDS |= {"time": "DOUBLE", "items": "VARCHAR[]"}

# An event on a listed item counts for the latest list that had the item. A log's times may lack parts of a second.
_VISITORS = """
WITH slots AS (SELECT rowid AS list, visitor, time, unnest(items) AS item FROM lists),
clicks AS (
    SELECT visitor, item, arg_max(list, slots.time) AS list FROM events JOIN slots USING (visitor, item)
    WHERE events.time BETWEEN floor(slots.time) AND slots.time + $window GROUP BY events.rowid, visitor, item
),
seen AS (SELECT visitor, min(arm) AS arm, min(time) AS first, count(*) AS lists FROM lists GROUP BY ALL),
shown AS (SELECT visitor, count(*) AS slots, count_if(item NOT IN (FROM head)) AS tail_slots FROM slots GROUP BY ALL),
clicked AS (
    SELECT visitor, count(DISTINCT list) AS clicked_lists, count(DISTINCT item) AS clicked_items,
        count(DISTINCT item) FILTER (item NOT IN (FROM head)) AS clicked_tail_items
    FROM clicks GROUP BY ALL
),
done AS (
    SELECT visitor, count(*) AS events, count_if(is_purchase AND time >= floor(first)) AS purchases
    FROM events JOIN seen USING (visitor) GROUP BY ALL
)
SELECT coalesce(COLUMNS(* EXCLUDE (visitor, first)), 0)::BIGINT AS "\\0"
FROM seen LEFT JOIN shown USING (visitor) LEFT JOIN clicked USING (visitor) LEFT JOIN done USING (visitor)
"""


class Impressions:
    """Holds one model's impressions in a workspace."""

    def __init__(self, space: Workspace, files: Sequence[Path], model: str) -> None:
        self._connection = connection = space.connection
        for file in files:
            file.open().close()  # The system's own error says best what is wrong with a path.
        try:
            connection.execute(
                """CREATE TABLE records AS FROM read_ndjson($files, columns = $fields, ignore_errors = true)
                WHERE model = $model OR model IS NULL""",
                {"files": list(map(str, files)), "fields": _FIELDS, "model": model},
            )
        except duckdb.Error as error:
            raise InputError(f"cannot read the impression logs: {str(error).splitlines()[0]}") from error
        self.damaged_lines: int = space.one("SELECT count(*) FROM records WHERE model IS NULL")
        logged = "SELECT experiment FROM records WHERE experiment IS NOT NULL GROUP BY ALL ORDER BY max(time)"
        self._names: list[str] = [name for (name,) in space.run(logged)]

    def latest(self, name: str | None) -> str:
        """Returns the logged experiment of this name. `canary` is the latest canary, and None the latest of all."""
        matching = [
            own
            for own in self._names
            if name in (None, own) or (f"{name}/" == CANARY_PREFIX and own.startswith(CANARY_PREFIX))
        ]
        if not matching:
            wanted = f"the experiment {quoted(name)}" if name else "an experiment or a canary of this model"
            raise NotFoundError(
                f"the impression logs have no list from {wanted}; they have: {', '.join(self._names[-10:]) or 'none'}. "
                "A request takes part only if it gives a visitor_id or a user_id, and names no version or label"
            )
        return matching[-1]

    def visitors(
        self, name: str, experiment: Experiment, log: EventLog, head: list[str], window_seconds: float
    ) -> dict[str, Array]:
        """Returns columns with a row for each visitor. Items that are not in `head` are of the long tail."""
        assert log.times is not None
        connection, arms = self._connection, [arm.name for arm in experiment.arms]
        connection.from_arrow(_events(log, experiment.salt)).create("events")
        connection.from_arrow(pa.table({"item": pa.array(head, pa.string())})).create("head")
        # What came of a list outside the event log's time is not known.
        connection.execute(
            """CREATE TABLE lists AS
            SELECT DISTINCT ON (request_id) time, visitor, list_position($arms, arm) - 1 AS arm, items
            FROM records WHERE experiment = $name AND visitor IS NOT NULL AND time BETWEEN $start AND $end""",
            {"arms": arms, "name": name, "start": log.times.min() - window_seconds, "end": log.times.max() + 1},
        )
        return connection.execute(_VISITORS, {"window": window_seconds}).fetchnumpy()

    def distinct_items(self) -> dict[int, int]:
        """Returns how many different items each arm has shown, once `visitors` has run."""
        shown = "SELECT arm, count(DISTINCT item) FROM (SELECT arm, unnest(items) AS item FROM lists) GROUP BY ALL"
        return dict(self._connection.execute(shown).fetchall())


def purchases_of(log: EventLog) -> Array | None:
    """Flags the purchases, or returns None if the log does not tell them from other events."""
    if log.types is not None:
        return np.asarray(log.types == EventType.PURCHASE)
    return np.ones(len(log), bool) if log.has_orders else None


def _events(log: EventLog, salt: str) -> pa.Table:
    """Has each event under its user's pseudonym and under its session's, since a visitor's id may be either."""
    is_purchase = np.zeros(len(log), bool) if (flags := purchases_of(log)) is None else flags
    events = pa.table({"item": pa.array(log.item_ids).take(log.items), "time": log.times, "is_purchase": is_purchase})
    users, sessions = (
        pa.array([pseudonym(salt, one) if one else None for one in ids or [None]], pa.string()).take(
            pa.array(numbers, mask=(numbers == NONE) | (not ids))
        )
        for ids, numbers in ((log.user_ids, log.users), (log.session_ids, log.sessions))
    )
    sessions = pa.compute.if_else(pa.compute.equal(users, sessions).fill_null(False), None, sessions)
    return pa.concat_tables(events.append_column("visitor", own).drop_null() for own in (users, sessions))
