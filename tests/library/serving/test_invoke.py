"""The serving core, driven by a transport that is a few lines of Python."""

import asyncio
from dataclasses import dataclass, field

import pytest
from prometheus_client import REGISTRY

from backlist import recommend_request
from backlist.rpc.codec import ProtobufCodec
from backlist.serving.auth import ServerCredentials
from backlist.serving.invoke import Endpoint, Failure, Invoker
from backlist.serving.load.admission import Admission
from backlist.serving.model_watcher import ModelWatcher
from backlist.v1.ranker_pb2 import RecommendRequest, RecommendResponse
from backlist_local.version import load_version
from backlist_ranker.api.service import RankerService
from support import ids

REQUEST = recommend_request("pnw", user_id="U1").SerializeToString()


@dataclass
class FakeCall:
    payload: bytes | None = REQUEST
    header: str = "Bearer secret"
    seconds: float | None = None
    callbacks: list = field(default_factory=list)

    def authorization(self):
        return self.header

    def peer(self):
        return "caller"

    async def read(self):
        return self.payload

    def time_remaining(self):
        return self.seconds

    def when_sent(self, callback):
        self.callbacks.append(callback)


def endpoint(handler):
    return Endpoint("Test", handler, ProtobufCodec(RecommendRequest.DESCRIPTOR))


def invoker(max_pending=8):
    return Invoker(ServerCredentials(tokens=("secret",)), Admission(max_pending))


def calls(status):
    return REGISTRY.get_sample_value("backlist_requests_total", {"method": "Test", "status": status}) or 0


@pytest.fixture(scope="module")
def recommend(store):
    models = ModelWatcher(store, load_version, ("pnw",))
    models.refresh()
    return endpoint(RankerService(models, None, remote_encoder=False).handlers()["Recommend"])


def test_a_call_gets_its_list_and_is_counted(recommend, local):
    before = calls("OK")
    response = RecommendResponse.FromString(asyncio.run(invoker().invoke(recommend, FakeCall())))
    assert ids(response) == ids(local.recommend("pnw", user_id="U1"))
    assert calls("OK") == before + 1


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"header": ""}, "UNAUTHENTICATED"),
        ({"header": "Bearer other"}, "UNAUTHENTICATED"),
        ({"seconds": 0}, "DEADLINE_EXCEEDED"),
        ({"payload": b"\xff"}, "INVALID_ARGUMENT"),
        ({"payload": recommend_request("nothing").SerializeToString()}, "NOT_FOUND"),
    ],
)
def test_a_failure_gets_its_status_and_is_counted(recommend, fields, status):
    before = calls(status)
    assert asyncio.run(invoker().invoke(recommend, FakeCall(**fields))).status == status
    assert calls(status) == before + 1


def test_a_call_that_ends_before_its_request_arrives_counts_as_cancelled(recommend):
    before = calls("CANCELLED")
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(invoker().invoke(recommend, FakeCall(None)))
    assert calls("CANCELLED") == before + 1


def test_a_fault_of_the_server_quotes_nothing_from_the_request(caplog):
    async def fail(request, call):
        raise KeyError(request.subject.user_id)

    failure = asyncio.run(invoker().invoke(endpoint(fail), FakeCall()))
    assert failure == Failure("INTERNAL", "the server failed; its log has the trace")
    assert caplog.messages == ["Test failed with KeyError"]


def test_a_call_past_the_limit_is_refused_until_another_ends(recommend):
    async def scenario():
        core = invoker(max_pending=1)
        first, second = await asyncio.gather(*(core.invoke(recommend, FakeCall()) for _ in range(2)))
        return type(first), second.status, type(await core.invoke(recommend, FakeCall()))

    assert asyncio.run(scenario()) == (bytes, "RESOURCE_EXHAUSTED", bytes)


def test_a_large_response_keeps_its_share_until_it_is_sent():
    async def large(request, call):
        return RecommendResponse(request_id="x" * 2**20)

    async def scenario():
        core, slow = invoker(max_pending=1), FakeCall()
        await core.invoke(endpoint(large), slow)
        refused = await core.invoke(endpoint(large), FakeCall())
        slow.callbacks.pop()()
        return refused.status, type(await core.invoke(endpoint(large), FakeCall()))

    assert asyncio.run(scenario()) == ("RESOURCE_EXHAUSTED", bytes)
