"""What happens around every gRPC call: authentication, admission, statuses and metrics."""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import grpc
from google.protobuf.descriptor import ServiceDescriptor

from backlist.client.credentials import ServerCredentials
from backlist.errors import BacklistError, DeadlineError
from backlist.serving import metrics
from backlist.serving.admission import Admission, Call
from backlist.serving.batching import MAX_JOINED_BYTES
from backlist.serving.parsing import RequestParser
from backlist.serving.uploads import Uploads

logger = logging.getLogger(__name__)

# Takes a request, and returns its response as a message or already serialized.
Handler = Callable[[Any, Call], Awaitable[Any]]

_NO_DEADLINE_SECONDS = 3600


class Service(Protocol):
    descriptor: ServiceDescriptor

    def handlers(self) -> Mapping[str, Handler]: ...


class Interceptor:
    def __init__(self, protection: ServerCredentials, admission: Admission) -> None:
        self._protection, self._admission, self._uploads = protection, admission, Uploads()
        self._hold: asyncio.Event | None = None

    def attach(self, service: Service, server: grpc.aio.Server) -> None:
        methods = service.descriptor.methods_by_name
        # On the wire a unary request is a stream of one. As a stream, gRPC receives it only when we ask for it.
        handlers: dict[str, Any] = {
            name: grpc.stream_unary_rpc_method_handler(
                self._guarded(name, handler, RequestParser(methods[name].input_type))
            )
            for name, handler in service.handlers().items()
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.descriptor.full_name, handlers)])

    def hold_new_calls(self) -> asyncio.Event:
        """Calls that arrive from now on wait until the event is set."""
        self._hold = asyncio.Event()
        return self._hold

    def _guarded(self, name: str, handler: Handler, parser: RequestParser) -> Callable[[Any, Any], Awaitable[bytes]]:
        latency, succeeded = metrics.LATENCY.labels(name), metrics.REQUESTS.labels(name, "OK")

        async def answer(_: object, context: Any) -> bytes:
            start, call = time.monotonic(), None
            self._admission.arrivals += 1
            try:
                if self._protection.tokens:
                    self._protection.authenticate(context.invocation_metadata())
                if self._hold:
                    await self._hold.wait()
                payload = await self._uploads.receive(
                    (context.peer(), name), context.read, partial(_abort_upload, context)
                )
                if payload is grpc.aio.EOF:
                    raise asyncio.CancelledError  # The call has ended already: it was too large, stalled or cancelled.
                remaining = context.time_remaining()
                if remaining == 0:
                    raise DeadlineError("the deadline passed while the call waited")
                call = Call(self._admission, time.monotonic() + (remaining or _NO_DEADLINE_SECONDS), len(payload))
                response = await _invoke(handler, parser, payload, call)
                if call.holds_memory:
                    # The response stays in memory until a slow caller has read it.
                    context.add_done_callback(lambda _, close=call.close: close())
                    call = None
            except asyncio.CancelledError as error:
                metrics.REQUESTS.labels(name, "CANCELLED").inc()
                _free_request(error)
                raise
            except Exception as error:
                status, message = _explain(name, error)
                metrics.REQUESTS.labels(name, status).inc()
                _free_request(error)
                context.set_code(grpc.StatusCode[status])
                context.set_details(message)
                return b""
            finally:
                payload = None
                if call:
                    call.close()
            succeeded.inc()
            latency.observe(time.monotonic() - start)
            return response

        return answer


async def _invoke(handler: Handler, parser: RequestParser, payload: bytes, call: Call) -> bytes:
    call.reserve_memory(parser.footprint(payload))
    request = parser.parse(payload) if call.size <= MAX_JOINED_BYTES else await call.compute(parser.parse, payload)
    response = await handler(request, call)
    if isinstance(response, bytes):
        return response
    serialized: bytes = response.SerializeToString()
    call.reserve_memory(len(serialized))
    return serialized


async def _abort_upload(context: Any) -> None:
    with suppress(grpc.aio.BaseError):  # `abort` always raises.
        await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "the request arrived too slowly for a busy server")


def _free_request(error: BaseException) -> None:
    """An error and its frames form a cycle, which would keep a large request until the next garbage collection."""
    traceback.clear_frames(error.__traceback__)


def _explain(method: str, error: Exception) -> tuple[str, str]:
    if isinstance(error, BacklistError):
        return error.status, str(error)
    # Without the error's own message, which could quote the request.
    logger.error(
        "%s failed with %s", method, type(error).__name__, extra={"trace": traceback.format_tb(error.__traceback__)}
    )
    return "INTERNAL", "the server failed; its log has the trace"
