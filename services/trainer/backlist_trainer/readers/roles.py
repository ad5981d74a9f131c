"""Which column is which: by its usual name, or as the user says."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from backlist.errors import InputError, quoted


def _with_id(nouns: str) -> str:
    return " ".join(noun + suffix for noun in nouns.split() for suffix in ("id", "no", "number", "code", "key"))


_ITEM_NOUNS = "item product movie article book song track video content game recipe news page business anime"
_USER_NOUNS = "user customer visitor member client reviewer account profile shopper buyer cust"

# For each role, tiers of names. A later tier counts only if no column has a name of an earlier one.
_ITEM = [
    f"{_with_id(_ITEM_NOUNS)} stockcode sku skuid isbn asin iid aid",
    f"{_with_id('artist variant')} parentasin ean upc gtin",
    f"{_ITEM_NOUNS} artist",
]
_USER = [f"{_with_id(_USER_NOUNS)} uid", f"{_USER_NOUNS} username userpseudoid"]
_NAME = ["itemname productname itemtitle producttitle movietitle booktitle", "title", "name", "description"]
_BASKET = _with_id("invoice order basket transaction receipt bill cart")

_EVENT_NAMES = {
    "item": _ITEM,
    "user": _USER,
    "session": [f"{_with_id('session visit')} session sid usersession"],
    "basket": [f"{_BASKET} invoice basket"],
    "time": [
        "timestamp time datetime ts eventtime eventtimestamp eventdatetime unixtime unixreviewtime epoch "
        "timestampms tsms timems createdat occurredat clicktime clicktimestamp ratedat ordertime purchasetime"
    ],
    "date": ["date eventdate invoicedate orderdate purchasedate transactiondate ratingdate reviewdate tdat day"],
    "position": ["position timeframe sequence seq step eventindex addtocartorder"],
    "rating": ["rating bookrating movierating userrating ratings stars starrating", "score overall"],
    "event": ["event eventtype eventname action actiontype behavior behaviortype behaviour interactiontype", "type"],
    "quantity": ["quantity qty units"],
    "count": ["count plays playcount listencount viewcount weight"],
    "name": _NAME,
}


@dataclass(frozen=True)
class FileKind:
    """Says which roles the columns of a kind of file can have, and by which names they are recognised."""

    key: str  # The role that it must have.
    names: dict[str, list[str]]
    option: str
    example: str

    def knows(self, column: str, role: str) -> bool:
        """Returns whether this is a usual name for a column of the role."""
        return any(plain(column) in tier.split() for tier in self.names.get(role, []))


EVENTS = FileKind("item", _EVENT_NAMES, "--columns", "user,item,rating,time")
ITEMS = FileKind("item", {"item": [*_ITEM, "id"], "name": _NAME}, "--item-columns", "item,name,genres")
USERS = FileKind("user", {"user": [*_USER, "id"]}, "--user-columns", "user,age,gender")


def plain(name: str) -> str:
    """Returns a name without its case, its punctuation and RecBole's type."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().lower())


def tidy(names: Sequence[str]) -> list[str]:
    """Returns column names with single spaces, and with a numbered name for each blank one."""
    return [" ".join(name.split()) or f"column_{number}" for number, name in enumerate(names, 1)]


@dataclass(frozen=True)
class ColumnChoice:
    """Holds the value of `--columns`: `item=SKU,user=3`, or a name for each column of a file without a header."""

    kind: FileKind
    by_role: dict[str, str]
    in_order: list[str]

    @classmethod
    def parse(cls, kind: FileKind, text: str | None) -> ColumnChoice:
        """Reads the option's text, or raises an `InputError` that lists the roles."""
        parts = [part.strip() for part in text.split(",")] if text else []
        if not any("=" in part for part in parts):
            return cls(kind, {}, ["" if part in ("-", "_") else part for part in parts])
        by_role = {}
        for part in parts:
            name, equals, column = (piece.strip() for piece in part.partition("="))
            role = next((role for role in kind.names if role == name.lower() or kind.knows(name, role)), None)
            if role is None or not equals:
                roles = ", ".join(kind.names)
                raise InputError(f"{kind.option} takes ROLE=COLUMN, not {quoted(part)}; the roles are: {roles}")
            by_role[role] = column
        return cls(kind, by_role, [])

    @property
    def needs_no_header(self) -> bool:
        """Whether the user has given the columns by position."""
        return bool(self.in_order) or self.by_role.get(self.kind.key, "").isdigit()

    def names_key(self, cells: Sequence[str]) -> bool:
        """Returns whether these cells name the key column, and so are a header."""
        given = self.by_role.get(self.kind.key, "")
        if given and not given.isdigit():
            return plain(given) in map(plain, cells)
        # Where the key is given by number, a column of another role may be given by name.
        named = {plain(column) for column in self.by_role.values() if given and column and not column.isdigit()}
        return any(plain(cell) in named or self.kind.knows(cell, self.kind.key) for cell in cells)

    def rename(self, names: list[str], where: str) -> list[str]:
        """Returns the names that the user gave in order, or else the file's own."""
        if len(self.in_order) > len(names):
            raise InputError(f"{self.kind.option} names {len(self.in_order)} columns, and {where} has {len(names)}")
        return tidy([*self.in_order, *[""] * (len(names) - len(self.in_order))]) if self.in_order else names

    def assign(self, names: list[str], where: str, preview: str) -> dict[str, int]:
        """Returns each role's column, counted from 0."""
        roles = {role: self._find(column, names, where) for role, column in self.by_role.items() if column}
        for role, tiers in self.kind.names.items():
            if role in self.by_role or _RIVALS.get(role) in self.by_role:
                continue
            free = {at: plain(name) for at, name in enumerate(names) if at not in roles.values()}
            matches = ([at for at, name in free.items() if name in tier.split()] for tier in tiers)
            found = next(filter(None, matches), [])
            if len(found) > 1 and role != "name":
                choices = " or ".join(f"{self.kind.option} {role}={self._handle(at, names)}" for at in found)
                raise InputError(
                    f"{where} has {len(found)} columns that could be the {role}: pass {choices}\n{preview}"
                )
            if found:
                roles[role] = found[0]
        if self.kind.key not in roles:
            raise self.no_key(where, preview)
        return roles

    def no_key(self, where: str, preview: str) -> InputError:
        """Returns the error for a file that lacks its key column."""
        key, option = self.kind.key, self.kind.option
        if given := self.by_role.get(key):
            return InputError(f"{where} has no column {quoted(given)}\n{preview}")
        return InputError(
            f"{where} has no {key} column that I know by name. Name it with {option} {key}=COLUMN or, "
            f"if the file has no header, name the columns in order, as in {option} {self.kind.example}\n{preview}"
        )

    def _find(self, column: str, names: list[str], where: str) -> int:
        if column.isdigit() and 1 <= int(column) <= len(names):
            return int(column) - 1
        for same in (str.__eq__, lambda one, other: plain(one) == plain(other)):
            for at, name in enumerate(names):
                if same(name, column):
                    return at
        raise InputError(f"{where} has no column {quoted(column)}; it has: {', '.join(names)}")

    @staticmethod
    def _handle(at: int, names: list[str]) -> str:
        return names[at] if names.count(names[at]) == 1 and names[at].isidentifier() else str(at + 1)


# Naming one of a pair rules out the other.
_RIVALS = {"session": "basket", "basket": "session", "time": "date", "date": "time"}
