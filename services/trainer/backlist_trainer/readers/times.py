"""Times in every usual spelling, as seconds since 1970. A time without a zone is taken as UTC."""

from datetime import UTC, datetime

import duckdb

from backlist.errors import InputError, quoted
from backlist_trainer.dataset.events import DAY
from backlist_trainer.readers.drops import Locate, Reason, tolerate
from backlist_trainer.readers.options import ReadReport
from backlist_trainer.readers.sql import Workspace, literal, literals

EARLIEST = datetime(1980, 1, 1, tzinfo=UTC).timestamp()
LATEST = datetime(2100, 1, 1, tzinfo=UTC).timestamp()

_SPREADSHEET_DAY_OF_1970 = 25_569
# At most this share of the events, and this many, can be strays that lie far beyond the rest.
_STRAY_SHARE, _MOST_STRAYS, _FEWEST_EVENTS = 0.01, 1000, 10
_CLOCKS = [
    "",
    *(
        f"{gap}{clock}{zone}"
        for gap in (" ", ", ", "T")
        for clock in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%n", "%H:%M:%S,%n", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p")
        for zone in ("", "Z", " UTC", " GMT", "%z", " %z")
    ),
]
# Two-digit years come first, because %Y would take "26" for the year 26.
_YEARS = ("%y", "%Y")
_DAY_FIRST = [f"%d{gap}%m{gap}{year}" for gap in "/-" for year in _YEARS]
_MONTH_FIRST = [f"%m{gap}%d{gap}{year}" for gap in "/-" for year in _YEARS]
_PLAIN = [
    *(f"%d.%m.{year}" for year in _YEARS),
    *(f"%d{gap}{month}{gap}{year}" for gap in " -/" for month in ("%b", "%B") for year in _YEARS),
    *(f"{month} %d{comma} %Y" for month in ("%b", "%B") for comma in (",", "")),
    *("%a, %d %b %Y", "%A, %B %d, %Y", "%A, %d %B %Y", "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日"),
]
_WHOLE = [
    "%Y%m%dT%H%M%S",
    "%Y%m%dT%H%M%SZ",
    "%Y%m%d %H%M%S",
    "%Y%m%d %H:%M:%S",
    "%a %b %d %H:%M:%S %Y",
    "%a %b %d %H:%M:%S %z %Y",
]


def quick_seconds(text: str, time_format: str | None) -> str:
    """Returns SQL for the seconds of the spellings that need no look at other rows. It gives NULL for the rest."""
    if time_format:
        return f"epoch(try_strptime({text}, {literal(time_format)}))"
    number = f"try_cast(replace({text}, ',', '.') AS DOUBLE)"
    days = f"({number} - {_SPREADSHEET_DAY_OF_1970}) * 86400"
    by_size = " ".join(
        f"WHEN {number} BETWEEN {EARLIEST * per_second} AND {LATEST * per_second} THEN {number} / {per_second}"
        for per_second in (1, 10**3, 10**6, 10**9)
    )
    iso = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
    return f"""CASE
        WHEN regexp_full_match({text}, '{iso}(Z|\\+00|\\+00:00)?)?') THEN epoch(try_cast({text} AS TIMESTAMP))
        WHEN regexp_full_match({text}, '{iso}[+-]\\d\\d(:?\\d\\d)?)') THEN epoch(try_cast({text} AS TIMESTAMPTZ))
        WHEN regexp_matches({text}, '[eE]\\+?\\d+$') AND length({text}) < 13 THEN NULL
        {by_size}
        WHEN {days} BETWEEN {EARLIEST} AND {LATEST} THEN round({days}, CASE WHEN length({text}) > 13 THEN 3 ELSE 0 END)
        WHEN regexp_full_match({text}, '\\d{{8}}') THEN epoch(try_strptime({text}, '%Y%m%d'))
        WHEN regexp_full_match({text}, '\\d{{14}}') THEN epoch(try_strptime({text}, '%Y%m%d%H%M%S'))
    END"""


def check_format(space: Workspace, time_format: str | None) -> None:
    """Raises an `InputError` unless `--time-format`, if given, is a strptime format."""
    try:
        space.run(f"SELECT {quick_seconds(literal('x'), time_format)}")
    except (duckdb.Error, UnicodeDecodeError) as error:  # For `%é`, DuckDB's message holds half of the letter.
        raise InputError(f"--time-format {quoted(time_format or '')} is no strptime format") from error


def finish_times(space: Workspace, time_format: str | None, locate: Locate, report: ReadReport) -> None:
    """Fills `time` of the table `events` from the `time_text` that `quick_seconds` left, and clears bad ones."""
    kept = f"events WHERE reason = {Reason.KEPT}"
    spelled = f"SELECT time_text AS text, min(rowid) AS at FROM {kept} AND time_text IS NOT NULL GROUP BY ALL"
    space.run(f"CREATE TABLE spelled AS {spelled}")
    if not time_format and space.run("FROM spelled LIMIT 1"):
        _read_spelled(space, locate, report)
    is_bad = f"coalesce(time NOT BETWEEN {EARLIEST} AND {LATEST}, time_text IS NOT NULL)"
    first = "min(rowid), arg_min_null(time_text, rowid), arg_min_null(time, rowid)"
    count, row, text, seconds = space.run(f"SELECT count(*), {first} FROM {kept} AND {is_bad}")[0]
    if not count:
        return
    if seconds is not None:
        problem = f"a time in the year {1970 + int(seconds // 31_556_952)} is implausible; times run from 1980 to 2099"
    elif time_format:
        problem = f"the time {quoted(text)} does not match --time-format {time_format}"
    else:
        problem = (
            f"{quoted(text)} is no plausible time, or has lost digits. Give its layout with --time-format; "
            "if the column only orders the events, pass --columns position=COLUMN"
        )
    tolerate(count, space.one(f"SELECT count(*) FROM {kept}"), f"{locate(row)}: {problem}", report)
    space.run(f"UPDATE events SET time = NULL WHERE time NOT BETWEEN {EARLIEST} AND {LATEST}")


def pull_back_stray_times(space: Workspace, report: ReadReport) -> None:
    """Moves events that a wrong clock dated in the future to the log's real end, by which all recency is measured.

    They are those after tomorrow, unless most are, and a few that lie further beyond the rest than the rest is long.
    """
    tomorrow, kept = datetime.now(UTC).timestamp() + DAY, f"events WHERE reason = {Reason.KEPT}"
    count, first, future = space.run(f"SELECT count(time), min(time), count_if(time > {tomorrow}) FROM {kept}")[0]
    limit = tomorrow if count and 2 * future < count else LATEST
    if count >= _FEWEST_EVENTS:
        strays = min(max(int(_STRAY_SHARE * count), 1), _MOST_STRAYS)
        end = space.one(f"SELECT time FROM {kept} ORDER BY 1 DESC LIMIT 1 OFFSET {strays}")
        limit = min(limit, end + max(end - first, 30 * DAY))
    late, latest = space.run(f"SELECT count(*), max(time) FROM {kept} AND time > {limit}")[0]
    if late:
        space.run(f"UPDATE events SET time = (SELECT max(time) FROM {kept} AND time <= {limit}) WHERE time > {limit}")
        report.note(
            f"{late:,} event(s) dated in the future, up to {datetime.fromtimestamp(latest, UTC):%Y-%m-%d}, "
            "lie beyond the rest of the log, and count as its latest"
        )


def _read_spelled(space: Workspace, locate: Locate, report: ReadReport) -> None:
    tidied = r"regexp_replace(text, '[\s\x{a0}\x{202f}]+', ' ', 'g')"
    # A few texts of each shape are enough to learn which formats occur.
    shape = r"regexp_replace(regexp_replace(text, '\d', '9', 'g'), '[A-Za-z]', 'a', 'g')"
    space.run(
        f"""CREATE TABLE samples AS SELECT {tidied} AS text FROM spelled
        QUALIFY row_number() OVER (PARTITION BY {shape} ORDER BY hash(text)) <= 20 LIMIT 2000"""
    )
    readings = {}
    for order, dates in (("day_first", _DAY_FIRST), ("month_first", _MONTH_FIRST)):
        formats = [*_occurring(space, [*dates, *_PLAIN]), *_WHOLE]
        readings[order] = f"epoch(try_strptime({tidied}, {literals(formats)})) AS {order}"
    space.run(f'CREATE TABLE parsed AS SELECT text, "at", {", ".join(readings.values())} FROM spelled')

    def first(condition: str) -> tuple[str, str] | None:
        rows = space.run(f'SELECT "at", text FROM parsed WHERE {condition} ORDER BY 1 LIMIT 1')
        return (locate(rows[0][0]), quoted(rows[0][1])) if rows else None

    only_day_first, only_month_first = (
        first("month_first IS NULL AND day_first IS NOT NULL"),
        first("day_first IS NULL AND month_first IS NOT NULL"),
    )
    if only_day_first and only_month_first:
        raise InputError(
            f"the dates are mixed: {only_day_first[1]} ({only_day_first[0]}) has the day first, "
            f"and {only_month_first[1]} ({only_month_first[0]}) the month"
        )
    if not (only_day_first or only_month_first) and (unclear := first("day_first <> month_first")):
        day_first, month_first = (_occurring(space, dates)[0] for dates in (_DAY_FIRST, _MONTH_FIRST))
        raise InputError(
            f"{unclear[0]}: the date {unclear[1]} is ambiguous, since day and month could be either way round. "
            f"Pass --time-format '{day_first}' for day first, or --time-format '{month_first}' for month first"
        )
    if proof := only_day_first or only_month_first:
        report.note(f"dates have the {'day' if only_day_first else 'month'} first, as {proof[1]} shows")
    order = "month_first" if only_month_first else "day_first"
    space.run(f"UPDATE events SET time = {order} FROM parsed WHERE time_text = text")


def _occurring(space: Workspace, dates: list[str]) -> list[str]:
    """Returns the formats of date and clock that fit at least one sample."""

    def fitting(formats: list[str], text: str) -> list[str]:
        counts = ", ".join(f"count(try_strptime({text}, {literal(one)}))" for one in formats)
        fits = space.run(f"SELECT {counts} FROM samples")[0] if formats else ()
        return [one for one, count in zip(formats, fits, strict=True) if count]

    date_part = r"regexp_replace(text, '(,? |T)\d+:\d\d.*', '')"
    return fitting([date + clock for date in fitting(dates, date_part) for clock in _CLOCKS], "text")
