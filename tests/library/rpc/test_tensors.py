import numpy as np
import pytest
import safetensors.numpy

from backlist.errors import UnavailableError
from backlist.rpc.tensors import pack_queries, unpack_queries
from backlist.v1.types_pb2 import Subject
from support import SESSION


@pytest.fixture(scope="module")
def model(local):
    return local.models.resolve("srgnn")[0]


def changed(name, change):
    def damage(packed):
        tensors = safetensors.numpy.load(packed.tensors)
        packed.tensors = safetensors.numpy.save({**tensors, name: np.ascontiguousarray(change(tensors[name]))})

    return damage


@pytest.mark.parametrize(
    "damage",
    [
        changed("vectors", lambda vectors: vectors[:, :-1]),
        changed("items", lambda items: items[:-1]),
        changed("items", lambda items: items + 10**6),
        changed("items", lambda items: -items - 1),
        changed("items", lambda items: items.astype(np.float32)),
        changed("last", lambda last: last - 2),
        changed("users", lambda users: users + 10**6),
        changed("sources", lambda sources: sources * 0),
        lambda packed: setattr(packed, "tensors", packed.tensors[:-1]),
        lambda packed: packed.Clear(),
    ],
)
@pytest.mark.parametrize("dislikes", [[], [{"item_id": "B0120", "rating": -1}]])
def test_packed_queries_arrive_whole_or_are_refused(model, damage, dislikes):
    subjects = [
        Subject(session=[*SESSION, "?"]),
        Subject(user_id="U1"),
        Subject(session=["!", "B0060"], history=dislikes),
    ]
    queries, unknown = model.encoder.encode_messages(subjects)
    packed = pack_queries(queries, unknown)
    assert repr(unpack_queries(model.ranker.bundle, packed, 3)) == repr((queries, [["?"], [], ["!"]]))
    damage(packed)
    with pytest.raises(UnavailableError, match="does not fit"):
        unpack_queries(model.ranker.bundle, packed, 3)
