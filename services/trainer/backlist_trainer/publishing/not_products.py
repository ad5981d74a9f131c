"""Finds listed things that look like a fee or a service, such as postage, which many orders have and no list should."""

import re

import numpy as np

from backlist.bundle.catalogue import Catalogue

_CHARGE = re.compile(
    r"(\w+ ){0,2}(postage|shipping|carriage|delivery|freight|discounts?|fees?|charges?|commission|surcharge|manual"
    r"|adjustment|gift wrap(ping)?|(shipping|package) protection)",
    re.IGNORECASE,
)
# Only what sells enough to reach many lists is worth a word.
_BESTSELLERS, _MOST = 2000, 10
# Where this share of the ids have a digit, one without stands out.
_NUMBERED_SHARE = 0.99


def not_products(catalogue: Catalogue) -> list[str]:
    """Returns the ids of such live items, the most chosen first."""
    rows = np.argsort(-catalogue.clicks * catalogue.live, kind="stable")[: min(_BESTSELLERS, catalogue.live_count)]
    ids = [catalogue.ids[row] for row in rows.tolist() if catalogue.live[row]]
    unnumbered = {item_id for item_id in ids if not re.search(r"\d", item_id)}
    odd = unnumbered if len(unnumbered) <= (1 - _NUMBERED_SHARE) * len(ids) else set()
    return [item_id for item_id in ids if item_id in odd or _CHARGE.fullmatch(catalogue.name_of(item_id).strip())][
        :_MOST
    ]
