"""Packs a batch of queries for its way from the encoder to the ranker, as named tensors in safetensors.

Both sides hold the same version, so items travel as its row numbers.
"""

import numpy as np
import safetensors.numpy

from backlist.bundle import Bundle
from backlist.core.arrays import Array, Ragged, offsets_of
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Embeddings, Queries, Source
from backlist.errors import UnavailableError
from backlist.rpc.converters import UnknownIds
from backlist.v1.encoder_pb2 import EncodePackedResponse


def pack_queries(queries: Queries, unknown: UnknownIds) -> EncodePackedResponse:
    """Writes the queries, and each subject's unknown ids."""
    embeddings = queries.embeddings
    rows = (queries.seen, queries.disliked, queries.low_rated, embeddings.boosted)
    tensors = {
        "vectors": embeddings.vectors,  # [queries, dimensions]
        "state": embeddings.state,  # [queries, state width]
        "profiles": queries.profiles,  # [queries, 2]
        "boosts": embeddings.boosts,  # [boosted items]
        "sources": embeddings.sources,  # [queries]
        "last": queries.last,  # [queries]
        "users": queries.users,  # [queries]
        # [6, queries]: how many seen, disliked, low-rated, boosted and unknown items each has, and its session's.
        "lengths": np.array([*(own.lengths for own in rows), list(map(len, unknown)), queries.session_lengths]),
        # All seen items, then all disliked, all low-rated and all boosted ones.
        "items": np.concatenate([own.values for own in rows], dtype=np.int32, casting="unsafe"),
    }
    return EncodePackedResponse(
        tensors=safetensors.numpy.save({name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}),
        unknown_item_ids=[item_id for ids in unknown for item_id in ids],
    )


def unpack_queries(bundle: Bundle, packed: EncodePackedResponse, count: int) -> tuple[Queries, UnknownIds]:
    """Reverses `pack_queries`. It checks every shape and row number, since the compiled loops check no bounds."""
    try:
        tensors = safetensors.numpy.load(packed.tensors)

        def tensor(name: str, dtype: type[np.generic], *shape: int) -> Array:
            return tensors[name].astype(dtype, casting="safe").reshape(shape)

        lengths = tensor("lengths", np.int64, 6, count)
        *offsets, unknown_offsets = map(offsets_of, lengths[:-1])
        ends = np.cumsum([own[-1] for own in offsets])
        items = tensor("items", np.int64, ends[-1])
        sources, last, users = (tensor(name, np.int64, count) for name in ("sources", "last", "users"))
        if not (
            Source.MODEL <= sources.min() <= sources.max() <= Source.FALLBACK
            and min(lengths.min(), items.min(initial=0), last.min() - UNKNOWN) >= 0
            and max(items.max(initial=0), last.max()) < len(bundle.catalogue)
            and UNKNOWN <= users.min() <= users.max() < len(bundle.users)
        ):
            raise ValueError
        seen, disliked, low_rated, boosted = (
            Ragged(items[end - own[-1] : end], own) for own, end in zip(offsets, ends, strict=True)
        )
        embeddings = Embeddings(
            tensor("vectors", np.float32, count, bundle.dimensions),
            sources,
            boosted,
            tensor("boosts", np.float32, len(boosted.values)),
            tensor("state", np.float32, count, bundle.state_width),
        )
        profiles = tensor("profiles", np.float32, count, 2)
        queries = Queries(embeddings, seen, last, disliked, profiles, low_rated, users, lengths[[0, -1]].min(0))
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UnavailableError(
            f"the encoder's answer does not fit {bundle.model}/{bundle.version}: is it of another release?"
        ) from error
    ids, bounds = packed.unknown_item_ids[:], unknown_offsets.tolist()
    return queries, [ids[bounds[row] : bounds[row + 1]] for row in range(count)]
