"""Recognises lists of ids in text: in a column's cells, or as a file with one basket on each line."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal

from backlist_trainer.readers.samples import Column
from backlist_trainer.readers.sql import literal

# Joins the values of a typed list, which may themselves hold any ordinary separator.
LIST_SEPARATOR = "\x1f"
_BRACKETED = r"(?s)\[.*\]|\{.*\}"
_QUOTES, _ELEMENT = "\"'", r""""[^"]*"|'[^']*'|[^\s,\[\]{}]+"""
_TESTED_CELLS = 2000


def bracketed_list(column: Column, cell: str) -> str | None:
    """Returns SQL for each cell's list, if the cells hold lists as JSON, Python or PostgreSQL write them."""
    values = column.values[:_TESTED_CELLS]
    # A GUID may stand in braces too, and a JSON object has a colon.
    are_lists = all(re.fullmatch(_BRACKETED, one) and '":' not in one for one in values)
    if not (are_lists and any(one[0] == "[" or "," in one for one in values)):
        return None
    return f"list_transform(regexp_extract_all({cell}, {literal(_ELEMENT)}), lambda one: trim(one, {literal(_QUOTES)}))"


def separated_ids(column: Column, cell: str) -> str | None:
    """Returns SQL for each cell's list, if the cells hold several ids with a separator between them."""
    for separator in "|;, ":
        rows = [[piece.strip() for piece in one.split(separator)] for one in column.values[:_TESTED_CELLS]]
        # Words change places in names too, so ids between spaces must have digits.
        are_ids = separator != " " or all(re.search(r"\d", piece) for row in rows for piece in row)
        if 3 * sum(len(row) > 1 for row in rows) >= len(rows) > 0 and are_ids and _are_interchangeable(rows):
            return f"list_transform(string_split({cell}, {literal(separator)}), lambda one: trim(one))"
    return None


def owner_of_lines(rows: Sequence[list[str]]) -> Literal["basket", "user"] | None:
    """Says whether lines with no header are baskets, or each a user's id and their items, or neither."""
    if len(rows) < 2 or max(Counter(map(len, rows)).values()) > 0.9 * len(rows) or not _are_interchangeable(rows):
        return None
    firsts, rest = [row[0] for row in rows], {piece for row in rows for piece in row[1:]}
    are_numbered = all(map(str.isdecimal, firsts)) and firsts == sorted(firsts, key=lambda one: (len(one), one))
    if len(set(firsts)) == len(firsts) and (are_numbered or rest.isdisjoint(firsts)):
        return "user"
    return None if rest.isdisjoint(firsts) else "basket"


def _are_interchangeable(rows: Sequence[list[str]]) -> bool:
    """An id turns up in different places of lists. The parts of a composite id, such as `shirt|XL`, keep theirs."""
    places, counts = defaultdict(set), Counter(piece for row in set(map(tuple, rows)) for piece in row)
    for row in rows:
        for place, piece in enumerate(row):
            places[piece].add(place)
    repeated = [piece for piece, count in counts.items() if count > 1]
    return 2 * sum(len(places[piece]) > 1 for piece in repeated) > len(repeated)
