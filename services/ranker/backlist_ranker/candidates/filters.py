"""Which items a request permits, whatever the path that lists them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from backlist import limits
from backlist.bundle.catalogue import Catalogue
from backlist.core.arrays import Array, Ints, Mask
from backlist.v1 import types_pb2 as pb
from backlist_ranker.candidates.attributes import Attributes

_MASK_BYTES = 16 * 2**20


@dataclass(slots=True)
class Eligible:
    """Flags the items that each query of a batch may list. Queries can share a mask."""

    masks: Mask  # [masks, items]
    rows: Ints  # [queries], each one's mask; or [1], if all have the same.
    counts: list[int]  # How many items each mask flags.

    @classmethod
    def of(cls, masks: Mask, rows: Ints | None = None) -> Self:
        """Gives each query the mask that `rows` names, or by default the one in its own row."""
        return cls(masks, np.arange(len(masks)) if rows is None else rows, list(map(int, map(np.count_nonzero, masks))))

    @classmethod
    def shared(cls, mask: Mask) -> Self:
        """Gives every query this mask."""
        return cls.of(mask[np.newaxis])

    def take(self, queries: Array) -> Eligible:
        """Returns the masks of these queries."""
        return self if len(self.rows) == 1 else Eligible(self.masks, self.rows[queries], self.counts)

    def rows_of(self, queries: int) -> Ints:
        """Returns the mask of each of this many queries."""
        return self.rows if len(self.rows) == queries else self.rows.repeat(queries)


def masks_per_pass(items: int) -> int:
    """Returns how many queries may have masks of their own at once, which bounds a batch's memory."""
    return max(_MASK_BYTES // items, 1)


class ItemFilter:
    """Turns requests' filters and the store's block list into masks of eligible items."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self.attributes = catalogue, Attributes(catalogue)
        self.unblocked = Eligible.shared(catalogue.live)

    def block(self, item_ids: frozenset[str]) -> None:
        """Replaces the items that no request can have."""
        mask = self._catalogue.live.copy()
        mask[self._rows(item_ids)] = False
        self.unblocked = Eligible.shared(mask)

    def check(self, message: pb.Filter) -> None:
        """Raises InputError for a filter that is past a limit, or that the catalogue cannot answer."""
        limits.check_size("excluded ids", len(message.exclude_item_ids), limits.MAX_FILTER_IDS)
        limits.check_size("allowed ids", len(message.allow_item_ids), limits.MAX_FILTER_IDS)
        if conditions := message.conditions[:]:
            self.attributes.check(conditions)

    def masks(self, messages: Sequence[pb.Filter | None]) -> Mask:
        """Flags the items that each filter permits, as [filters, items]."""
        masks = self.unblocked.masks.repeat(len(messages), axis=0)
        for mask, message in zip(masks, messages, strict=True):
            if message is None:
                continue
            if allowed_ids := message.allow_item_ids[:]:
                kept = mask[allowed := self._rows(allowed_ids)]
                mask[:] = False
                mask[allowed] = kept
            if excluded_ids := message.exclude_item_ids[:]:
                mask[self._rows(excluded_ids)] = False
            for condition in message.conditions[:]:
                mask &= self.attributes.meeting(condition)
        return masks

    def _rows(self, ids: Iterable[str]) -> list[int]:
        return [row for row in map(self._catalogue.rows.get, ids) if row is not None]
