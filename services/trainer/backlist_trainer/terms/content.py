"""Turns items' names and attributes into TF-IDF vectors. It needs no pretrained model."""

import math
import re
from collections import defaultdict
from itertools import chain, count

import numpy as np

from backlist.bundle.catalogue import Catalogue
from backlist.bundle.terms import ContentTerm
from backlist.core.arrays import Ragged
from backlist.core.attributes import as_number
from backlist.core.novelty import log_clicks

# Chinese and Japanese have no spaces, so each of their characters is a word, and so is each pair of them.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
_WORD, _PAIR = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+"), re.compile(rf"(?=([{_UNSPACED}]{{2}}))")
_MOST_WORDS = 40
# The more clicks an item has, the more its vector says and the less its content adds: by the clicks to this power.
_FADING = -0.3


def fit_content(catalogue: Catalogue) -> ContentTerm | None:
    """Returns the items' vectors with no weight yet, or None if no two items share a token.

    The tokens are a name's words, and the values of the attributes that are not numbers.
    """
    numbers: defaultdict[object, int] = defaultdict(count().__next__)
    rows: list[list[int]] = [[] for _ in catalogue.ids]
    for own, name in zip(rows, catalogue.names or (), strict=False):
        words = (pattern.findall((name or "").casefold())[:_MOST_WORDS] for pattern in (_WORD, _PAIR))
        own += map(numbers.__getitem__, dict.fromkeys(chain(*words)))
    for attribute, values in catalogue.attributes.items():
        if any(math.isnan(as_number(value)) for value in values):
            for value, members in values.items():
                for item in set(members):
                    rows[item].append(numbers[attribute, value])
    tokens = Ragged.of(rows)
    counts = np.bincount(tokens.values, minlength=len(numbers))
    # A token of one item, or of all, makes no two items more alike than others.
    useful = (counts > 1) & (counts < len(rows))
    tokens = tokens.where(useful[tokens.values])
    if not len(tokens.values):
        return None
    weights = np.log(len(rows) / counts[tokens.values])
    weights /= np.sqrt(np.bincount(tokens.row_of_value, weights**2))[tokens.row_of_value]
    tokens = tokens.renumbered((np.cumsum(useful) - 1).astype(np.int32))
    return ContentTerm(
        weight=0,
        decay=1,
        vocabulary_size=int(useful.sum()),
        tokens=tokens,
        values=weights.astype(np.float32),
        scales=np.exp(_FADING * log_clicks(catalogue.clicks)),
    )
