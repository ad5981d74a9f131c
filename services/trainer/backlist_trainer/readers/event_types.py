"""What each event type or order status means, by its words in any order."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from backlist.core.stamps import EventType
from backlist_trainer.readers.options import Treatment


class Effect(NamedTuple):
    """Says how an event that is kept counts."""

    type: EventType
    strength: float  # For pnw, in views.


EFFECTS: dict[Treatment, Effect] = {
    "view": Effect(EventType.VIEW, 1),
    "cart": Effect(EventType.CART, 2),
    "purchase": Effect(EventType.PURCHASE, 3),
}

_SHOWN = r"(?=.*\b(view|filter|show))"
# The first rule that fits applies. Each is searched for in the name's words, and in those run together.
_RULES: list[tuple[str, Treatment]] = [
    (r"\b(un|remove ?)dislike", "view"),
    (r"dislike|thumbs? ?down|down ?vote|not ?interested", "dislike"),
    (r"\b(not|no|non|partial|partially) ?(refund|return|cancel)", "purchase"),
    (r"^(remove(?!r)|return|cancel(?!ling)|delete|skip)|(cart|item|product)remove|refund|chargeback", "ignore"),
    (r"\b(remove[ds]?|returns?|returned|cancel|cancell?ed|cancellation|deleted?|skip|skipped)\b", "ignore"),
    (r"\b(void|voided|failed|restocked|trash|(cart|wishlist) removal)\b|^removal", "ignore"),
    (r"\bun ?(like|fav|save|wish|follow|bookmark|star)", "ignore"),
    (
        rf"impression|\bexpos|\bshown\b|view(item)?list\b|^{_SHOWN}.*\b(list|promo|promotion|results|category)\b",
        "ignore",
    ),
    (r"\b(view|click|select)|\bpv\b", "view"),
    (r"(?=.*checkout).*\b(begin|start|step|initiat)|payment info|shipping info", "cart"),
    (r"purchas|\b(buy|bought|orders?|ordered|transaction|checkout|paid|sale|sold)\b", "purchase"),
    (r"cart|basket|wish ?list|bookmark|\b(bag|add|added|fav\w*|liked?|saved?)\b|thumbs? ?up|up ?vote", "cart"),
]


@lru_cache(4096)
def known_treatment(name: str) -> Treatment | None:
    """Returns what a name's words say, or None if they say nothing."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name[:200]).lower())
    forms = " ".join(words), "".join(words)
    return next((own for pattern, own in _RULES if any(re.search(pattern, form) for form in forms)), None)


def treatment(name: str, overrides: Mapping[str, Treatment]) -> Treatment:
    """Returns how events of this type count. One that says nothing is a view."""
    return overrides.get(name) or known_treatment(name) or "view"
