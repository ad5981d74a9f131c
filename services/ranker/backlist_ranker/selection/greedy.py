"""Picks items from the top of a ranking, within caps and with a penalty for being like those above."""

from typing import NamedTuple

import numpy as np

from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged
from backlist.core.kernels import kernel
from backlist.core.topk import dot
from backlist_ranker.candidates.filters import Eligible
from backlist_ranker.selection.rules import Caps, Rules

# An item is compared with this many of those that were taken before this pick began.
_LATEST_TAKEN = 100


class Ranking(NamedTuple):
    """Holds each row's candidates, best first."""

    items: Ints  # [entries]
    values: Floats  # [entries]
    offsets: Ints  # [rows + 1]

    @classmethod
    def of(cls, items: Ragged) -> Ranking:
        """Makes a ranking that has only an order."""
        return cls(items.values, np.zeros(len(items.values), np.float32), items.offsets)


class Likeness(NamedTuple):
    """Holds what the cosine of two items is worked out from."""

    vectors: Floats  # [items, dimensions]
    weights: Floats  # [dimensions]
    lengths: Floats  # [items]


def pick(
    ranking: Ranking, wanted: Ints, taken: Ragged, caps: Caps, likeness: Likeness, diversity: float = 0.0
) -> Ragged:
    """Returns the entries that each row picks, in turn. Its `taken` items are skipped, and count toward the caps."""
    return Ragged(*_pick(*ranking, wanted, taken.values, taken.offsets, *caps, *likeness, diversity))


def keep_pins(
    rules: Rules, eligible: Eligible, hidden: Ragged, earlier: Ragged, length: int
) -> tuple[Ragged, Ints, Ints]:
    """Returns each row's pins that are permitted and keep the caps, their slots on this page, and its other slots."""
    items, offsets, slots, others = _keep_pins(
        rules.pinned,
        rules.positions,
        eligible.masks,
        eligible.rows,
        hidden.values,
        hidden.offsets,
        earlier.values,
        earlier.offsets,
        *rules.caps,
        length,
    )
    return Ragged(items, offsets), slots, others


def close_full_groups(masks: Mask, taken: Ragged, caps: Caps) -> None:
    """Clears, in each row's mask, its taken items and those for which they leave no room."""
    _close_full_groups(masks, taken.values, taken.offsets, *caps)


@kernel
def _pick(
    items: Ints,
    values: Floats,
    bounds: Ints,
    wanted: Ints,
    taken: Ints,
    taken_offsets: Ints,
    groups: Ints,
    group_offsets: Ints,
    limits: Ints,
    vectors: Floats,
    weights: Floats,
    lengths: Floats,
    diversity: float,
) -> tuple[Ints, Ints]:
    """An entry's worth is its scaled value less its squared cosines with the items above it.

    That only falls as others are picked, so it is brought up to date only when the entry might win.
    """
    picked, offsets, end = np.empty(wanted.sum(), np.int64), np.zeros(len(bounds), np.int64), 0
    counts, is_taken = np.zeros(len(limits), np.int32), np.zeros(len(lengths), np.bool_)
    compared, likeness = np.zeros(len(items), np.int32), np.zeros(len(items), np.float32)
    above = np.empty((_LATEST_TAKEN + wanted.max() if diversity else 0, len(weights)), np.float32)  # Unit vectors.
    for row in range(len(wanted)):
        own, first, stop, size = taken[taken_offsets[row] : taken_offsets[row + 1]], bounds[row], bounds[row + 1], 0
        for at, item in enumerate(own):
            _count(item, 1, counts, is_taken, groups, group_offsets)
            if diversity and at >= len(own) - _LATEST_TAKEN:
                size = _append_unit(above, size, item, vectors, weights, lengths)
        scale = (1 - diversity) / max(values[first] - values[stop - 1], 1e-6) if stop > first else 0.0
        while end - offsets[row] < wanted[row]:
            best, best_worth = -1, -np.inf
            for entry in range(first, stop):
                item, bound = items[entry], scale * values[entry]
                if bound <= best_worth:
                    break
                if is_taken[item] or not _fits(item, counts, groups, group_offsets, limits):
                    first += entry == first
                    continue
                while compared[entry] < size and bound - diversity * likeness[entry] > best_worth:
                    cosine = dot(above, compared[entry], vectors, item) / max(lengths[item], 1e-12)
                    likeness[entry], compared[entry] = likeness[entry] + max(cosine, 0) ** 2, compared[entry] + 1
                if bound - diversity * likeness[entry] > best_worth:
                    best, best_worth = entry, bound - diversity * likeness[entry]
            if best < 0:
                break
            picked[end], end = best, end + 1
            _count(items[best], 1, counts, is_taken, groups, group_offsets)
            if diversity:
                size = _append_unit(above, size, items[best], vectors, weights, lengths)
        offsets[row + 1] = end
        for item in own:
            _count(item, -1, counts, is_taken, groups, group_offsets)
        for entry in picked[offsets[row] : end]:
            _count(items[entry], -1, counts, is_taken, groups, group_offsets)
    return picked[:end], offsets


@kernel
def _keep_pins(
    pinned: Ints,
    positions: Ints,
    masks: Mask,
    mask_rows: Ints,
    hidden: Array,
    hidden_offsets: Ints,
    earlier: Ints,
    earlier_offsets: Ints,
    groups: Ints,
    group_offsets: Ints,
    limits: Ints,
    length: int,
) -> tuple[Ints, Ints, Ints, Ints]:
    rows, end = len(hidden_offsets) - 1, 0
    items, slots = np.empty(rows * len(pinned), np.int64), np.empty(rows * len(pinned), np.int64)
    offsets, others = np.zeros(rows + 1, np.int64), np.full(rows, length)
    counts, is_taken = np.zeros(len(limits), np.int32), np.zeros(masks.shape[1], np.bool_)
    for row in range(rows):
        shown, own = (
            earlier[earlier_offsets[row] : earlier_offsets[row + 1]],
            hidden[hidden_offsets[row] : hidden_offsets[row + 1]],
        )
        known = shown[shown >= 0]
        for item in known:
            _count(item, 1, counts, is_taken, groups, group_offsets)
        for at, item in enumerate(pinned):
            is_permitted = masks[mask_rows[row % len(mask_rows)], item] and not (own == item).any()
            if is_permitted and _fits(item, counts, groups, group_offsets, limits):
                _count(item, 1, counts, is_taken, groups, group_offsets)
                items[end], slots[end], end = item, positions[at] - len(shown), end + 1
                others[row] -= slots[end - 1] < length and others[row] > 0
        offsets[row + 1] = end
        for item in np.concatenate((known, items[offsets[row] : end])):
            _count(item, -1, counts, is_taken, groups, group_offsets)
    return items[:end], offsets, slots[:end], others


@kernel
def _close_full_groups(
    masks: Mask, taken: Ints, taken_offsets: Ints, groups: Ints, group_offsets: Ints, limits: Ints
) -> None:
    for row in range(len(masks)):
        counts, is_taken = np.zeros(len(limits), np.int32), np.zeros(masks.shape[1], np.bool_)
        for item in taken[taken_offsets[row] : taken_offsets[row + 1]]:
            _count(item, 1, counts, is_taken, groups, group_offsets)
        for item in range(np.uint64(0), np.uint64(masks.shape[1])):
            closed = is_taken[item]
            for entry in range(np.uint64(group_offsets[item]), np.uint64(group_offsets[item + np.uint64(1)])):
                closed |= counts[np.uint64(groups[entry])] >= limits[np.uint64(groups[entry])]
            masks[row, item] &= not closed


@kernel
def _count(item: int, step: int, counts: Array, is_taken: Mask, groups: Ints, group_offsets: Ints) -> None:
    is_taken[item] = step > 0
    for entry in range(group_offsets[item], group_offsets[item + 1]):
        counts[groups[entry]] += step


@kernel
def _fits(item: int, counts: Array, groups: Ints, group_offsets: Ints, limits: Ints) -> bool:
    fits = True
    for entry in range(group_offsets[item], group_offsets[item + 1]):
        fits &= counts[groups[entry]] < limits[groups[entry]]
    return fits


@kernel
def _append_unit(units: Floats, size: int, item: int, vectors: Floats, weights: Floats, lengths: Floats) -> int:
    scale = np.float32(1 / max(lengths[item], 1e-12))
    for dimension in range(len(weights)):
        units[size, dimension] = vectors[item, dimension] * weights[dimension] * scale
    return size + 1
