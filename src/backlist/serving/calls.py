"""What happens around every call: authentication, a bound on the queue, statuses and metrics."""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from backlist.errors import BacklistError, DeadlineError, InputError, OverloadError
from backlist.security import Protection
from backlist.serving import metrics

logger = logging.getLogger(__name__)

# Takes a request and its deadline, on the clock of `time.monotonic`.
Handler = Callable[[Any, float], Awaitable[Any]]

_NO_DEADLINE_SECONDS = 3600
# A batch call takes as much room in the queue as this many unary ones.
_BATCH_WEIGHT = 16


class Service(Protocol):
    descriptor: ServiceDescriptor

    def handlers(self) -> Mapping[str, Handler]: ...


class Gate:
    def __init__(self, protection: Protection, max_pending: int) -> None:
        self._protection, self._max_pending = protection, max_pending
        self._pending = 0

    def attach(self, service: Service, server: grpc.aio.Server) -> None:
        methods = service.descriptor.methods_by_name
        handlers: dict[str, Any] = {
            name: grpc.unary_unary_rpc_method_handler(
                self._guarded(name, handler, GetMessageClass(methods[name].input_type))
            )
            for name, handler in service.handlers().items()
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.descriptor.full_name, handlers)])

    def _guarded(self, name: str, handler: Handler, request_type: Any) -> Callable[[bytes, Any], Awaitable[bytes]]:
        latency, succeeded = metrics.LATENCY.labels(name), metrics.REQUESTS.labels(name, "OK")
        weight = _BATCH_WEIGHT if name == "BatchRecommend" else 1

        async def call(payload: bytes, context: Any) -> bytes:
            start, earlier = time.monotonic(), self._pending
            self._pending += weight
            try:
                if self._protection.tokens:
                    self._protection.authenticate(context.invocation_metadata())
                if earlier >= self._max_pending:
                    raise OverloadError("the server has too many calls waiting: try again later")
                remaining = context.time_remaining()
                if remaining == 0:
                    raise DeadlineError("the deadline passed while the call waited")
                response = await handler(_parse(request_type, payload), start + (remaining or _NO_DEADLINE_SECONDS))
                answer: bytes = response.SerializeToString()
            except asyncio.CancelledError:
                metrics.REQUESTS.labels(name, "CANCELLED").inc()
                raise
            except Exception as error:
                status, message = _explain(name, error)
                metrics.REQUESTS.labels(name, status).inc()
                context.set_code(grpc.StatusCode[status])
                context.set_details(message)
                return b""
            finally:
                self._pending -= weight
            succeeded.inc()
            latency.observe(time.monotonic() - start)
            return answer

        return call


def _parse(request_type: Any, payload: bytes) -> Any:
    try:
        return request_type.FromString(payload)
    except DecodeError as error:
        raise InputError(f"the request is no valid {request_type.__name__}") from error


def _explain(method: str, error: Exception) -> tuple[str, str]:
    if isinstance(error, BacklistError):
        return error.status, str(error)
    # Without the error's own message, which could quote the request.
    logger.error(
        "%s failed with %s", method, type(error).__name__, extra={"trace": traceback.format_tb(error.__traceback__)}
    )
    return "INTERNAL", "the server failed; its log has the trace"
