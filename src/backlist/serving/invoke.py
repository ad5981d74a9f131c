"""Answers one call, whatever its transport: authentication, admission, the handler, metrics and the status.

A transport makes an `Endpoint` for each method, wraps each call as an `IncomingCall`, and sends what `invoke` returns.
"""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import Any, NamedTuple, Protocol

from google.protobuf.descriptor import ServiceDescriptor

from backlist.errors import BacklistError, DeadlineError
from backlist.serving.auth import ServerCredentials
from backlist.serving.load.admission import Admission, Call
from backlist.serving.load.batching import MAX_JOINED_BYTES
from backlist.serving.load.uploads import RequestBody, Uploads
from backlist.serving.telemetry import metrics

logger = logging.getLogger(__name__)

# Takes a request, and returns its response as a message or as serialized protobuf.
Handler = Callable[[Any, Call], Awaitable[Any]]

_NO_DEADLINE_SECONDS = 3600


class Service(Protocol):
    """Implements the methods of one service of the protos."""

    descriptor: ServiceDescriptor

    def handlers(self) -> Mapping[str, Handler]:
        """Returns each method's handler, by the method's name."""


class Codec(Protocol):
    """Converts between one method's messages and the bytes that a transport carries."""

    is_slow: bool  # Whether only small messages may be converted on the event loop.

    def footprint(self, payload: bytes) -> int:
        """Returns the bytes of memory that the request will take once it is parsed."""

    def parse(self, payload: bytes) -> Any:
        """Returns the request, or raises InputError."""

    def serialize(self, response: Any) -> bytes:
        """Returns the bytes to send for what a `Handler` returned."""


class IncomingCall(RequestBody, Protocol):
    """Gives access to one call on its transport, from before its request has been received."""

    def authorization(self) -> str:
        """Returns the `authorization` header, or "" if there is none."""

    def peer(self) -> Hashable:
        """Returns what tells this call's connection from the others."""

    def time_remaining(self) -> float | None:
        """Returns the seconds until the caller's deadline: 0 once it has passed, and None if there is none."""

    def when_sent(self, callback: Callable[[], None]) -> None:
        """Runs the callback on the event loop once the caller has read the response or has gone."""


class Failure(NamedTuple):
    """Says why a call has no response."""

    status: str  # The name of a canonical status code, such as NOT_FOUND.
    message: str


class Endpoint:
    """Holds one method's handler, codec and metrics."""

    def __init__(self, method: str, handler: Handler, codec: Codec) -> None:
        self.method, self.handler, self.codec = method, handler, codec
        self.latency, self.successes = metrics.LATENCY.labels(method), metrics.REQUESTS.labels(method, "OK")


class Invoker:
    """Answers the calls of one worker. Its transports share it, and so share its limits."""

    def __init__(self, credentials: ServerCredentials, admission: Admission) -> None:
        self._credentials, self._admission, self._uploads = credentials, admission, Uploads()
        self._hold: asyncio.Event | None = None

    async def invoke(self, endpoint: Endpoint, incoming: IncomingCall) -> bytes | Failure:
        """Returns the serialized response, or the failure to report. It raises only if the call is cancelled."""
        start, call = time.monotonic(), None
        self._admission.arrivals += 1
        try:
            if self._credentials.tokens:
                self._credentials.authenticate(incoming.authorization())
            if self._hold:
                await self._hold.wait()
            payload = await self._uploads.receive((incoming.peer(), endpoint.method), incoming)
            if not isinstance(payload, bytes):
                raise asyncio.CancelledError  # The call has ended already: it was too large, stalled or cancelled.
            call = Call(self._admission, _deadline(incoming.time_remaining()), len(payload))
            response = await _handle(endpoint, payload, call)
            if call.holds_memory:
                incoming.when_sent(call.close)  # The response stays in memory until a slow caller has read it.
                call = None
        except asyncio.CancelledError as error:
            _record_failure(endpoint, "CANCELLED", error)
            raise
        except Exception as error:
            failure = _failure(endpoint, error)
            _record_failure(endpoint, failure.status, error)
            return failure
        finally:
            payload = None
            if call:
                call.close()
        endpoint.successes.inc()
        endpoint.latency.observe(time.monotonic() - start)
        return response

    def hold_new_calls(self) -> asyncio.Event:
        """Makes the calls that arrive from now on wait until the returned event is set."""
        self._hold = asyncio.Event()
        return self._hold


def _deadline(remaining: float | None) -> float:
    if remaining == 0:
        raise DeadlineError("the deadline passed while the call waited")
    return time.monotonic() + (remaining or _NO_DEADLINE_SECONDS)


async def _handle(endpoint: Endpoint, payload: bytes, call: Call) -> bytes:
    codec = endpoint.codec
    call.reserve_memory(codec.footprint(payload))
    on_loop = call.small if codec.is_slow else call.size <= MAX_JOINED_BYTES
    request = codec.parse(payload) if on_loop else await call.compute(codec.parse, payload)
    response = await endpoint.handler(request, call)
    on_loop = call.is_light or not codec.is_slow
    serialized = codec.serialize(response) if on_loop else await call.compute(codec.serialize, response)
    if serialized is not response:  # A handler that returns bytes has reserved them.
        call.reserve_memory(len(serialized))
    return serialized


def _failure(endpoint: Endpoint, error: Exception) -> Failure:
    if isinstance(error, BacklistError):
        return Failure(error.status, str(error))
    # The log leaves out the error's own message, which could quote the request.
    trace = traceback.format_tb(error.__traceback__)
    logger.error("%s failed with %s", endpoint.method, type(error).__name__, extra={"trace": trace})
    return Failure("INTERNAL", "the server failed; its log has the trace")


def _record_failure(endpoint: Endpoint, status: str, error: BaseException) -> None:
    metrics.REQUESTS.labels(endpoint.method, status).inc()
    # An error and its frames form a cycle, which would keep a large request until the next garbage collection.
    traceback.clear_frames(error.__traceback__)
