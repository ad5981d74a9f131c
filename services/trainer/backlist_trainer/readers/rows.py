"""Turns the rows of event files into one typed table, and accounts for every row that it leaves out."""

import re
from bisect import bisect_right
from dataclasses import dataclass, field

from backlist.core.stamps import EventType
from backlist.errors import InputError, quoted
from backlist_trainer.readers.options import ReadOptions, ReadReport
from backlist_trainer.readers.roles import EVENTS, ColumnChoice, plain
from backlist_trainer.readers.sources import Data, SourceTable, open_sources
from backlist_trainer.readers.sql import Workspace, is_missing, literals
from backlist_trainer.readers.times import check_format, finish_times, quick_seconds

DISLIKE_STRENGTH, CART_STRENGTH, PURCHASE_STRENGTH = 0, 2, 3
_CARTS = ["cart", "carts", "addtocart", "add", "addtobasket", "basket", "wishlist", "addtowishlist", "fav", "like"]
_PURCHASES = ["purchase", "purchased", "buy", "bought", "order", "orders", "ordered", "transaction", "checkout"]
_DISLIKE = "^(dislike|thumbs?down|downvote|notinterested)"
_NO_INTEREST = "^(remove|return|refund|cancel|unlike|unfav|delete|impression|skip)"
NO_INTEREST_REASON = "an event type that shows no interest"

_END, _KEPT = 1, 0
_REASONS = [
    "kept",
    "end",
    "a repeated header",
    "empty, or no item",
    "left out by --where",
    "a return, or a quantity or count of 0",
    NO_INTEREST_REASON,
    "no time",
    "neither a user nor a session",
]


@dataclass
class EventRows:
    """Describes the table `events` of a workspace. Rows with a `reason` of 0 are kept."""

    roles: set[str] = field(default_factory=set)
    _starts: list[int] = field(default_factory=list)
    _sources: list[SourceTable] = field(default_factory=list)

    def add(self, source: SourceTable, start: int) -> None:
        """Records that a file's rows begin at `start`. Every file must have the same roles."""
        if self._sources and self.roles != set(source.roles):
            differing = ", ".join(sorted(self.roles ^ set(source.roles)))
            raise InputError(f"only one of {self._sources[0].where} and {source.where} has a column for: {differing}")
        self.roles = set(source.roles)
        self._starts.append(start)
        self._sources.append(source)

    def locate(self, row: int) -> str:
        """Returns the file and the line of a row, for a message."""
        at = bisect_right(self._starts, row) - 1
        return f"{self._sources[at].where}, row {row - self._starts[at] + self._sources[at].first_line}"


def load_rows(data: Data, space: Workspace, options: ReadOptions, report: ReadReport) -> EventRows:
    """Loads every event file into the workspace's table `events`, and checks its numbers and times."""
    check_format(space, options.time_format)
    rows = EventRows()
    for source in open_sources(data, space, ColumnChoice.parse(EVENTS, options.columns), options, report):
        with source.explaining_errors():
            _settle_roles(source, space, options)
            start = space.one("SELECT count(*) FROM events") if rows.roles else 0
            verb = "INSERT INTO events" if rows.roles else "CREATE TABLE events AS"
            rows.add(source, start)
            space.run(f"{verb} {_select(source, options)}")
        source.check_whole(space.one(f"SELECT count(*) FROM events WHERE rowid >= {start} AND reason = {_END}"))
        role_of = {at: role for role, at in source.roles.items()}
        report.columns |= {name: role_of.get(at) for at, name in enumerate(source.names)}

    counts = dict(space.run(f"SELECT reason, count(*) FROM events WHERE reason <> {_END} GROUP BY ALL ORDER BY 1"))
    report.rows = sum(counts.values())
    for reason, count in counts.items():
        report.drop(_REASONS[reason], count * (reason != _KEPT))
    for row, problem in space.run("SELECT rowid, problem FROM events WHERE problem IS NOT NULL ORDER BY 1 LIMIT 1"):
        role, _, text = problem.partition(" ")
        raise InputError(f"{rows.locate(row)}: the {role} {quoted(text)} {_PROBLEMS.get(role, 'is not a number')}")
    if rows.roles & {"time", "date"}:
        finish_times(space, options.time_format, rows.locate, report)
    return rows


_PROBLEMS = {"id": "has lost digits in a spreadsheet: export the column as text"}


def _settle_roles(source: SourceTable, space: Workspace, options: ReadOptions) -> None:
    """Decides between columns that are each right on their own."""
    roles = source.roles
    asked = ColumnChoice.parse(EVENTS, options.columns)
    # Beside sessions or event types, an order number marks only the purchases.
    if roles.keys() & {"session", "event"} and "basket" not in [*asked.by_role, *asked.in_order]:
        roles.pop("basket", None)
    if not roles.keys() & {"user", "session", "basket"}:
        raise InputError(
            f"{source.where} has neither a user nor a session column that I know by name: "
            f"pass --columns user=COLUMN or --columns session=COLUMN\n{source.preview}"
        )
    if "time" in roles and "date" in roles:
        cell = source.cell("time")
        first = space.one(f"SELECT {cell} FROM {source.relation} WHERE {cell} IS NOT NULL LIMIT 1") or ""
        if not re.fullmatch(r"\d\d?:\d\d[\d:.]*\s?([AP]M)?", first, re.IGNORECASE):
            choices = " or ".join(f"--columns time={source.names[roles[role]]}" for role in ("time", "date"))
            raise InputError(f"{source.where} has 2 columns that could be the time: pass {choices}\n{source.preview}")


def _select(source: SourceTable, options: ReadOptions) -> str:
    """Returns the query for a file's typed rows. It keeps the text of the cells that could not be read."""
    roles = source.roles
    group = "basket" if "basket" in roles else "session"
    times = [source.cell(role) for role in ("date", "time") if role in roles]
    texts = {
        "user": source.cell("user"),
        "session": source.cell(group),
        "time": " || ' ' || ".join(times) or "NULL::VARCHAR",
        **{role: source.cell(role) for role in ("position", "rating", "quantity", "count", "event", "name")},
    }
    cells = ", ".join(f"{cell} AS {role}_cell" for role, cell in texts.items())
    present = ", ".join(
        f"CASE WHEN NOT {is_missing(f'{role}_cell')} THEN {role}_cell END AS {role}_text" for role in texts
    )
    numbers = {
        "position": _whole_number("position_text"),
        "rating": _decimal("rating_text"),
        "quantity": _whole_number("quantity_text"),
        "count": _whole_number("count_text"),
    }
    unreadable = " ".join(
        f"WHEN {role}_text IS NOT NULL AND NOT coalesce(isfinite({role}_number), false) THEN '{role} ' || {role}_text"
        for role in numbers
    )
    rounded = " ".join(
        f"WHEN contains({text}, 'E+') AND regexp_full_match({text}, '\\d([.,]\\d+)?E\\+\\d\\d') THEN 'id ' || {text}"
        for text in ("item", "user_text", "session_text")
    )
    strength = f"""(1 + ln(greatest(coalesce(count_number, 1), 1))) * CASE
        WHEN regexp_matches(kind, '{_DISLIKE}') THEN {DISLIKE_STRENGTH}
        WHEN kind IN {literals(_PURCHASES)} THEN {PURCHASE_STRENGTH}
        WHEN kind IN {literals(_CARTS)} THEN {CART_STRENGTH} ELSE 1 END"""
    event_type = f"""CASE WHEN kind IS NULL THEN {EventType.UNKNOWN}
        WHEN kind IN {literals(_PURCHASES)} THEN {EventType.PURCHASE}
        WHEN kind IN {literals(_CARTS)} THEN {EventType.CART} ELSE {EventType.VIEW} END"""
    stored = {
        "user": 'user_text AS "user"',
        group: "session_text AS session"
        if options.keep_session_ids
        else "CASE WHEN session_text IS NOT NULL THEN hash(session_text) END AS session",
        "position": "position_number AS position",
        "rating": "rating_number::FLOAT AS rating",
        "event": f"event_text AS event, ({event_type})::TINYINT AS type",
        "name": "name_text AS name",
    }
    columns = [column for role, column in stored.items() if role in roles]
    if times:
        columns.append("CASE WHEN reason = 0 THEN seconds END AS time")
        columns.append("CASE WHEN reason = 0 AND seconds IS NULL THEN time_text END AS time_text")
    if roles.keys() & {"event", "count"}:
        columns.append(f"({strength})::FLOAT AS strength")
    conditions = [
        "is_end",
        "is_header",
        "item IS NULL",
        "NOT wanted",
        "quantity_number <= 0 OR count_number <= 0",
        f"regexp_matches(kind, '{_NO_INTEREST}')",
        "time_text IS NULL" if times else "false",
        "user_text IS NULL AND session_text IS NULL",
    ]
    reason = " ".join(f"WHEN {condition} THEN {number}" for number, condition in enumerate(conditions, _END))
    return f"""
        WITH cells AS (
            SELECT {source.cell("item")} AS item, {cells}, {source.is_end_mark} AS is_end,
                {source.is_header("item")} AS is_header, {_wanted(source, options.where)} AS wanted
            FROM {source.relation}
        ), texts AS (SELECT *, {present} FROM cells
        ), parsed AS (
            SELECT *, {", ".join(f"{number} AS {role}_number" for role, number in numbers.items())},
                {quick_seconds("time_text", options.time_format)} AS seconds,
                regexp_replace(lower(event_text), '[^a-z]', '', 'g') AS kind
            FROM texts
        ), judged AS (SELECT *, (CASE {reason} ELSE {_KEPT} END)::UTINYINT AS reason FROM parsed)
        SELECT reason, CASE WHEN reason = 0 THEN CASE {unreadable} {rounded} END END AS problem,
            item, {", ".join(columns)}
        FROM judged"""


def _decimal(text: str) -> str:
    return f"try_cast(replace(replace({text}, ',', '.'), '\u2212', '-') AS DOUBLE)"


def _whole_number(text: str) -> str:
    """Returns SQL that reads a count. Three digits after a mark are thousands, and (5) and 5- mean -5."""
    signed = f"regexp_replace({text}, '^\\((.*)\\)$|^(.*)-$', '-\\1\\2')"
    grouped = r"'[-+\x{2212}]?[1-9]\d{0,2}([,.''\x{2019} \x{a0}\x{202f}]\d{3})+([.,]\d\d?)?'"
    marks = r"'[,.''\x{2019} \x{a0}\x{202f}](\d{3})'"
    ungrouped = f"regexp_replace({signed}, {marks}, '\\1', 'g')"
    return f"""CASE WHEN regexp_full_match({text}, '-?\\d+') THEN try_cast({text} AS DOUBLE)
        WHEN regexp_full_match({signed}, {grouped}) THEN {_decimal(ungrouped)}
        ELSE {_decimal(signed)} END"""


def _wanted(source: SourceTable, filters: tuple[str, ...]) -> str:
    conditions = ["true"]
    for text in filters:
        match = re.fullmatch(r"\s*(.+?)\s*(!=|>=|<=|=|>|<)\s*(.*?)\s*", text, re.DOTALL)
        if not match:
            raise InputError(f"--where takes COLUMN=VALUE, with =, !=, <, <=, > or >=, not {quoted(text)}")
        name, operator, value = match.groups()
        cell = next(
            (cell for own, cell in zip(source.names, source.cells, strict=True) if plain(own) == plain(name)), None
        )
        if cell is None:
            raise InputError(f"--where: {source.where} has no column {quoted(name)}; it has: {', '.join(source.names)}")
        if operator in ("=", "!="):
            conditions.append(f"coalesce({cell}, '') {'NOT' * (operator == '!=')} IN {literals(value.split('|'))}")
        elif re.fullmatch(r"-?\d+(\.\d+)?", value):
            conditions.append(f"coalesce({_decimal(cell)} {operator} {value}, false)")
        else:
            raise InputError(f"--where: {operator} compares numbers, and {quoted(value)} is none; for times use --days")
    return " AND ".join(conditions)
