import pytest
from hypothesis import given
from hypothesis import strategies as st

from backlist import recommend_request
from backlist.errors import InputError
from backlist.rpc.codec import ProtobufCodec
from backlist.v1.encoder_pb2 import BatchEncodeRequest
from backlist.v1.ranker_pb2 import BatchRecommendRequest, RankRequest


def batch(request, size=1000):
    return BatchRecommendRequest(requests=[request]).SerializeToString() * size


@pytest.mark.parametrize(
    ("kind", "payload", "message"),
    [
        (BatchEncodeRequest, b"\n\0" * 1_000_001, "1,000,001 events and other messages"),
        (BatchRecommendRequest, batch(recommend_request("m", history=[""] * 1000)), "1,002,000 events"),
        (BatchRecommendRequest, batch(recommend_request("m", exclude=[""] * 2000)), "2,001,000 ids"),
        (RankRequest, b"\x12\xff\x7f" + bytes(5000), "no valid RankRequest"),
    ],
    ids=["requests", "events", "ids", "cut short"],
)
def test_too_many_values_are_refused_before_parsing(kind, payload, message):
    with pytest.raises(InputError, match=message):
        ProtobufCodec(kind.DESCRIPTOR).footprint(payload)


@given(st.binary(max_size=40), st.integers(0, 200))
def test_the_scan_accepts_whatever_protobuf_does_and_survives_the_rest(noise, position):
    codec = ProtobufCodec(BatchRecommendRequest.DESCRIPTOR)
    request = recommend_request(
        "m", history=[{"item_id": "a", "rating": 1, "time": 2}], attributes={"a": "b"}, count=-1
    )
    valid = batch(request, 200)
    assert codec.footprint(valid) > len(valid)
    damaged = valid[: len(valid) - position] + noise
    try:
        codec.footprint(damaged)
    except InputError:
        with pytest.raises(InputError):
            codec.parse(damaged)
