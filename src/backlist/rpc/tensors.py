"""A batch of queries on its way from the encoder to the ranker: arrays as they are, with a version's own item rows."""

import numpy as np

from backlist.core.arrays import Ragged, offsets_of
from backlist.core.queries import UNKNOWN, Embeddings, Queries, Source
from backlist.bundle import Bundle
from backlist.errors import UnavailableError
from backlist.v1.encoder_pb2 import EncodePackedResponse
from backlist.rpc.converters import UnknownIds


def pack_queries(queries: Queries, unknown: UnknownIds) -> EncodePackedResponse:
    embeddings, seen, boosted = queries.embeddings, queries.seen, queries.embeddings.boosted
    counts = [seen.lengths, boosted.lengths, np.array(list(map(len, unknown)))]
    integers = [embeddings.sources, *counts, queries.last, seen.values, boosted.values]
    if len(queries.disliked.values):
        integers += [queries.disliked.lengths, queries.disliked.values]
    floats = [embeddings.vectors, embeddings.state, queries.profiles, embeddings.boosts]
    return EncodePackedResponse(
        integers=np.concatenate(integers, dtype="<i4", casting="unsafe").tobytes(),
        floats=np.concatenate(floats, axis=None, dtype="<f4").tobytes(),
        unknown_item_ids=[item_id for ids in unknown for item_id in ids],
    )


def unpack_queries(bundle: Bundle, packed: EncodePackedResponse, count: int) -> tuple[Queries, UnknownIds]:
    try:
        integers = np.frombuffer(packed.integers, "<i4").astype(np.int64)
        floats = np.frombuffer(packed.floats, "<f4").astype(np.float32)
        header, items = integers[: 5 * count].reshape(5, count), integers[5 * count :]
        sources, last = header[0], header[4]
        seen_offsets, boosted_offsets, unknown_offsets = map(offsets_of, header[1:4])
        boosted_end = seen_offsets[-1] + boosted_offsets[-1]
        seen = Ragged(items[: seen_offsets[-1]], seen_offsets)
        boosted, rest = Ragged(items[seen_offsets[-1] : boosted_end], boosted_offsets), items[boosted_end:]
        disliked = Ragged(rest[count:], offsets_of(rest[:count])) if len(rest) else Ragged.empty(count)
        tables = []
        for width in (bundle.arrays["item_vectors"].shape[1], bundle.manifest.state_width, 2):
            tables.append(floats[: count * width].reshape(count, width))
            floats = floats[count * width :]
        # The compiled loops check no bounds.
        if not (
            len(floats) == len(boosted.values) == boosted_offsets[-1]
            and len(seen.values) == seen_offsets[-1]
            and (len(disliked), len(disliked.values)) == (count, disliked.offsets[-1])
            and Source.MODEL <= sources.min() <= sources.max() <= Source.FALLBACK
            and min(header[1:4].min(), items.min(initial=0), last.min() - UNKNOWN) >= 0
            and integers[4 * count :].max() < len(bundle.item_ids)
        ):
            raise ValueError
    except ValueError as error:
        raise UnavailableError(f"the encoder's answer does not fit {bundle.model}/{bundle.version}") from error
    (vectors, state, profiles), ids, bounds = tables, packed.unknown_item_ids[:], unknown_offsets.tolist()
    unknown = [ids[bounds[row] : bounds[row + 1]] for row in range(count)]
    return Queries(Embeddings(vectors, sources, boosted, floats, state), seen, last, disliked, profiles), unknown
