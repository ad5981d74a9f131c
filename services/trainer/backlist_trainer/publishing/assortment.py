"""What a shop has listed or once had, with names and attributes, whether or not a bundle has a row for it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.upkeep import Listing
from backlist.core.arrays import Array, Mask, Ragged, padded
from backlist.core.ids import UNKNOWN, rows_by_id, rows_in
from backlist.errors import InputError, quoted
from backlist_trainer.dataset.events import Table


def listing_of(bundle: Bundle) -> Listing:
    """Returns a bundle's listing. One of format 1 has none, and shows an item file only by its effects."""
    catalogue = bundle.catalogue
    has_item_file = bool(catalogue.attributes) or not catalogue.live.all()
    return bundle.listing or Listing(
        learned=len(catalogue),
        has_item_file=has_item_file,
        new_item_biases=[],
        young_item_biases=[],
        listed=catalogue.live,
        borrowing=np.zeros(len(catalogue), bool),
        waiting_ids=[],
        waiting_listed=np.empty(0, bool),
    )


@dataclass(frozen=True)
class Assortment:
    """Holds every item's row, and whether the shop lists it. A retired item keeps its row."""

    table: Table
    listed: Mask
    has_item_file: bool

    @classmethod
    def of(cls, bundle: Bundle) -> Assortment:
        """Returns a bundle's items, and then those that wait for a row."""
        catalogue, listing = bundle.catalogue, listing_of(bundle)
        own = cls(Table(catalogue.ids, catalogue.names, catalogue.attributes), listing.listed, listing.has_item_file)
        waiting = Table(listing.waiting_ids, listing.waiting_names, listing.waiting_attributes)
        return own.with_rows(waiting, waiting.attributes, listing.waiting_listed) if waiting.ids else own

    @cached_property
    def rows(self) -> dict[str, int]:
        """Each id's row."""
        return rows_by_id(self.table.ids)

    def aligned(self, ids: list[str]) -> Assortment:
        """Returns these items. One that it lacks is blank, and listed only if there is no item file."""
        listed = np.append(self.listed, not self.has_item_file)[rows_in(ids, self.rows)]
        return replace(self, table=self.table.aligned(ids), listed=listed)

    def with_ids(self, ids: Iterable[str], names: Mapping[str, str]) -> Assortment:
        """Adds the items that events have brought, with the names that those gave."""
        if not (added := [item_id for item_id in ids if item_id not in self.rows]):
            return self
        table = Table(added, list(map(names.get, added)) if names else None)
        return self.with_rows(table, (), np.full(len(added), not self.has_item_file))

    def with_rows(self, given: Table, columns: Collection[str], listed: Mask) -> Assortment:
        """Adds or changes items. Their other attributes than `columns` stay, and so does a name where none is given."""
        table = self.table.aligned(self.table.ids + [item_id for item_id in given.ids if item_id not in self.rows])
        rows = rows_in(given.ids, self.rows)
        rows[rows == UNKNOWN] = np.arange(len(self.listed), len(table.ids))
        names, attributes, numbers, changed = table.names, dict(table.attributes), rows.tolist(), set(rows.tolist())
        if given.names and any(given.names):
            names = list(names or [None] * len(table.ids))
            for row, name in zip(numbers, given.names, strict=True):
                names[row] = name or names[row]
        for column in columns:
            values = {
                value: own if changed.isdisjoint(own) else [row for row in own if row not in changed]
                for value, own in attributes.get(column, {}).items()
            }
            for value, own in given.attributes.get(column, {}).items():
                values[value] = sorted([*values.get(value, ()), *map(numbers.__getitem__, own)])
            if values:
                attributes[column] = {value: own for value, own in values.items() if own}
        now_listed = padded(self.listed, len(table.ids))
        now_listed[rows] = listed
        return replace(self, table=Table(table.ids, names, attributes), listed=now_listed)

    def updated(self, given: Table, columns: Collection[str], *, is_whole: bool) -> tuple[Assortment, list[str]]:
        """Applies an item file, which if it `is_whole` retires every other item. It also returns the changed ids."""
        spellings = {name.casefold(): name for name in self.table.attributes}
        for column in columns:
            if column not in self.table.attributes and (known := spellings.get(column.casefold())):
                raise InputError(
                    f"the column {quoted(column)} would not change the attribute {quoted(known)}: rename it"
                )
        rows = rows_in(given.ids, self.rows)
        differs = (
            (rows == UNKNOWN) | ~self.listed[rows] | (_hashes(self.table, columns)[rows] != _hashes(given, columns))
        )
        if given.names:
            before = np.array(self.table.names or [None] * len(self.listed), object)[rows]
            differs |= (names := np.array(given.names, object)).astype(bool) & (names != before)
        changed = list(compress(given.ids, differs))
        after = self.with_rows(given.aligned(changed), columns, np.ones(len(changed), bool)) if changed else self
        if not is_whole:
            return after, changed
        retired = after.listed.copy()
        retired[rows[rows != UNKNOWN]] = retired[len(self.listed) :] = False
        attributes = {name: values for name, values in after.table.attributes.items() if name in columns}
        whole = Assortment(replace(after.table, attributes=attributes), after.listed & ~retired, has_item_file=True)
        return whole, changed + list(compress(after.table.ids, retired))


def _hashes(table: Table, columns: Iterable[str]) -> Array:
    """Returns a hash of each row's values in these columns."""
    hashes = np.zeros(len(table.ids), np.int64)
    for column in columns:
        values = table.attributes.get(column, {})
        members = Ragged.of(list(values.values()))
        own = np.array([hash(f"{column}={value}") for value in values], np.int64)
        np.add.at(hashes, members.values, own[members.row_of_value])
    return hashes
