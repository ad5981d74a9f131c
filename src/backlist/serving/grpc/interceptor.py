"""Passes every gRPC call to `invoke`, and its outcome back."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import grpc

from backlist.errors import BacklistError
from backlist.rpc.codec import ProtobufCodec
from backlist.serving.invoke import Endpoint, Invoker, Service


def add_service(server: grpc.aio.Server, service: Service, invoker: Invoker) -> None:
    """Offers the service's methods on the server, each by way of the invoker."""
    handlers: dict[str, Any] = {}
    for name, handler in service.handlers().items():
        codec = ProtobufCodec(service.descriptor.methods_by_name[name].input_type)
        # On the wire a unary request is a stream of one. As a stream, gRPC receives it only when we ask for it.
        handlers[name] = grpc.stream_unary_rpc_method_handler(_interceptor(invoker, Endpoint(name, handler, codec)))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.descriptor.full_name, handlers)])


def _interceptor(invoker: Invoker, endpoint: Endpoint) -> Callable[[Any, Any], Awaitable[bytes]]:
    async def intercept(_: object, context: Any) -> bytes:
        outcome = await invoker.invoke(endpoint, _GrpcCall(context))
        if isinstance(outcome, bytes):
            return outcome
        context.set_code(grpc.StatusCode[outcome.status])
        context.set_details(outcome.message)
        return b""

    return intercept


class _GrpcCall:
    """Presents gRPC's context as an `IncomingCall`."""

    __slots__ = ("_context",)

    def __init__(self, context: grpc.aio.ServicerContext[bytes, bytes]) -> None:
        self._context = context

    def authorization(self) -> str:
        metadata: Any = self._context.invocation_metadata()
        return next((value for key, value in metadata if key == "authorization"), "")

    def peer(self) -> str:
        return self._context.peer()

    def read(self) -> Awaitable[object]:
        return self._context.read()

    async def abort(self, error: BacklistError) -> None:
        with suppress(grpc.aio.BaseError):  # gRPC's `abort` always raises.
            await self._context.abort(grpc.StatusCode[error.status], str(error))

    def time_remaining(self) -> float | None:
        return self._context.time_remaining()

    def when_sent(self, callback: Callable[[], None]) -> None:
        self._context.add_done_callback(lambda _: callback())  # type: ignore[arg-type]
