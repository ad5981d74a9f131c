"""Estimates the work in a request. A unit is roughly a microsecond of one core."""

from collections.abc import Iterator, Sequence

from backlist.bundle import Bundle
from backlist.v1.types_pb2 import Filter, Subject

# A call is light up to this cost and this size. Light calls run on the event loop, and heavy ones on a thread.
LIGHT_COST, LIGHT_BYTES = 1_000, 16 * 2**10
# Heavy calls take turns, and can be dropped, between slices of this cost.
SLICE_COST = 25_000

# Filter ids, and the items of a trained history that stay in arrays, cost less than an event.
IDS_PER_UNIT = 4
_SUBJECT, _CONDITION = 50, 50


def subject_cost(events: int) -> int:
    """Returns the cost of encoding a subject that has this many events."""
    return _SUBJECT + events


def trained_items(bundle: Bundle, subject: Subject) -> int:
    """Returns the length of a trained user's history, all of which their query holds."""
    row, offsets = bundle.users.rows.get(subject.user_id), bundle.users.seen.offsets
    return 0 if row is None else int(offsets.item(row + 1) - offsets.item(row))


def filter_cost(message: Filter) -> int:
    """Returns the cost of turning a filter into a mask of eligible items."""
    ids = len(message.exclude_item_ids) + len(message.allow_item_ids)
    ids += sum([len(condition.any_of) + len(condition.none_of) for condition in message.conditions])
    return ids // IDS_PER_UNIT + _CONDITION * len(message.conditions)


def slices[Job](jobs: Sequence[Job], costs: Sequence[int]) -> Iterator[Sequence[Job]]:
    """Yields consecutive runs of jobs that each cost at most `SLICE_COST`, or hold a single job."""
    start = total = 0
    for position, cost in enumerate(costs):
        if total and total + cost > SLICE_COST:
            yield jobs[start:position]
            start, total = position, 0
        total += cost
    if jobs:
        yield jobs[start:]
