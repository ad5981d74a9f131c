"""Checks a request's subject or query against the API's limits, before any work is done on it."""

from backlist import limits
from backlist.errors import InputError
from backlist.v1 import types_pb2 as pb

# Far above any real rating, and low enough that no sum of them overflows.
_LARGEST_RATING = 1e12
_EARLIEST_TIME, _LATEST_TIME = 0, 2**33


def check_subject(subject: pb.Subject) -> int:
    """Returns the subject's number of events, or raises InputError."""
    history, current = subject.history, subject.session_events
    events = len(subject.session) + len(history) + len(current)
    if events > limits.MAX_SUBJECT_EVENTS or len(subject.attributes) > limits.MAX_ATTRIBUTES:
        limits.check_size("events in a subject", events, limits.MAX_SUBJECT_EVENTS)
        limits.check_size("attributes", len(subject.attributes), limits.MAX_ATTRIBUTES)
    if current and subject.session:
        raise InputError("give session or session_events, not both")
    for event in [*history, *current] if history or current else ():
        if not abs(event.rating) <= _LARGEST_RATING:
            raise InputError(f"a rating must be a finite number, not {event.rating}")
        if not _EARLIEST_TIME <= event.time <= _LATEST_TIME:
            raise InputError(f"an event's time is in seconds since 1970, which {event.time} is not")
        if not 0 <= event.type <= pb.Event.PURCHASE:
            raise InputError(f"{event.type} is no event type")
    return events


def check_query(query: pb.Query, catalogue_items: int) -> int:
    """Returns the query's number of seen and unknown ids, or raises InputError if `Encode` gives none so long."""
    # A trained user's history holds each item once at most, and the subject's own events follow it.
    longest_history = catalogue_items + limits.MAX_SUBJECT_EVENTS
    limits.check_size("seen ids", len(query.seen_item_ids), longest_history)
    limits.check_size("disliked ids", len(query.disliked_item_ids), longest_history)
    limits.check_size("low-rated ids", len(query.low_rated_item_ids), longest_history)
    limits.check_size("unknown ids", len(query.unknown_item_ids), limits.MAX_SUBJECT_EVENTS)
    return len(query.seen_item_ids) + len(query.unknown_item_ids)
