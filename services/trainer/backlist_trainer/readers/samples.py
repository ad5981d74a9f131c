"""What a column's first values look like, by which its role is chosen."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property

from backlist_trainer.readers.event_types import known_treatment
from backlist_trainer.readers.sql import MISSING

TRUE, FALSE = ("1", "1.0", "true", "t", "yes", "y"), ("0", "0.0", "0.00", "-1", "false", "f", "no", "n")

# Where more of the rows are returned than this, a return is what should happen, as with loans.
MOST_REVERSED = 0.8
_TESTED_VALUES, _MOST_TYPES = 500, 50
_DAY, _MONTH, _YEAR = "(0?[1-9]|[12][0-9]|3[01])", "(0?[1-9]|1[0-2])", "(19|20)[0-9][0-9]"
_NAMED = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = r"\d\d?:\d\d[\d:.]*\s?([ap]m)?"
_DATE = (
    rf"([a-z]+,? )?({_YEAR}[-/.]{_MONTH}[-/.]{_DAY}|{_DAY}[-/.]{_DAY}[-/.]{_YEAR}|{_DAY}/{_DAY}/\d\d"
    rf"|{_DAY}[-/ ]{_NAMED}[-/ ]\d\d(\d\d)?|{_NAMED} {_DAY}(,? {_YEAR}|(?= \d\d:)))((,? |t){_CLOCK}.*)?"
)
_EPOCH = r"(9|1\d|2[01])\d{8}(\d{3}){0,3}(\.\d+)?"  # From 1998 to 2039, in seconds or finer.


def plain(name: str) -> str:
    """Returns a name without its case, its punctuation and RecBole's type."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().lower())


def spellings(name: str) -> set[str]:
    """Returns the plain names by which a column is known. A nested field also goes by the end of its path."""
    *parents, leaf = map(plain, name.split("."))
    return {plain(name), *([leaf, parents[-1] + leaf, parents[-1].removesuffix("s") + leaf] if parents else [])}


class Column:
    """Holds a column's name, and its cells in a sample of the rows."""

    def __init__(self, name: str, cells: Sequence[str | None], is_empty: Callable[[], bool] = lambda: True) -> None:
        """`is_empty` looks at the whole column. It is asked only if the sample has rows and no value."""
        self.name, self.spellings, self._cells, self._is_empty = name, spellings(name), cells, is_empty

    @cached_property
    def cells(self) -> list[str | None]:
        """Each row's value, or None."""
        return [None if cell is None or cell.lower() in MISSING else cell for cell in self._cells]

    @cached_property
    def values(self) -> list[str]:
        """The values that are there."""
        return [cell for cell in self.cells if cell is not None]

    @cached_property
    def distinct(self) -> list[str]:
        """Each of those once."""
        return list(dict.fromkeys(self.values))

    @property
    def filled(self) -> float:
        """The share of the rows that have a value."""
        return len(self.values) / len(self.cells) if self.cells else 1.0

    @cached_property
    def is_empty(self) -> bool:
        """Whether no row at all has a value."""
        return not self.filled and self._is_empty()

    def matches(self, pattern: str, share: float = 0.8) -> bool:
        """Says whether there are values, and at least this share of them fit the pattern."""
        tested = self.values[:: len(self.values) // _TESTED_VALUES + 1]
        return bool(tested) and sum(bool(re.fullmatch(pattern, one[:100].lower())) for one in tested) >= share * len(
            tested
        )

    def is_named(self, pattern: str) -> bool:
        """Says whether its name has this pattern, with its words in lower case and a space between them."""
        return bool(
            re.search(pattern, " ".join(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", self.name).lower())))
        )

    def follows(self, other: Column) -> bool | None:
        """Says whether the other column's value nearly always decides this one's, or None if none of those repeats."""
        firsts: dict[str, str] = {}
        same = []
        for own, key in zip(self.cells, other.cells, strict=True):
            if own is not None and key is not None:
                same += [firsts[key] == own] if key in firsts else []
                firsts.setdefault(key, own)
        return sum(same) >= 0.6 * len(same) if same else None

    @property
    def has_whole_numbers(self) -> bool:
        """Whether all values are whole numbers, which pandas writes as 123.0 once their column has a gap."""
        return all(re.fullmatch(r"-?\d+(\.0)?|\d[.,]\d+E\+\d+", value) for value in self.distinct)

    @property
    def is_flag(self) -> bool:
        """Whether it says only yes or no."""
        return all(value.lower() in (*TRUE, *FALSE) for value in self.distinct)

    @cached_property
    def has_dates(self) -> bool:
        """Whether it holds written dates, or numbers that could be times under a name that says so."""
        is_numeric = self.matches(rf"{_EPOCH}|{_YEAR}[01]\d[0-3]\d(\d{{6}})?")
        return self.matches(_DATE) or (is_numeric and self.is_named(r"time|date|stamp|epoch|\b(ts|dt|at|on|when)\b"))

    @property
    def has_epochs(self) -> bool:
        """Whether it holds numbers that could be seconds since 1970, or finer."""
        return self.matches(_EPOCH, 1)

    @property
    def has_clocks(self) -> bool:
        """Whether it holds times of day without dates."""
        return self.matches(_CLOCK)

    @property
    def is_finer_than_days(self) -> bool:
        """Whether its times have a clock, and that is not always midnight."""
        return self.matches(rf"{_EPOCH}|\d{{14}}|\d{{5}}[.,]\d+|.*(?<![\d:+-])(?!00?:00(?!:[1-5]))\d\d?:\d\d.*", 0.5)

    @cached_property
    def treatments(self) -> set[str]:
        """What its values would mean as event types or statuses. It is empty unless most say something."""
        if len(self.distinct) > _MOST_TYPES or not self.matches(".{1,40}"):
            return set()
        known = [own for own in map(known_treatment, self.values) if own]
        return set(known) if 2 * len(known) > len(self.values) else set()

    @property
    def has_reversals(self) -> bool:
        """Whether it has few values, and some rows but not nearly all have one that would show no interest."""
        ignored = (
            sum(known_treatment(one) == "ignore" for one in self.values) if len(self.distinct) <= _MOST_TYPES else 0
        )
        return 0 < ignored <= MOST_REVERSED * len(self.cells)
