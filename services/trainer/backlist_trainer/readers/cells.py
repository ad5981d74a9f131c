"""SQL that reads numbers as people write them, and that applies `--where`."""

import re

from backlist.errors import InputError, quoted
from backlist_trainer.readers.formats import SourceTable
from backlist_trainer.readers.samples import plain
from backlist_trainer.readers.sql import literals

# The digits and the point that East Asian keyboards type.
_FULL_WIDTH = "".join(map(chr, [*range(0xFF10, 0xFF1A), 0xFF0E]))


def decimal(text: str) -> str:
    """Returns SQL that reads a number with a decimal point or comma."""
    written, meant = ",\u2212" + _FULL_WIDTH, ".-0123456789."
    return f"coalesce(try_cast({text} AS DOUBLE), try_cast(translate({text}, '{written}', '{meant}') AS DOUBLE))"


def whole_number(text: str) -> str:
    """Returns SQL that reads a count. Three digits after a mark are thousands, and (5) and 5- mean -5."""
    signed = f"regexp_replace({text}, '^\\((.*)\\)$|^(.*)-$', '-\\1\\2')"
    grouped = r"'[-+\x{2212}]?[1-9]\d{0,2}([,.''\x{2019} \x{a0}\x{202f}]\d{3})+([.,]\d\d?)?'"
    marks = r"'[,.''\x{2019} \x{a0}\x{202f}](\d{3})'"
    ungrouped = f"regexp_replace({signed}, {marks}, '\\1', 'g')"
    return f"""CASE WHEN regexp_full_match({text}, '-?\\d+') THEN try_cast({text} AS DOUBLE)
        WHEN regexp_full_match({signed}, {grouped}) THEN {decimal(ungrouped)}
        ELSE {decimal(signed)} END"""


def wanted(source: SourceTable, filters: tuple[str, ...]) -> str:
    """Returns SQL for whether a row passes every `--where`."""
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
        elif re.fullmatch(r"-?[0-9]{1,30}(\.[0-9]{1,30})?", value):
            conditions.append(f"coalesce({decimal(cell)} {operator} {value}::DOUBLE, false)")
        else:
            raise InputError(f"--where: {operator} compares numbers, and {quoted(value)} is none; for times use --days")
    return " AND ".join(conditions)
