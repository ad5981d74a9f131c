"""Chooses which events are held out. No choice here looks at an item's id."""

import numpy as np

from backlist.core.arrays import Ints, Mask, Ragged, first_of_equals, offsets_of
from backlist.core.choices import Audience
from backlist_trainer.dataset.events import NONE, EventLog
from backlist_trainer.dataset.pasts import Pasts
from backlist_trainer.dataset.visitors import ordinary_size, visitors_of

# More than this would sharpen no estimate, and only cost time and training data.
MAX_HELD_OUT_EVENTS = 200_000
_VISITOR_SHARE = 0.02


def hold_out(log: EventLog, audience: Audience, share: float, seed: int, with_pasts: bool = False) -> Mask:
    """Flags about this share of the events: the latest sessions, or each user's latest items."""
    if audience == "sessions":
        return _latest_sessions(log, share, with_pasts)
    random, lengths = np.random.default_rng(seed), log.user_items().distinct().lengths
    # Rounded at random, so that users with few items are held out as often as the others.
    counts = (share * lengths + random.random(len(lengths))).astype(np.int64)
    counts[random.random(len(lengths)) * counts.sum() > MAX_HELD_OUT_EVENTS] = 0
    return latest_of_each_user(log, np.minimum(counts, _most_of_one_visitor(counts, int(counts.sum()))), random)


def whole_visits(log: EventLog, held_out: Mask, seed: int) -> Mask:
    """Rounds each user's held-out events to whole sessions, at random and without bias.

    The rest of a visit is far easier to predict than the next visit, so modes calibrated on it would overspend.
    A user's first session stays cut, since it may be their only one, and so does an unusually long one.
    """
    if log.times is None:
        return held_out
    sizes, held = np.bincount(log.sessions), np.bincount(log.sessions, held_out)
    known = np.flatnonzero(log.users != NONE)
    firsts = np.full(len(log.user_ids), len(sizes))
    np.minimum.at(firsts, log.users[known], log.sessions[known])
    rounds = (sizes <= ordinary_size(sizes)) & ~np.isin(np.arange(len(sizes)), firsts)
    up = np.random.default_rng([seed, 1]).random(len(sizes)) * sizes < held
    rounded: Mask = np.where(rounds[log.sessions], up[log.sessions] & (log.users != NONE), held_out)
    return rounded if rounded.any() else held_out


def _most_of_one_visitor(sizes: Ints, total: float) -> int:
    """Returns how much of a validation set of this total one visitor may be. An ordinary one is never cut."""
    share = max(_VISITOR_SHARE, 2 / max(int(np.count_nonzero(sizes)), 1))
    return int(max(ordinary_size(sizes), share * total))


def describe_split(log: EventLog, audience: Audience) -> str:
    """Says in words what `hold_out` does to this log."""
    if audience == "sessions":
        return "the latest sessions held out" if log.times is not None else "the last sessions held out"
    return "each user's latest events held out" if log.times is not None else "random events of each user held out"


def _latest_sessions(log: EventLog, share: float, with_pasts: bool) -> Mask:
    """Flags whole sessions, from the latest back, but for those that would give one visitor too much say."""
    sessions, numbers = log.session_rows()
    examples = sessions.lengths - 1
    if with_pasts:  # A returning user's first click is an example too.
        pasts = Pasts.of(log)
        examples += (pasts.stops > pasts.starts)[log.sessions != NONE][sessions.offsets[:-1]]
    wanted = min(share * examples.sum(), MAX_HELD_OUT_EVENTS)
    visitors = visitors_of(log)[log.sessions != NONE][sessions.offsets[:-1]]
    by_visitor = Ragged.grouped(visitors, np.arange(len(numbers)), visitors.max() + 1)
    running = offsets_of(examples[by_visitor.values])
    from_here_on = np.empty_like(examples)  # The visitor's examples in this session and their later ones.
    from_here_on[by_visitor.values] = running[by_visitor.offsets[1:]][by_visitor.row_of_value] - running[:-1]
    fits = from_here_on <= _most_of_one_visitor(examples, wanted)
    later = (examples * fits).sum() - np.cumsum(examples * fits)
    return np.isin(log.sessions, numbers[fits & (later < wanted)])


def latest_of_each_user(log: EventLog, counts: Ints, random: np.random.Generator) -> Mask:
    """Flags each user's events from when they first met their last `counts` items, but never their first item.

    So a new item's view is held out with its purchase. Left in the history, it would hide the item.
    """
    rows = log.user_rows()
    owners = rows.row_of_value
    firsts = first_of_equals(log.items[rows.values], rows.offsets)
    # Events of one moment have no order, and a file's is often that of the item ids.
    times = [] if log.times is None else [log.times[rows.values]]
    order = np.lexsort((random.random(len(firsts))[firsts], *times, owners))
    met = offsets_of(firsts[order] == order)
    item_counts = np.diff(met[rows.offsets])
    kept = met[rows.offsets[:-1]] + np.maximum(item_counts - counts, 1)
    is_late = np.empty(len(firsts), bool)
    is_late[order] = met[1:] > kept[owners]
    # Returns to older items are held out too, but no more of them than one visitor may have.
    returns = rows.where(is_late & ~is_late[firsts])
    most = _most_of_one_visitor(rows.where(is_late).lengths, int(is_late.sum()))
    held_out = np.zeros(len(log), bool)
    held_out[rows.values] = is_late
    held_out[returns.values[np.arange(len(returns.values)) - returns.offsets[returns.row_of_value] >= most]] = False
    return held_out
