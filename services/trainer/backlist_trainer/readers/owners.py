"""Settles whose each event is: guests are no user, a visitor stands in for a missing user, and an order has one."""

from backlist_trainer.readers.drops import Reason
from backlist_trainer.readers.options import ReadReport
from backlist_trainer.readers.sql import Workspace, literal, literals

_GUESTS = ("-1", "guest", "anonymous", "unknown")
# User 0 is a real one in many data sets. As all guests it has the most events, and this many times the median.
_GUEST_FACTOR = 3


def complete_orders(space: Workspace, stored: list[str]) -> None:
    """Gives an order's later lines what only its first line says: the customer, the time, the status and its end."""
    blank = [f'"{name}" IS NULL' for name in ("user", "status") if name in stored]
    reversed_orders = f"SELECT session FROM events WHERE reason = {Reason.REVERSED}"
    if blank:
        space.run(
            f"""UPDATE events SET reason = {Reason.REVERSED}
            WHERE reason = {Reason.KEPT} AND {" AND ".join(blank)} AND session IN ({reversed_orders})"""
        )
    for name in (f'"{name}"' for name in ("user", "time", "status") if name in stored):
        if space.run(f"SELECT 1 FROM events WHERE {name} IS NULL AND reason = {Reason.KEPT} LIMIT 1"):
            space.run(
                f"""UPDATE events SET {name} = orders.value
                FROM (SELECT session AS own, arg_min({name}, rowid) AS value FROM events GROUP BY ALL) orders
                WHERE {name} IS NULL AND session = own AND orders.value IS NOT NULL"""
            )


def settle_users(space: Workspace, stored: list[str], report: ReadReport) -> None:
    """Takes their user from guests' events, and gives those without a user their visitor's."""
    kept = f"events WHERE reason = {Reason.KEPT}"
    is_suspect = f'strlen("user") < 10 AND lower("user") IN {literals(["0", *_GUESTS])}'
    for user, count in space.run(f'SELECT "user", count(*) FROM {kept} AND {is_suspect} GROUP BY ALL'):
        sizes = f"""SELECT count(*) AS size FROM {kept} AND "user" <> '0' GROUP BY "user" """
        if user != "0" or space.one(
            f"SELECT coalesce({count} > max(size) AND {count} >= {_GUEST_FACTOR} * median(size), false) FROM ({sizes})"
        ):
            space.run(f'UPDATE events SET "user" = NULL WHERE "user" = {literal(user)}')
            report.note(f"the user {user!r} has {count:,} events and looks like all guests, who count as no user")
    if "visitor" in stored:
        users = 'SELECT visitor AS own, arg_min("user", rowid) AS value FROM events GROUP BY ALL'
        changed = space.one(
            f'UPDATE events SET "user" = coalesce(value, own) FROM ({users}) WHERE "user" IS NULL AND visitor = own'
        )
        if changed:
            report.note(f"{changed:,} events have no user, and belong to their visitor or to whoever that signed in as")
