"""Learns which items are bought together, and are not just alike."""

from dataclasses import replace

import numpy as np

from backlist.bundle.catalogue import Catalogue
from backlist.bundle.parts import Complements
from backlist.core.arrays import Array, Ragged, offsets_of
from backlist.core.ids import UNKNOWN
from backlist.core.stamps import EventType
from backlist_ranker.candidates.spreading import SparseRows
from backlist_ranker.scoring.terms import Content
from backlist_trainer.dataset.events import NONE, EventLog
from backlist_trainer.fitting.gram import LONGEST_HISTORY, gram_rows
from backlist_trainer.publishing.catalogue import event_ages
from backlist_trainer.terms.content import content_term, token_vectors

_CANDIDATES, _WIDTH = 192, 48
# A basket counts by its size to this power, since a wholesale order says little about any one pair.
_SIZE_POWER = -0.7
# What goes together changes more slowly than what sells: by this many of recent popularity's half-lives.
_HALF_LIVES = 4


def complements(catalogue: Catalogue, log: EventLog) -> Complements | None:
    """Returns each item's complements, or None if no basket has two items.

    A strength is the share of the item's baskets that have the other, times the root of the other's trend, times one
    less the squared cosine of their names and attributes.
    """
    baskets, fading = _baskets(catalogue, log)
    if not len(baskets):
        return None
    count, weights = len(catalogue), (fading * baskets.lengths**_SIZE_POWER).astype(np.float32)
    totals = np.bincount(baskets.values, weights[baskets.row_of_value], count)
    sales, recent = np.bincount(baskets.values, fading[baskets.row_of_value], count), catalogue.recent_popularity
    trends = np.sqrt((recent * (sales.sum() / recent.sum()) + 1) / (sales + 1))
    tokens = token_vectors(catalogue)
    content = Content(replace(content_term(tokens, catalogue.clicks, weight=1), scales=np.ones(count, np.float32)))
    parts, start = [], 0
    for some in gram_rows(baskets, count, range(count), _CANDIDATES, weights=weights):
        rows = np.arange(start, start := start + len(some.lengths))
        others = Ragged(some.columns.astype(np.int64), offsets_of(some.lengths))
        squared_cosines = np.minimum(content.logits(tokens.take(rows), others) ** 4, 0.999)  # The term is a root.
        shares = some.values / (1 + totals[rows][others.row_of_value])
        parts.append(_strongest(others, shares * trends[others.values] * (1 - squared_cosines)))
    columns, lengths, strengths = map(
        np.concatenate, zip(*((own.columns, own.pattern.lengths, own.values) for own in parts), strict=True)
    )
    return Complements(items=Ragged(columns, offsets_of(lengths)), strengths=strengths)


def _baskets(catalogue: Catalogue, log: EventLog) -> tuple[Ragged, Array]:
    """Returns the items that were bought in each session, where they are several, and how much each still counts."""
    types = np.full(len(log), EventType.UNKNOWN) if log.types is None else log.types
    in_basket = np.append(log.baskets & log.is_of_baskets, False)[log.sessions] & (types == EventType.UNKNOWN)
    rows, (ages, half_life) = catalogue.rows_of(log.item_ids), event_ages(log)
    bought = (in_basket | (types == EventType.PURCHASE)) & (log.sessions != NONE) & (rows[log.items] != UNKNOWN)
    sessions = log.take(bought).session_rows()[0]
    baskets = sessions.renumbered(rows).distinct().latest(LONGEST_HISTORY)
    several = np.flatnonzero(baskets.lengths > 1)
    # An old basket keeps some weight, since it is all that is known of a rare item.
    return baskets.take(several), np.maximum(
        0.5 ** (ages[bought][sessions.offsets[several]] / (_HALF_LIVES * half_life)), 0.01
    )


def _strongest(others: Ragged, strengths: Array) -> SparseRows:
    kept = Ragged(np.lexsort((strengths, others.row_of_value)), others.offsets).latest(_WIDTH)
    return SparseRows(
        others.values[kept.values].astype(np.int32), kept.offsets, strengths[kept.values].astype(np.float32)
    )
