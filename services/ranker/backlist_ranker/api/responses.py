"""Writes lists as the API's messages."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import batched, islice

import numpy as np

from backlist.bundle import Bundle
from backlist.core.queries import Source
from backlist.rpc.converters import ListResponse, UnknownIds
from backlist.v1.types_pb2 import Item
from backlist_ranker.api.options import SCORING_NUMBERS
from backlist_ranker.api.pages import page_token
from backlist_ranker.selection.dial import Lists
from backlist_ranker.selection.options import Options

_FALLBACK = Source.FALLBACK.value


class ListWriter:
    """Fills responses with one version's lists."""

    def __init__(self, bundle: Bundle) -> None:
        self._ids, self._version = np.array(bundle.catalogue.ids, object), bundle.version

    def write(
        self,
        lists: Lists,
        unknown: UnknownIds,
        earlier: Sequence[list[str]],
        options: Options,
        responses: Sequence[ListResponse],
    ) -> None:
        """Writes each list into the response beside it. `earlier` has the ids of each one's earlier pages."""
        scoring, length = SCORING_NUMBERS[options.scoring], lists.items.shape[1]
        # One pass over all lists' entries. A memoryview yields floats without making a Python list of them.
        ids = self._ids.take(lists.items.ravel()).tolist()
        entries = zip(
            ids, lists.scores.ravel().data, lists.relevance.ravel().data, lists.novelty.ravel().data, strict=True
        )
        facts = zip(responses, lists.sizes.tolist(), lists.sources.tolist(), lists.xs.tolist(), strict=True)
        for row, (response, size, source, x) in enumerate(facts):
            add = response.items.add
            for item_id, score, relevance, novelty in islice(entries, size):
                item = add()  # Assigning its fields is quicker than passing them as keywords.
                item.id = item_id
                item.score = score
                item.relevance = relevance
                item.novelty = novelty
            if size < length:
                deque(islice(entries, length - size), 0)  # Skips the rest of a short list's row.
            else:
                response.next_page_token = page_token(earlier[row] + ids[row * length : (row + 1) * length])
            if lists.ratings is not None and source != _FALLBACK:
                for item, rating in zip(response.items[:], lists.ratings[row].tolist(), strict=False):
                    item.predicted_rating = rating
            response.model_version, response.source = self._version, source
            response.x, response.scoring = x, scoring
            if unknown[row]:
                response.unknown_item_ids.extend(unknown[row])


def add_details(responses: Sequence[ListResponse], details: Iterator[bytes], length: int) -> None:
    """Merges serialized details into the responses' items. They come `length` for each list, however short it is."""
    for response, own in zip(responses, batched(details, length, strict=True), strict=True):
        deque(map(Item.MergeFromString, response.items[:], own, strict=False), 0)
