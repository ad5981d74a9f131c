"""Lists as the API's messages."""

from collections.abc import Sequence

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Array, Floats, Ints, kernel, offsets_of
from backlist.core.queries import Source
from backlist.rpc.converters import UnknownIds
from backlist.v1 import ranker_pb2 as pb
from backlist_ranker.api.options import SCORING_NUMBERS
from backlist_ranker.selection.dial import Lists
from backlist_ranker.selection.options import Options

ListResponse = pb.RecommendResponse | pb.RankResponse | pb.SimilarItemsResponse

_FALLBACK = Source.FALLBACK.value
_NO_RATINGS = np.empty((0, 0), np.float32)
# Protobuf's wire types. `items` is field 1 of every response, and `id` is field 1 of an item.
_LENGTH_DELIMITED, _FIXED_32 = 2, 5
_FIRST_FIELD = 1 << 3 | _LENGTH_DELIMITED
_MOST_BYTES_BESIDE_AN_ID = 32


class ListWriter:
    """Items go through protobuf's wire format: parsing twenty costs less than adding two from Python."""

    def __init__(self, bundle: Bundle) -> None:
        ids = bundle.catalogue.ids[: bundle.catalogue.live_count]
        lengths = np.fromiter(map(len, map(str.encode, ids)), np.int64)
        self._ids = (np.frombuffer("".join(ids).encode(), np.uint8), offsets_of(lengths))
        self._version = bundle.version

    def write(self, lists: Lists, unknown: UnknownIds, options: Options, responses: Sequence[ListResponse]) -> None:
        numbers = (
            lists.scores,
            lists.relevance,
            lists.novelty,
            _NO_RATINGS if lists.ratings is None else lists.ratings,
        )
        encoded, ends = _encode_items(lists.items, lists.sizes, lists.sources, numbers, *self._ids)
        content, start, scoring = encoded.tobytes(), 0, SCORING_NUMBERS[options.scoring]
        for response, end, x, source, ids in zip(
            responses, ends.tolist(), lists.xs.tolist(), lists.sources.tolist(), unknown, strict=True
        ):
            response.MergeFromString(content[start:end])
            response.model_version, response.source, response.x, response.scoring = self._version, source, x, scoring
            if ids:
                response.unknown_item_ids.extend(ids)
            start = end


@kernel
def _encode_items(
    items: Ints, sizes: Ints, sources: Ints, numbers: tuple[Floats, ...], text: Array, offsets: Ints
) -> tuple[Array, Ints]:
    """All lists' items, and where each list ends. `numbers` are an item's fields from 2 on; the last may be empty."""
    room = 0
    for row in range(len(items)):
        for item in items[row, : sizes[row]]:
            room += offsets[item + 1] - offsets[item] + _MOST_BYTES_BESIDE_AN_ID
    encoded, ends, at = np.empty(room, np.uint8), np.empty(len(items), np.int64), 0
    for row in range(len(items)):
        fields = len(numbers) - (len(numbers[-1]) == 0 or sources[row] == _FALLBACK)
        for place in range(sizes[row]):
            start, stop = offsets[items[row, place]], offsets[items[row, place] + 1]
            id_field = _open_field(encoded, at, stop - start) - at + stop - start  # Written only to be measured.
            at = _open_field(encoded, _open_field(encoded, at, id_field + 5 * fields), stop - start)
            for position in range(start, stop):
                encoded[at + position - start] = text[position]
            at += stop - start
            for field in range(fields):
                encoded[at], bits = (field + 2) << 3 | _FIXED_32, np.float32(numbers[field][row, place]).view(np.uint32)
                for byte in range(4):
                    encoded[at + 1 + byte] = bits >> 8 * byte & 255
                at += 5
        ends[row] = at
    return encoded, ends


@kernel
def _open_field(encoded: Array, at: int, length: int) -> int:
    """Writes field 1's tag and its length, seven bits to a byte. Returns where its content goes."""
    encoded[at] = _FIRST_FIELD
    while length > 127:
        at += 1
        encoded[at], length = length & 127 | 128, length >> 7
    encoded[at + 1] = length
    return at + 2
