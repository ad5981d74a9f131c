"""Turns items' names and attributes into TF-IDF vectors. It needs no pretrained model."""

import math
import re
from collections import defaultdict
from itertools import chain, count

import numpy as np

from backlist.bundle.catalogue import Catalogue
from backlist.bundle.terms import ContentTerm
from backlist.core.arrays import Floats, Ints, Ragged
from backlist.core.attributes import as_number
from backlist.core.novelty import log_clicks
from backlist_ranker.candidates.spreading import SparseRows
from backlist_trainer.dataset.events import Table

# Chinese and Japanese have no spaces, so each of their characters is a word, and so is each pair of them.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
_WORD, _PAIR = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+"), re.compile(rf"(?=([{_UNSPACED}]{{2}}))")
_MOST_WORDS = 40
# The more clicks an item has, the more its vector says and the less its content adds: by the clicks to this power.
_FADING = -0.3
# An item with up to this many clicks is young, and keeps what it had as a new one.
FEW_CLICKS = 3


def fit_content(catalogue: Catalogue) -> ContentTerm | None:
    """Returns the items' vectors with no weight yet, or None if no two items share a token."""
    vectors = token_vectors(catalogue)
    return content_term(vectors, catalogue.clicks) if len(vectors.values) else None


def content_term(vectors: SparseRows, clicks: Ints, weight: float = 0, decay: float = 1) -> ContentTerm:
    """Returns the term of items with these vectors and these clicks."""
    return ContentTerm(
        weight=weight,
        decay=decay,
        vocabulary_size=int(vectors.columns.max(initial=0)) + 1,
        tokens=Ragged(vectors.columns, vectors.offsets),
        values=vectors.values,
        scales=content_scales(clicks),
    )


def content_scales(clicks: Ints) -> Floats:
    """Returns how much content counts for each item."""
    logs = log_clicks(clicks) + np.log(FEW_CLICKS / np.clip(clicks, 1, FEW_CLICKS))
    scales: Floats = np.exp(_FADING * logs).astype(np.float32)
    return scales


def token_vectors(catalogue: Catalogue | Table) -> SparseRows:
    """Returns each item's unit vector, which is empty if it shares no token with another.

    The tokens are a name's words, and the values of the attributes that are neither numbers nor flags.
    """
    if not (catalogue.names or catalogue.attributes):
        return SparseRows.empty(len(catalogue.ids))
    numbers: defaultdict[object, int] = defaultdict(count().__next__)
    rows: list[list[int]] = [[] for _ in catalogue.ids]
    for own, name in zip(rows, catalogue.names or (), strict=False):
        words = (pattern.findall((name or "").casefold())[:_MOST_WORDS] for pattern in (_WORD, _PAIR))
        own += map(numbers.__getitem__, dict.fromkeys(chain(*words)))
    for attribute, values in catalogue.attributes.items():
        if any(math.isnan(as_number(value)) and value not in ("true", "false") for value in values):
            for value, members in values.items():
                for item in set(members):
                    rows[item].append(numbers[attribute, value])
    tokens = Ragged.of(rows)
    counts = np.bincount(tokens.values, minlength=len(numbers))
    # A token of one item, or of all, makes no two items more alike than others.
    useful = (counts > 1) & (counts < len(rows))
    tokens = tokens.where(useful[tokens.values])
    weights = np.log(len(rows) / counts[tokens.values])
    weights /= np.sqrt(np.bincount(tokens.row_of_value, weights**2))[tokens.row_of_value]
    tokens = tokens.renumbered((np.cumsum(useful) - 1).astype(np.int32))
    return SparseRows(tokens.values, tokens.offsets, weights.astype(np.float32))
