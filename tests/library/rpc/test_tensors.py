"""The two places where bytes are laid out without protobuf's help."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backlist.core.queries import Source
from backlist.errors import UnavailableError
from backlist.rpc.tensors import pack_queries, unpack_queries
from backlist.v1 import ranker_pb2
from backlist.v1.types_pb2 import Item, Subject
from backlist_ranker.api.responses import ListWriter
from backlist_ranker.selection.dial import Lists
from backlist_ranker.selection.options import Options
from support import SESSION

# The lengths at which a length prefix grows: the id's own, or that of its item.
IDS = st.one_of(st.text(), st.sampled_from([*range(100, 130), *range(16_355, 16_390)]).map("x".__mul__))


@pytest.fixture(scope="module")
def model(local):
    return local.models.resolve("srgnn")[0]


@given(st.lists(IDS, min_size=3, max_size=3), st.booleans(), st.floats(width=32, allow_nan=False))
def test_written_items_equal_protobufs_own(model, ids, rated, number):
    bundle = replace(model.ranker.bundle, tables={"item_ids": ids})
    items, numbers = np.array([[2, 0, 1]] * 3), np.arange(36, dtype=np.float32).reshape(4, 3, 3)
    numbers[0, 0, 1] = number
    sizes, sources = np.array([3, 0, 2]), np.array([Source.MODEL, Source.MODEL, Source.FALLBACK])
    lists = Lists(items, *numbers[:3], sizes, np.zeros(3), sources, numbers[3] if rated else None)
    responses = [ranker_pb2.RecommendResponse(), ranker_pb2.RankResponse(), ranker_pb2.SimilarItemsResponse()]
    ListWriter(bundle).write(lists, [[]] * 3, Options(3, 3, 0.0, "novelty", "all"), responses)
    for row, response in enumerate(responses):
        names = ("score", "relevance", "novelty", "predicted_rating")[: 3 + (rated and row < 2)]
        assert list(response.items) == [
            Item(id=ids[item], **dict(zip(names, numbers[:, row, place].tolist(), strict=False)))
            for place, item in enumerate(items[row, : sizes[row]])
        ]


@pytest.mark.parametrize(
    "damage",
    [
        lambda packed: setattr(packed, "floats", packed.floats[:-4]),
        lambda packed: setattr(packed, "integers", packed.integers[:-1]),
        lambda packed: setattr(packed, "integers", packed.integers[:-4] + (10**6).to_bytes(4, "little")),
        lambda packed: setattr(packed, "integers", packed.integers[:-4] + b"\xff" * 4),
        lambda packed: packed.Clear(),
    ],
)
@pytest.mark.parametrize("dislikes", [[], [{"item_id": "B0120", "rating": -1}]])
def test_packed_queries_arrive_whole_or_are_refused(model, damage, dislikes):
    subjects = [Subject(session=[*SESSION, "?"]), Subject(), Subject(session=["!", "B0060"], history=dislikes)]
    queries, unknown = model.encoder.encode_messages(subjects)
    packed = pack_queries(queries, unknown)
    assert repr(unpack_queries(model.ranker.bundle, packed, 3)) == repr((queries, [["?"], [], ["!"]]))
    damage(packed)
    with pytest.raises(UnavailableError, match="does not fit"):
        unpack_queries(model.ranker.bundle, packed, 3)
