"""Gives each column its role: as the user says, or else by the table of roles."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from backlist.errors import InputError, quoted
from backlist_trainer.readers.options import ReadReport
from backlist_trainer.readers.roles import ANY, EVENTS, FileKind
from backlist_trainer.readers.samples import Column, plain

# Naming one of these rules out the others, unless they are named too.
_RIVALS = ({"session", "basket"}, {"time", "date"}, {"user", "visitor"})
# Any of several equally good columns will do for these.
_TAKES_THE_FIRST = ("name", "visitor", "date", "label", "status", "reversal")


class KnownIds(NamedTuple):
    """Gives the ids that a file's key column should hold, where another file or a model has them."""

    find: Callable[[], Collection[str]]  # It is called only where that could decide something.
    must_match: bool = False  # Whether a file that has none of them is of no use.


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
            role = (
                name.lower()
                if name.lower() in kind.rules
                else next((own for own in kind.rules if kind.knows(name, own)), None)
            )
            if role is None or not equals:
                roles = ", ".join(kind.rules)
                raise InputError(f"{kind.option} takes ROLE=COLUMN, not {quoted(part)}; the roles are: {roles}")
            by_role[role] = column
        return cls(kind, by_role, [])

    @property
    def needs_no_header(self) -> bool:
        """Whether the user has given the columns by position."""
        return bool(self.in_order) or self.by_role.get(self.kind.key, "").isdecimal()

    def is_key(self, name: str) -> bool:
        """Returns whether a column of this name could be the key."""
        given = self.by_role.get(self.kind.key)
        return plain(given) == plain(name) if given else self.kind.knows(name, self.kind.key)

    def names_key(self, cells: Sequence[str]) -> bool:
        """Returns whether these cells name the key column, and so are a header."""
        if not self.by_role.get(self.kind.key, "").isdecimal():
            return any(map(self.is_key, cells))
        # Where the key is given by number, a column of another role may be given by name.
        named = {plain(column) for column in self.by_role.values() if column and not column.isdecimal()}
        return any(plain(cell) in named or self.kind.knows(cell, self.kind.key) for cell in cells)

    def rename(self, names: list[str], where: str) -> list[str]:
        """Returns the names that the user gave in order, or else the file's own."""
        if len(self.in_order) > len(names):
            raise InputError(f"{self.kind.option} names {len(self.in_order)} columns, and {where} has {len(names)}")
        return tidy([*self.in_order, *[""] * (len(names) - len(self.in_order))]) if self.in_order else names

    def no_key(self, where: str, preview: str) -> InputError:
        """Returns the error for a file that lacks its key column."""
        key, option = self.kind.key, self.kind.option
        if given := self.by_role.get(key):
            return InputError(f"{where} has no column {quoted(given)}\n{preview}")
        matrix = " A matrix of users by items must first be turned into one row for each event." * (self.kind is EVENTS)
        return InputError(
            f"{where} has no {key} column that I know by name. Name it with {option} {key}=COLUMN or, if the file has "
            f"no header, name the columns in order, as in {option} {self.kind.example}.{matrix}\n{preview}"
        )

    def find(self, column: str, names: list[str], where: str) -> int:
        """Returns the place of a column that the user has given by name or by number."""
        if column.isdecimal() and len(column) < 9 and 1 <= int(column) <= len(names):
            return int(column) - 1
        for same in (str.__eq__, lambda one, other: plain(one) == plain(other)):
            for at, name in enumerate(names):
                if same(name, column):
                    return at
        raise InputError(f"{where} has no column {quoted(column)}; it has: {', '.join(names)}")


@dataclass
class Assigner:
    """Chooses the roles of one layout of columns."""

    choice: ColumnChoice
    columns: list[Column]
    where: str
    preview: str
    report: ReadReport
    known_ids: KnownIds | None = None

    def roles(self) -> dict[str, int]:
        """Returns each role's column, counted from 0."""
        choice, given, names = self.choice, self.choice.by_role, [column.name for column in self.columns]
        roles = {role: choice.find(column, names, self.where) for role, column in given.items() if column}
        settled = given.keys() | {role for rivals in _RIVALS if rivals & given.keys() for role in rivals}
        if "time" in given and "time" in roles and self.columns[roles["time"]].has_clocks:
            settled -= {"date"} - given.keys()
        for role in choice.kind.rules:
            if role not in settled and (at := self._best(role, roles)) is not None:
                roles[role] = at
            if choice.kind.key not in roles:
                raise choice.no_key(self.where, self.preview)
        for role, lone in (("user", "visitor"), ("time", "date")):
            if role not in roles and lone in roles:
                roles[role] = roles.pop(lone)
        return roles

    def candidates(self, role: str, roles: dict[str, int]) -> dict[int, int]:
        """Returns the free columns that could have a role, each with the number of the first rule that it fits."""
        taken, found = {role: self.columns[at] for role, at in roles.items()}, {}
        for number, rule in reversed(list(enumerate(self.choice.kind.rules[role]))):
            for at, column in enumerate(self.columns):
                is_named = rule.names == ANY or not column.spellings.isdisjoint(rule.names.split())
                # A name that the user gave in order is meant as it stands.
                is_given = bool(self.choice.in_order) and column.name == role
                if is_named and at not in roles.values() and (is_given or rule.fits(column, taken)):
                    found[at] = number
        return dict(sorted(found.items()))

    def _best(self, role: str, roles: dict[str, int]) -> int | None:
        found, is_key = self.candidates(role, roles), role == self.choice.kind.key
        # A key is kept even if it seems empty, since `NA` is an item and an error says more than no column.
        found = {at: rule for at, rule in found.items() if not self.columns[at].is_empty} or (found if is_key else {})
        if is_key and self.known_ids and (matching := self._matching(found)) is not None:
            return matching
        if not found:
            return None
        fullest = max(self.columns[at].filled for at in found)
        ranks = {
            at: self._rank(role, self.columns[at], rule)
            for at, rule in found.items()
            if role == "reversal" or 2 * self.columns[at].filled >= fullest
        }
        best, *equals = [at for at in ranks if ranks[at] == min(ranks.values())]
        if equals and role not in (*_TAKES_THE_FIRST, "time"):
            raise self._unclear(role, [best, *equals])
        if len(found) > 1 and role in ("item", "user", "time"):
            others = ", ".join(self.columns[at].name for at in found if at != best)
            self.report.note(
                f"the {role} is {self.columns[best].name}, and not {others}; "
                f"{self.choice.kind.option} {role}=COLUMN changes that"
            )
        return best

    def _rank(self, role: str, column: Column, rule: int) -> tuple[bool, int, int]:
        """The finer of two times wins, and a field wins over one that is nested deeper."""
        is_worse = (role == "time" and not column.is_finer_than_days) or (
            role == "reversal" and column.is_flag and column.matches("0|false|no", 1)
        )
        return is_worse, rule, column.name.count(".")

    def _matching(self, found: dict[int, int]) -> int | None:
        """Returns the column whose ids are clearly the known ones, if that decides anything."""
        assert self.known_ids is not None
        if len(found) < 2 and not self.known_ids.must_match:
            return None
        known = self.known_ids.find()

        def hits(at: int) -> int:
            return sum(value in known or value.removesuffix(".0") in known for value in self.columns[at].values)

        counts = {at: hits(at) for at in sorted(found, key=found.__getitem__)}
        if not any(counts.values()) and self.known_ids.must_match:
            # Small numbers match by chance, so a column with another name must hold only ids, and mostly these.
            others = (
                at
                for at, own in enumerate(self.columns)
                if len(own.distinct) == len(own.cells) and not own.is_named("^column|index|^unnamed")
            )
            counts = {
                at: count for at in others if 2 * (count := hits(at)) > min(len(known), len(self.columns[at].cells))
            }
        elif not any(counts.values()) and self.choice.kind is not EVENTS:
            raise self._unclear(self.choice.kind.key, list(found))
        most = max(counts.values(), default=0)
        return next((at for at, count in counts.items() if most and count >= 0.9 * most), None)

    def _unclear(self, role: str, places: list[int]) -> InputError:
        choices = " or ".join(f"{self.choice.kind.option} {role}={self._handle(at)}" for at in places)
        return InputError(
            f"{self.where} has {len(places)} columns that could be the {role}: pass {choices}\n{self.preview}"
        )

    def _handle(self, at: int) -> str:
        names = [column.name for column in self.columns]
        return names[at] if names.count(names[at]) == 1 and not {",", "="} & set(names[at]) else str(at + 1)


def warn_of_unused(
    columns: Sequence[Column], roles: dict[str, int], declined: Collection[str], report: ReadReport
) -> None:
    """Warns of a log's unused columns that look like a time, an event type or a quantity, unless the user knows."""
    for at, column in enumerate(columns):
        is_quantity = column.is_named(r"qty|quant|\bunits\b|pieces|amount|menge|anzahl") and column.matches(
            r"-?\d(\.0)?"
        )
        likenesses = {
            "time": (
                "a time",
                column.has_dates or (column.has_epochs and not column.is_named(r"id\b|number|code|phone")),
            ),
            "event": ("an event type", bool(column.treatments) and len(column.distinct) > 1),
            "status": (
                "a status with returns or removals",
                column.has_reversals and not column.is_named("name|title|url|page"),
            ),
            "quantity": ("a quantity", is_quantity),
        }
        for role, (words, is_like) in likenesses.items():
            if is_like and at not in roles.values() and role not in roles and role not in declined:
                report.warn(
                    f"the column {column.name} looks like {words}, and is not used: "
                    f"pass --columns '{role}={column.name}' to use it, or --columns {role}= to say that there is none"
                )
                break
