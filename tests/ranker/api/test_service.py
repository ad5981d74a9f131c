import asyncio
import math

import grpc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backlist import AsyncClient, limits, recommend_request
from backlist.errors import InputError, NotFoundError, VersionNotLoadedError
from backlist.v1 import ranker_pb2
from backlist.v1 import types_pb2 as pb
from support import METHODS, SESSION, ids, metric


def test_joined_calls_of_every_kind_answer_as_lone_ones_and_a_bad_one_fails_alone(server, client):
    items = [f"B{number:04}" if number % 3 else "?" for number in range(0, 600, 10)]
    asked = [(METHODS[at % 4], item, {"count": 5 + at % 2}) for at, item in enumerate(items)]
    queries = [client.encode(method, session=[item]) for method, item, _ in asked]
    bad = client.encode("srgnn", session=SESSION)
    bad.vector[0] = math.nan

    async def together():
        async with AsyncClient(server.address) as own:
            return await asyncio.gather(
                *(own.similar_items(method, item, **fields) for method, item, fields in asked),
                own.rank("srgnn", bad),
                *(own.rank(method, query, **fields) for (method, _, fields), query in zip(asked, queries, strict=True)),
                return_exceptions=True,
            )

    before = metric(server, "backlist_batch_size_count", service="ranker")
    answers = asyncio.run(together())
    assert metric(server, "backlist_batch_size_count", service="ranker") - before < len(answers)
    assert isinstance(answers.pop(len(asked)), InputError)
    alone = [client.similar_items(method, item, **fields) for method, item, fields in asked]
    alone += [client.rank(method, query, **fields) for (method, _, fields), query in zip(asked, queries, strict=True)]
    assert [(ids(one), one.source, one.unknown_item_ids) for one in answers] == [
        (ids(one), one.source, one.unknown_item_ids) for one in alone
    ]


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"model": "nothing"}, NotFoundError, "no model 'nothing'"),
        ({"model": "../" * 9000}, NotFoundError, "no model"),
        ({"model": ""}, InputError, "names no model"),
        ({"label": "canary"}, NotFoundError, "no label"),
        ({"version": "v0"}, VersionNotLoadedError, "not loaded"),
        ({"x": 1.01}, InputError, "from -1 to 1"),
        ({"x": math.nan}, InputError, "from -1 to 1"),
        ({"count": -1}, InputError, "count"),
        ({"count": 1001}, InputError, "1,000"),
        ({"pool": 10}, InputError, "pool"),
        ({"session": ["a"] * 10_001}, InputError, "limit of 10,000"),
        ({"exclude": ["a"] * 100_001}, InputError, "limit of 100,000"),
        ({"history": [{"item_id": "a", "rating": math.inf}]}, InputError, "finite"),
        ({"history": [{"item_id": "a", "time": 1.8e12}]}, InputError, "seconds"),
        ({"where": {"colour": "red"}}, InputError, "no item attribute 'colour'; it has: shelf"),
        ({"session": "B0000"}, InputError, "list of ids"),
        ({"allow": []}, InputError, "allow is empty"),
    ],
)
def test_a_bad_request_gets_its_status(client, fields, error, message):
    with pytest.raises(error, match=message):
        client.recommend(**{"model": "srgnn", **fields})


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (lambda query: query.vector.pop(), InputError),
        (lambda query: query.vector.__setitem__(0, math.nan), InputError),
        (lambda query: query.vector.__setitem__(0, 1e38), InputError),
        (lambda query: query.ClearField("rescorer_state"), InputError),
        (lambda query: query.ClearField("model_version"), InputError),
        (lambda query: setattr(query, "model_version", "other"), VersionNotLoadedError),
    ],
)
def test_a_bad_query_gets_its_status(client, damage, error):
    damage(query := client.encode("tfpgm", user_id="U1"))
    with pytest.raises(error):
        client.rank("tfpgm", query)


def test_the_largest_batch_fits_and_a_larger_one_names_the_limit(split):
    request = recommend_request("mc-timesvd", user_id="U1", count=limits.MAX_BATCH_ITEMS // limits.MAX_BATCH)
    assert (
        sum(len(response.items) for response in split[1].batch_recommend([request] * limits.MAX_BATCH))
        == limits.MAX_BATCH_ITEMS
    )
    with pytest.raises(InputError, match="limit of 1,000"):
        split[1].batch_recommend([request] * (limits.MAX_BATCH + 1))
    with pytest.raises(InputError, match="limit of 100,000"):
        split[1].batch_recommend([recommend_request("pnw", count=1000)] * 101)


texts = st.sampled_from([*SESSION, "U1", "shelf", "price", "age", "Travel", "nan", "1e999"]) | st.text(max_size=3)
numbers = st.floats(-1, 1, width=32) | st.floats(width=32)
enums, some_texts = st.sampled_from([0, 1, 2, 3] * 3 + [9, -1]), st.lists(texts, max_size=4)


def messages(kind, **fields):
    return st.fixed_dictionaries({}, optional=fields).map(lambda values: kind(**values))


list_fields = {
    "count": st.integers(-1, 70),
    "novelty": messages(
        pb.Novelty,
        mode=enums,
        x=numbers,
        scoring=enums,
        pool=st.sampled_from([1, 70, 5000]),
        order_by_relevance=st.booleans(),
    ),
    "filter": messages(
        pb.Filter,
        exclude_item_ids=some_texts,
        allow_item_ids=some_texts,
        exclude_seen=enums,
        conditions=st.lists(messages(pb.Condition, attribute=texts, any_of=some_texts, at_least=numbers), max_size=1),
    ),
}
subjects = messages(
    pb.Subject,
    session=some_texts,
    user_id=texts,
    history=st.lists(messages(pb.Event, item_id=texts, rating=numbers | st.just(9e11), time=numbers), max_size=3),
    attributes=st.dictionaries(texts, texts, max_size=2),
)


@settings(max_examples=400)
@given(st.data(), st.sampled_from(METHODS), st.sampled_from(["Recommend", "Rank", "SimilarItems"]))
def test_any_request_gets_a_valid_list_or_a_precise_status(server, client, data, method, call):
    own = {"Recommend": {"subject": subjects}, "Rank": {}, "SimilarItems": {"item_id": texts}}[call]
    request = data.draw(messages(getattr(ranker_pb2, f"{call}Request"), **list_fields, **own))
    request.model = method
    if call == "Rank":
        request.query.CopyFrom(client.encode(method, session=SESSION))
        request.query.vector[0] = data.draw(numbers)
        profile = messages(pb.NoveltyProfile, mean=numbers, spread=numbers)
        request.query.MergeFrom(
            data.draw(
                messages(
                    pb.Query,
                    novelty_profile=profile,
                    source=enums,
                    seen_item_ids=some_texts,
                    boosts=st.dictionaries(texts, numbers, max_size=2),
                )
            )
        )
    payload = request.SerializeToString() + data.draw(st.sampled_from([b""] * 9 + [b"\xff"]))
    with grpc.insecure_channel(server.address) as channel:
        try:
            answer = channel.unary_unary(f"/backlist.v1.RankerService/{call}")(payload, timeout=10)
        except grpc.RpcError as error:
            status = error.code()
        else:
            status, response = grpc.StatusCode.OK, ranker_pb2.RecommendResponse.FromString(answer)
            assert len(set(ids(response))) == len(response.items) <= (request.count or 20)
            assert request.HasField("filter") or len(response.items) == (request.count or 20)
            assert all(
                math.isfinite(item.score + item.predicted_rating) and 0 <= item.relevance <= 1 and 0 < item.novelty <= 1
                for item in response.items
            )
    assert status in (grpc.StatusCode.OK, grpc.StatusCode.INVALID_ARGUMENT)


def test_rank_takes_the_longest_query_that_encode_gives_and_refuses_longer_ones(client):
    query = client.encode("pnw", user_id="U1", session=["B0000"] * limits.MAX_SUBJECT_EVENTS)
    assert len(query.seen_item_ids) > limits.MAX_SUBJECT_EVENTS
    assert len(client.rank("pnw", query, exclude_seen="none").items) == 20
    for kind in ("seen", "disliked", "unknown"):
        getattr(query := client.encode("pnw", user_id="U1"), f"{kind}_item_ids").extend(["B0000"] * 20_000)
        with pytest.raises(InputError, match=f"{kind} ids are over the limit"):
            client.rank("pnw", query)
