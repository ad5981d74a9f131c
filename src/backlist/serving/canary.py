"""Splits traffic between the stable version and a canary, by a hash of each visitor."""

import hashlib

from backlist.v1.types_pb2 import Subject


def in_canary(subject: Subject, share: float) -> bool:
    """Returns whether the subject is among the canary's share. Every process gives the same answer."""
    digest = hashlib.blake2b(_visitor_key(subject).encode(), digest_size=4).digest()
    return int.from_bytes(digest) / 2**32 < share


def _visitor_key(subject: Subject) -> str:
    """Returns an id that stays the same as a session grows."""
    first_items = [
        *(event.item_id for event in subject.history[:1] or subject.session_events[:1]),
        *subject.session[:1],
        "",
    ]
    return subject.visitor_id or subject.user_id or first_items[0]
