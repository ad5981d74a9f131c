"""Writes lists as the API's messages."""

from collections.abc import Sequence

import numpy as np

from backlist.bundle import Bundle
from backlist.core.queries import Source
from backlist.rpc.converters import ListResponse, UnknownIds
from backlist_ranker.api.options import SCORING_NUMBERS
from backlist_ranker.selection.dial import Lists
from backlist_ranker.selection.options import Options

_FALLBACK = Source.FALLBACK.value


class ListWriter:
    """Fills responses with one version's lists."""

    def __init__(self, bundle: Bundle) -> None:
        self._ids, self._version = np.array(bundle.catalogue.ids, object), bundle.version

    def write(self, lists: Lists, unknown: UnknownIds, options: Options, responses: Sequence[ListResponse]) -> None:
        """Writes each list into the response beside it."""
        scoring, sizes, xs = SCORING_NUMBERS[options.scoring], lists.sizes.tolist(), lists.xs.tolist()
        # Each is [lists, length]. Converting whole tables is quicker than slicing them row by row.
        ids, scores = self._ids.take(lists.items).tolist(), lists.scores.tolist()
        relevances, novelties = lists.relevance.tolist(), lists.novelty.tolist()
        for row, (response, source) in enumerate(zip(responses, lists.sources.tolist(), strict=True)):
            add = response.items.add
            listed = zip(ids[row][: sizes[row]], scores[row], relevances[row], novelties[row], strict=False)
            for item_id, score, relevance, novelty in listed:
                item = add()  # Assigning its fields is quicker than passing them as keywords.
                item.id = item_id
                item.score = score
                item.relevance = relevance
                item.novelty = novelty
            if lists.ratings is not None and source != _FALLBACK:
                for item, rating in zip(response.items[:], lists.ratings[row].tolist(), strict=False):
                    item.predicted_rating = rating
            response.model_version, response.source = self._version, source
            response.x, response.scoring = xs[row], scoring
            if unknown[row]:
                response.unknown_item_ids.extend(unknown[row])
