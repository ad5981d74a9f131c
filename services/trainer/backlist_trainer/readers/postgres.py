"""Copies a PostgreSQL query's rows to a CSV file. The URL's password appears in no message."""

import re
from pathlib import Path

from backlist.errors import InputError, UnavailableError
from backlist_trainer.readers.locations import File

_SCHEME = re.compile(r"postgres(ql)?(\+\w+)?://")
_CONNECT_SECONDS = 10


def is_database(location: str) -> bool:
    """Says whether a location is a PostgreSQL URL."""
    return bool(_SCHEME.match(location))


def copied_rows(url: str, query: str | None, option: str, copy: Path) -> File:
    """Runs the query in a read-only transaction. `option` is the one that gives it."""
    try:
        import psycopg
    except ModuleNotFoundError:
        raise InputError("reading PostgreSQL needs Backlist's extra for it, backlist[postgres]") from None
    url = _SCHEME.sub("postgresql://", url, 1)
    # libpq's own messages quote the parts of a malformed URL, among which the password may be.
    try:
        fields = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error, UnicodeError:
        fields = None
    if fields is None or url.count("@") > 1 or "/" in url.removeprefix("postgresql://").rpartition("@")[0]:
        raise InputError("the PostgreSQL URL is malformed: percent-encode any @, /, % or ? in its password")
    where = f"postgresql://{fields.get('host', '')}/{fields.get('dbname', '')}"
    if not query:
        raise InputError(f"{where} needs a query: pass {option} 'SELECT ...'")
    try:
        settings = {"connect_timeout": _CONNECT_SECONDS, **fields, "client_encoding": "UTF8"}
        with psycopg.connect(psycopg.conninfo.make_conninfo("", **settings)) as connection, copy.open("wb") as target:
            connection.execute("SET TRANSACTION READ ONLY; SET TIME ZONE 'UTC'; SET DateStyle = ISO")
            statement = f"COPY (\n{query.strip().rstrip(';')}\n) TO STDOUT (FORMAT csv, HEADER)"
            with connection.cursor().copy(statement.encode()) as rows:
                target.writelines(rows)
    except psycopg.Error as error:
        kind = UnavailableError if isinstance(error, psycopg.OperationalError) else InputError
        raise kind(f"cannot read {where}: {str(error).partition(chr(10))[0]}") from None
    return File(copy, where)
