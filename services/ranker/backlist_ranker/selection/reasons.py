"""Says why each item is in its list."""

from enum import IntFlag, auto
from typing import NamedTuple

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged
from backlist.core.ids import UNKNOWN
from backlist.core.kernels import kernel
from backlist.core.queries import Source
from backlist_ranker.scoring.contributions import Contributors
from backlist_ranker.selection.dial import Lists
from backlist_ranker.selection.rules import Rules


class Cause(IntFlag):
    """Names the reasons that are no item, as the API does."""

    PINNED = auto()
    REPEAT = auto()
    BOOSTED = auto()
    NEW = auto()
    POPULAR = auto()
    PROFILE = auto()


# These come before the subject's own items, and the other causes after them.
LEADING = Cause.PINNED | Cause.REPEAT
_PINNED, _REPEAT, _BOOSTED, _NEW, _POPULAR, _PROFILE = (cause.value for cause in Cause)
_FALLBACK = Source.FALLBACK.value
_NO_BOOSTS, _NO_PINS = np.empty(0, np.float32), np.empty(0, np.int64)


class Reasons(NamedTuple):
    """Holds each listed item's reasons."""

    own_items: Ints  # [queries, places, 2]; UNKNOWN where there is none.
    causes: Ints  # [queries, places], each a `Cause`.


def first_reasons(causes: Ints, own_items: Ints) -> tuple[Array, Ints]:
    """Returns the name of each item's first reason, and its own item or UNKNOWN."""
    is_own = (own_items != UNKNOWN) & (causes & LEADING == 0)
    names = np.array([next((cause.name for cause in Cause(own)), "") for own in range(2 ** len(Cause))], object)
    return np.where(is_own, "OWN_ITEM", names[causes]), np.where(is_own, own_items, UNKNOWN)


class Explainer:
    """Adds what the rules, the catalogue and the popularity term say to the items that contributed."""

    def __init__(self, bundle: Bundle) -> None:
        self._catalogue, self._biases = bundle.catalogue, bundle.item_offsets()[:, 0].copy()
        self._biases -= np.median(self._biases[bundle.catalogue.live])

    def reasons(self, lists: Lists, contributors: Contributors, seen: Ragged, rules: Rules | None) -> Reasons:
        """Returns at least one reason for each item."""
        pinned, boosts = (
            rules.pinned if rules else _NO_PINS,
            rules.boosts.logs if rules and rules.boosts else _NO_BOOSTS,
        )
        new, tail = self._catalogue.new, self._catalogue.tail
        causes = _causes(
            lists.items,
            lists.sources,
            seen.values,
            seen.offsets,
            *contributors,
            pinned,
            boosts,
            new,
            tail,
            self._biases,
        )
        return Reasons(contributors.items, causes)


@kernel
def _causes(
    items: Ints,
    sources: Ints,
    seen: Ints,
    seen_offsets: Ints,
    own_items: Ints,
    effects: Floats,
    pinned: Ints,
    boosts: Floats,
    new: Mask,
    tail: Mask,
    biases: Floats,
) -> Ints:
    """Also clears the own items that had no part in an item's place."""
    causes, seen_by = np.zeros(items.shape, np.int64), np.zeros(len(new), np.int32)
    for row in range(len(items)):
        for position in range(seen_offsets[row], seen_offsets[row + 1]):
            seen_by[seen[position]] = row + 1
        for place in range(items.shape[1]):
            item = items[row, place]
            is_repeat = seen_by[item] == row + 1
            cause = _REPEAT * is_repeat + _NEW * new[item] + _BOOSTED * (len(boosts) > 0 and boosts[item] > 0)
            if sources[row] == _FALLBACK:
                cause |= 0 if new[item] else _POPULAR
            elif not (tail[item] or is_repeat) and biases[item] >= effects[row, place]:
                cause |= _POPULAR
            for pin in pinned:
                cause = _PINNED if pin == item else cause
            if cause == _PINNED or sources[row] == _FALLBACK:
                own_items[row, place] = UNKNOWN
            causes[row, place] = cause if cause or own_items[row, place, 0] != UNKNOWN else _PROFILE
    return causes
