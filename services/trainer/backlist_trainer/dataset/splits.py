"""Which events are held out, and the cases that they make. No choice here looks at an item's id."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from backlist.core.arrays import Array, Ints, Mask, Ragged, offsets_of, spans
from backlist.core.queries import UNKNOWN, Subjects, last_of
from backlist_trainer.dataset.events import NONE, EventLog
from backlist_trainer.dataset.visitors import ordinary_size, visitors_of

Audience = Literal["sessions", "users"]

# More than this would sharpen no estimate, and only cost time and training data.
MAX_HELD_OUT_EVENTS = 200_000
# What a case shows of a very long session. No session model looks further back.
MAX_PREFIX = 200
_VISITOR_SHARE = 0.02


def hold_out(log: EventLog, audience: Audience, share: float, seed: int) -> Mask:
    if audience == "sessions":
        return _latest_sessions(log, share)
    random, events = np.random.default_rng(seed), log.user_rows()
    lengths = Ragged(log.items[events.values], events.offsets).distinct().lengths
    # Rounded at random, so that users with few items are held out as often as the others.
    counts = (share * lengths + random.random(len(lengths))).astype(np.int64)
    counts[random.random(len(lengths)) * counts.sum() > MAX_HELD_OUT_EVENTS] = 0
    return latest_of_each_user(log, np.minimum(counts, _most_of_one_visitor(counts, counts.sum())), random)


def _most_of_one_visitor(sizes: Ints, total: float) -> int:
    """How much of a validation set of this total one visitor may be. An ordinary one is never cut."""
    share = max(_VISITOR_SHARE, 2 / max(int(np.count_nonzero(sizes)), 1))
    return int(max(ordinary_size(sizes), share * total))


def describe_split(log: EventLog, audience: Audience) -> str:
    if audience == "sessions":
        return "the latest sessions held out" if log.times is not None else "the last sessions held out"
    return "each user's latest events held out" if log.times is not None else "random events of each user held out"


def _latest_sessions(log: EventLog, share: float) -> Mask:
    """Whole sessions, from the latest back. Those that would give one visitor too much say are passed over."""
    sessions, numbers = log.session_rows()
    examples = sessions.lengths - 1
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
    """Each user's events from the moment when they first met their last `counts` items, but never their first item.

    So a new item's view is held out with its purchase. Left in the history, it would hide the item.
    """
    rows = log.user_rows()
    owners = rows.row_of_value
    pairs = owners * len(log.item_ids) + log.items[rows.values]
    _, firsts, pair_of_event = np.unique(pairs, return_index=True, return_inverse=True)
    # Events of one moment have no order, and a file's is often that of the item ids.
    times = [] if log.times is None else [log.times[rows.values]]
    order = np.lexsort((random.random(len(pairs))[firsts][pair_of_event], *times, owners))
    is_first = np.zeros(len(pairs), bool)
    is_first[firsts] = True
    met = offsets_of(is_first[order])
    item_counts = np.diff(met[rows.offsets])
    kept = met[rows.offsets[:-1]] + np.maximum(item_counts - counts, 1)
    is_late = np.empty(len(pairs), bool)
    is_late[order] = met[1:] > kept[owners]
    # Returns to older items are held out too, but no more of them than one visitor may have.
    returns = rows.where(is_late & ~is_late[firsts][pair_of_event])
    most = _most_of_one_visitor(rows.where(is_late).lengths, int(is_late.sum()))
    held_out = np.zeros(len(log), bool)
    held_out[rows.values] = is_late
    held_out[returns.values[np.arange(len(returns.values)) - returns.offsets[returns.row_of_value] >= most]] = False
    return held_out


@dataclass
class Cases:
    """Subjects, and what each went on to choose. An item that the model does not know is UNKNOWN, and a miss."""

    subjects: Subjects
    targets: Ragged
    groups: Ints  # Cases of one session are not independent, and share a number here.
    ratings: Array | None = None  # Beside `targets.values`.

    def __len__(self) -> int:
        return len(self.groups)

    def take(self, rows: Array) -> "Cases":
        positions, offsets = self.targets.positions(rows)
        targets = Ragged(self.targets.values[positions], offsets)
        ratings = None if self.ratings is None else self.ratings[positions]
        return Cases(self.subjects.take(rows), targets, self.groups[rows], ratings)

    def sample(self, most: int) -> "Cases":
        """At most this many cases, in their order and always the same ones."""
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self))[:most]))

    def with_targets(self, keep: Mask) -> "Cases":
        """Only the targets to keep, and the cases that still have one."""
        ratings = None if self.ratings is None else self.ratings[keep]
        cases = Cases(self.subjects, self.targets.where(keep), self.groups, ratings)
        return cases.take(np.flatnonzero(cases.targets.lengths))

    def without_dislikes(self, threshold: float) -> "Cases":
        """A list that holds an item which the user went on to dislike has scored no hit."""
        return self if self.ratings is None else self.with_targets(~(self.ratings < threshold))


def next_clicks(sessions: Ragged) -> tuple[Ints, Ints]:
    """Every click but a session's first: where it stands, and its session's row."""
    rows = sessions.row_of_value
    positions = np.flatnonzero(np.arange(len(rows)) > sessions.offsets[rows])
    return positions, rows[positions]


def make_cases(log: EventLog, audience: Audience, item_rows: Ints, user_rows: Ints) -> Cases:
    """`item_rows` and `user_rows` turn the log's numbers into a model's."""
    return (
        _session_cases(log, item_rows, user_rows) if audience == "sessions" else _user_cases(log, item_rows, user_rows)
    )


def _session_cases(log: EventLog, item_rows: Ints, user_rows: Ints) -> Cases:
    sessions, _ = log.session_rows()
    clicks = item_rows[sessions.values]
    positions, rows = next_clicks(sessions)
    shown, offsets = spans(np.maximum(sessions.offsets[rows], positions - MAX_PREFIX), positions)
    prefixes = Ragged(clicks[shown], offsets)
    users = np.append(user_rows, UNKNOWN)[log.users[log.sessions != NONE][positions]]
    subjects = Subjects(prefixes.where(prefixes.values != UNKNOWN), last_of(prefixes), users)
    return Cases(subjects, Ragged(clicks[positions], np.arange(len(rows) + 1)), rows)


def _user_cases(log: EventLog, item_rows: Ints, user_rows: Ints) -> Cases:
    events = np.flatnonzero(log.users != NONE)
    # A pair counts once, with its last rating.
    pairs = log.users[events].astype(np.int64) * len(log.item_ids) + log.items[events]
    events = events[::-1][np.unique(pairs[::-1], return_index=True)[1]]
    users, starts = np.unique(log.users[events], return_index=True)
    subjects = Subjects.of_users(user_rows[users])
    targets = Ragged(item_rows[log.items[events]], np.append(starts, len(events)))
    return Cases(subjects, targets, np.arange(len(users)), None if log.ratings is None else log.ratings[events])
