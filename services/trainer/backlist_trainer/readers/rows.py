"""Turns the rows of event files into one typed table, `events`, in which each row has its `Reason`."""

from bisect import bisect_right
from dataclasses import dataclass, field

from backlist.errors import InputError, quoted
from backlist_trainer.readers.cells import decimal, wanted, whole_number
from backlist_trainer.readers.columns import ColumnChoice, KnownIds, warn_of_unused
from backlist_trainer.readers.drops import Reason, tolerate
from backlist_trainer.readers.formats import SourceTable, whole_number_id
from backlist_trainer.readers.lists import LIST_SEPARATOR, bracketed_list, separated_ids
from backlist_trainer.readers.options import ReadOptions, ReadReport
from backlist_trainer.readers.roles import EVENTS
from backlist_trainer.readers.samples import FALSE, Column
from backlist_trainer.readers.sources import Data, open_sources
from backlist_trainer.readers.sql import Workspace, is_missing, literal, literals
from backlist_trainer.readers.times import check_format, quick_seconds

# What programs write for no item. `NA` is not among them, since it can be a product.
_NO_ITEMS = ("(not set)", "(none)", "undefined", "NULL", "nan", "NaN", "<NA>", "#N/A", "\\N")
_OWNERS = {"user", "session", "basket"}
# The roles that a list can give for each of its items.
_PER_ITEM = ("item", "time", "event", "rating", "quantity", "position", "label", "name")
_PROBLEMS = {
    Reason.MALFORMED: "the row has more cells than the header, or is no valid JSON",
    Reason.LOST_DIGITS: "the id {} has lost digits in a spreadsheet: export the column as text",
    Reason.NO_NUMBER: "the {role} {} is not a number",
}


@dataclass
class EventRows:
    """Describes the table `events` of a workspace."""

    roles: set[str]
    _starts: list[int] = field(default_factory=list)
    _sources: list[SourceTable] = field(default_factory=list)

    def add(self, source: SourceTable, start: int) -> None:
        """Records that a file's rows begin at `start`."""
        self._starts.append(start)
        self._sources.append(source)

    def locate(self, row: int) -> str:
        """Returns the file and the line of a row, for a message."""
        at = bisect_right(self._starts, row) - 1
        return f"{self._sources[at].where}, row {row - self._starts[at] + self._sources[at].first_line}"


def load_rows(
    data: Data, space: Workspace, options: ReadOptions, report: ReadReport, known_ids: KnownIds | None
) -> EventRows:
    """Loads every event file into the table, and checks its ids and numbers."""
    check_format(space, options.time_format)
    sources, choice = (
        open_sources(data, space, EVENTS, options, report, known_ids),
        ColumnChoice.parse(EVENTS, options.columns),
    )
    for number, source in enumerate(sources):
        _explode_lists(source, number, report)
        _settle_roles(source, choice)
        warn_of_unused(source.sample, source.roles, choice.by_role, report)
        role_of = {at: role for role, at in source.roles.items()}
        report.columns |= {name: role_of.get(at) for at, name in enumerate(source.names)}
    rows, start = EventRows({role for source in sources for role in source.roles}), 0
    for number, source in enumerate(sources):
        if (lacking := rows.roles - source.roles.keys()) and not source.is_sparse:
            other = next(own for own in sources if lacking & own.roles.keys())
            raise InputError(
                f"only one of {other.where} and {source.where} has a column for: {', '.join(sorted(lacking))}"
            )
        rows.add(source, start)
        with source.explaining_errors():
            space.run(
                f"{'INSERT INTO events' if number else 'CREATE TABLE events AS'} {_select(source, rows.roles, options)}"
            )
        source.check_whole(
            space.one(f"SELECT count(*) FROM events WHERE rowid >= {start} AND reason = {Reason.END_MARK}")
        )
        start = space.one("SELECT count(*) FROM events")
    return rows


def check_cells(space: Workspace, rows: EventRows, report: ReadReport) -> None:
    """Refuses the log if many of its rows are malformed, or have ids or numbers that cannot be read."""
    total = space.one(f"SELECT count(*) FROM events WHERE reason <> {Reason.END_MARK}")
    bad = f"FROM events WHERE reason IN ({', '.join(map(str, _PROBLEMS))})"
    for reason, count, row, problem in space.run(
        f"SELECT reason, count(*), min(rowid), arg_min(problem, rowid) {bad} GROUP BY ALL"
    ):
        role, _, text = (problem or "").partition(" ")
        tolerate(count, total, f"{rows.locate(row)}: {_PROBLEMS[reason].format(quoted(text), role=role)}", report)


def _explode_lists(source: SourceTable, number: int, report: ReadReport) -> None:
    """Makes a row of each id where the item column holds lists. Lists beside it give each item's other values."""

    def as_list(at: int) -> str | None:
        cell = source.cells[at]
        return (
            f"string_split({cell}, {literal(LIST_SEPARATOR)})"
            if at in source.lists
            else bracketed_list(source.sample[at], cell)
        )

    at = source.roles["item"]
    if (items := as_list(at)) is None:
        if (items := separated_ids(source.sample[at], source.cells[at])) is None:
            return
        example = quoted(max(source.sample[at].values[:100], key=len))
        report.warn(
            f"the item column {source.names[at]} looks like a list of ids, such as {example}, and is read as one row "
            "for each event. If each cell is one id, name another column with --columns item=COLUMN"
        )
    lists = {
        own: found for role in _PER_ITEM if (own := source.roles.get(role)) is not None and (found := as_list(own))
    }
    lists[at] = f"CASE WHEN len({items}) > 0 THEN {items} ELSE [NULL] END"
    elements = ", ".join(f"unnest({own}) AS _value{place}" for place, own in lists.items())
    source.relation = f"(SELECT *, {elements} FROM (SELECT *, row_number() OVER () AS _row FROM {source.relation}))"
    source.cells = [f"nullif(_value{place}, '')" if place in lists else cell for place, cell in enumerate(source.cells)]
    source.cells[at], source.has_header = whole_number_id(source.cells[at]), False
    if not source.roles.keys() & _OWNERS:
        source.roles["basket"] = len(source.names)
        source.names, source.cells = [*source.names, "row"], [*source.cells, f"'{number}:' || _row"]
        source.sample = [*source.sample, Column("row", ["row"])]


def _settle_roles(source: SourceTable, choice: ColumnChoice) -> None:
    """Decides between columns that are each right on their own."""
    roles = source.roles
    # Beside sessions or event types, an order number marks only the purchases.
    has_another = "session" in roles or ("event" in roles and "user" in roles)
    if has_another and "basket" not in [*choice.by_role, *choice.in_order]:
        roles.pop("basket", None)
    if not roles.keys() & _OWNERS:
        raise InputError(
            f"{source.where} has neither a user nor a session column that I know by name: "
            f"pass --columns user=COLUMN or --columns session=COLUMN\n{source.preview}"
        )
    if "date" in roles and not source.sample[roles["time"]].has_clocks:
        raise InputError(f"{source.where} has 2 columns that could be the time: pass only one of them in --columns")


def _select(source: SourceTable, roles: set[str], options: ReadOptions) -> str:
    """Returns the query for a file's typed rows. It keeps the text of the cells that could not be read."""
    group = "basket" if "basket" in source.roles else "session"
    texts = {
        "user": source.id_cell("user"),
        "visitor": source.id_cell("visitor"),
        "session": source.id_cell(group),
        "time": " || ' ' || ".join(source.cell(role) for role in ("date", "time") if role in source.roles)
        or "NULL::VARCHAR",
        **{
            role: source.cell(role)
            for role in ("position", "rating", "quantity", "count", "event", "status", "label", "reversal", "name")
        },
    }
    cells = ", ".join(f"{cell} AS {role}_cell" for role, cell in texts.items())
    present = ", ".join(
        f"CASE WHEN NOT {is_missing(f'{role}_cell')} THEN {role}_cell END AS {role}_text" for role in texts
    )
    numbers = {role: whole_number(f"{role}_text") for role in ("position", "quantity", "count")} | {
        "rating": decimal("rating_text")
    }
    unreadable = " ".join(
        f"WHEN {role}_text IS NOT NULL AND NOT coalesce(abs({role}_number) < 1e30, false) THEN '{role} ' || {role}_text"
        for role in numbers
    )
    rounded = " ".join(
        f"WHEN contains({text}, 'E+') AND regexp_full_match({text}, '\\d([.,]\\d+)?E\\+\\d\\d') THEN 'id ' || {text}"
        for text in ("item", "user_text", "session_text")
    )
    session = (
        "session_text" if options.keep_session_ids else "CASE WHEN session_text IS NOT NULL THEN hash(session_text) END"
    )
    stored = {
        "user": 'user_text AS "user"',
        "visitor": "visitor_text AS visitor",
        "session": f"{session} AS session",
        "time": "seconds AS time, CASE WHEN seconds IS NULL THEN time_text END AS time_text",
        "position": "position_number AS position",
        "rating": "try_cast(rating_number AS FLOAT) AS rating",
        "count": "(1 + ln(greatest(coalesce(try_cast(count_number AS FLOAT), 1), 1)))::FLOAT AS plays",
        "event": "event_text AS event",
        "status": "status_text AS status",
        "name": "name_text AS name",
    }
    columns = [column for role, column in stored.items() if role in roles or (role == "session" and "basket" in roles)]
    reasons = {
        Reason.END_MARK: "is_end",
        Reason.HEADER: "is_header",
        Reason.MALFORMED: "is_malformed",
        Reason.NO_ITEM: f"item IS NULL OR item IN {literals(_NO_ITEMS)}",
        Reason.UNWANTED: "NOT wanted",
        Reason.NO_QUANTITY: "quantity_number <= 0 OR count_number <= 0",
        Reason.REVERSED: f"lower(reversal_text) NOT IN {literals(FALSE)} AND NOT starts_with(reversal_text, '0000')",
        Reason.NEGATIVE: f"lower(label_text) IN {literals(FALSE)}",
        Reason.LOST_DIGITS: "starts_with(problem, 'id ')",
        Reason.NO_NUMBER: "problem IS NOT NULL",
    }
    reason = " ".join(f"WHEN {condition} THEN {own}" for own, condition in reasons.items())
    return f"""
        WITH cells AS (
            SELECT {source.id_cell("item")} AS item, {cells}, {source.is_end_mark} AS is_end,
                {source.is_header(source.roles["item"])} AS is_header, {source.is_malformed} AS is_malformed,
                {wanted(source, options.where)} AS wanted
            FROM {source.relation}
        ), texts AS (SELECT *, {present} FROM cells
        ), parsed AS (
            SELECT *, {", ".join(f"{number} AS {role}_number" for role, number in numbers.items())},
                {quick_seconds("time_text", options.time_format)} AS seconds
            FROM texts
        ), checked AS (SELECT *, CASE {rounded} {unreadable} END AS problem FROM parsed)
        SELECT (CASE {reason} ELSE {Reason.KEPT} END)::UTINYINT AS reason, problem, item, {", ".join(columns)}
        FROM checked"""
