import asyncio
import json
import math
import subprocess

import grpc
import psutil
import pytest
from google.protobuf import json_format
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hypothesis import given, settings
from hypothesis import strategies as st

from backlist import AsyncClient, Client, limits, recommend_request
from backlist.errors import InputError, NotFoundError, VersionNotLoadedError
from backlist.v1 import ranker_pb2
from backlist.v1 import types_pb2 as pb
from backlist.v1.encoder_pb2 import EncodeRequest
from backlist_cli.processes import running
from support import METHODS, ROOT, SESSION, command, ids, metric, program

SUBJECTS = [
    {"session": ["?", *SESSION]},
    {"session": [*SESSION, "?"]},
    {"user_id": "U1"},
    {"user_id": "U1", "history": ["B0100"]},
    {},
]


@pytest.fixture(scope="module")
def split(store):
    where = ("--store", store.location)
    with (
        running("encoder", *where) as encoder,
        running("ranker", *where, "--encoder", encoder.address) as ranker,
        Client(encoder.address) as to_encoder,
        Client(ranker.address) as to_ranker,
    ):
        yield to_encoder, to_ranker


def comparable(response):
    return (
        response.items,
        response.model_version,
        response.source,
        response.unknown_item_ids,
        response.x,
        response.scoring,
    )


@pytest.mark.parametrize("method", METHODS)
def test_every_route_gives_the_same_list(local, client, split, method):
    encoder, ranker = split
    for subject in SUBJECTS:
        expected = comparable(local.recommend(method, **subject, scoring="personalized", x=0))
        for route in (client, ranker):
            assert comparable(route.recommend(method, **subject, scoring="personalized", x=0)) == expected
        assert (
            comparable(ranker.rank(method, encoder.encode(method, **subject), scoring="personalized", x=0)) == expected
        )
    assert comparable(ranker.similar_items(method, "B0000")) == comparable(local.similar_items(method, "B0000"))


def test_batches_keep_their_order_across_models(local, split):
    requests = [
        recommend_request(method, **subject, count=3 + at) for at, subject in enumerate(SUBJECTS) for method in METHODS
    ]
    responses = split[1].batch_recommend(requests)
    assert list(map(ids, responses)) == list(map(ids, local.batch_recommend(requests)))
    assert len({response.request_id for response in responses}) == len(requests)
    queries = split[0].batch_encode(EncodeRequest(model=one.model, subject=one.subject) for one in requests)
    assert [query.model_version for query in queries] == [response.model_version for response in responses]
    assert split[1].batch_recommend([]) == split[0].batch_encode([]) == []


def test_the_async_client_and_concurrent_calls_are_batched(server, client, local):
    async def ask():
        async with AsyncClient(server.address) as own:
            query = await own.encode("srgnn", session=SESSION)
            assert ids(await own.rank("srgnn", query)) == ids(
                (await own.batch_recommend([recommend_request("srgnn", session=SESSION)]))[0]
            )
            assert [model.labels for model in await own.list_models()] == [["stable"]] * 4
            with pytest.raises(NotFoundError):
                await own.similar_items("nothing", "B0000")
            return await asyncio.gather(*(own.recommend("pnw", user_id=f"U{user}") for user in range(200)))

    def passes():
        return metric(server, "backlist_batch_size_count", service="ranker")

    before = passes()
    assert list(map(ids, asyncio.run(ask()))) == [
        ids(local.recommend("pnw", user_id=f"U{user}")) for user in range(200)
    ]
    assert passes() - before < 200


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


def test_a_server_listens_only_on_loopback_and_calls_nobody(server):
    connections = psutil.Process(server.process.pid).net_connections()
    assert {
        address.ip.removeprefix("::ffff:") for one in connections for address in (one.laddr, one.raddr) if address
    } == {"127.0.0.1"}
    with grpc.insecure_channel(server.address) as channel:
        for service in ("", "backlist.v1.RankerService", "backlist.v1.EncoderService"):
            status = (
                health_pb2_grpc.HealthStub(channel)
                .Check(health_pb2.HealthCheckRequest(service=service), timeout=10)
                .status
            )
            assert status == health_pb2.HealthCheckResponse.SERVING


def test_a_taken_port_and_an_empty_store_are_explained(server, store, tmp_path):
    port = server.address.rpartition(":")[2]
    for workers in (1, 2):
        arguments = ("--workers", workers, "--models", "pnw")
        assert (
            "is the port taken"
            in command("encoder", "--store", store.location, "--port", port, *arguments, status=1).stderr
        )
        assert "holds no model" in command("encoder", "--store", tmp_path, "--port", 0, *arguments, status=1).stderr


def test_the_recommend_command_gives_the_same_lines_from_a_store_and_a_server(server, store, local):
    lines = [
        '{"model": "srgnn", "subject": {"session": ["B0000", "?"]}, "novelty": {"x": 0}}',
        "",
        '{"subject": {"user_id": "U1"}, "novelty": {"mode": "NOVEL"}}',
    ]
    asked = ("recommend", "--input", "-", "--model", "pnw")
    outputs = [
        command(*asked, *where, input="\n".join(lines)).stdout
        for where in (("--store", store.location), ("--target", server.address))
    ]
    assert outputs[0] == outputs[1]
    expected = [
        local.recommend("srgnn", session=["B0000", "?"], x=0),
        local.recommend("pnw", user_id="U1", mode="novel"),
    ]
    assert [json_format.Parse(line, ranker_pb2.RecommendResponse()) for line in outputs[0].splitlines()] == expected
    for bad in ('{"novelty": {"x": 2}}', "{not json"):
        assert (
            "line 4: " in command(*asked, "--target", server.address, input="\n".join([*lines, bad]), status=1).stderr
        )
    table = command("recommend", "--store", store.location, "--model", "srgnn", "--session", "B0000,B0001").stdout
    assert "Bread" in table


def test_the_grpcurl_example(server, local):
    program("grpcurl")
    output = subprocess.run(
        [ROOT / "examples/grpcurl.sh", server.address, "srgnn"], capture_output=True, check=True, timeout=60
    ).stdout
    assert [item["id"] for item in json.loads(output)["items"]] == ids(
        local.recommend("srgnn", session=SESSION[:2], count=5, mode="novel")
    )


def test_the_node_example(server, local):
    node = program("node", "your system's packages")
    if not (ROOT / "examples/node/node_modules").exists():
        program("the example's packages", "npm, with `npm install --prefix examples/node`")
    output = subprocess.run(
        [node, ROOT / "examples/node/recommend.mjs", server.address, "srgnn", *SESSION],
        capture_output=True,
        check=True,
        timeout=60,
    ).stdout
    assert [item["id"] for item in json.loads(output)["items"]] == ids(
        local.recommend("srgnn", session=SESSION, count=5, mode="novel")
    )
