"""Connects a client, or the ranker, to a service, with load balancing and retries."""

import json
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any, cast

import grpc

from backlist.client.credentials import Credentials
from backlist.errors import error_for_status
from backlist.limits import MAX_RESPONSE_BYTES
from backlist.v1.encoder_pb2_grpc import EncoderServiceStub
from backlist.v1.ranker_pb2_grpc import RankerServiceStub

_SERVICE_CONFIG = {
    # Every address of a name gets calls, where gRPC would use only the first.
    "loadBalancingConfig": [{"round_robin": {}}],
    # Every call is safe to repeat. A server cancels those that cross its notice that it is stopping.
    "retryThrottling": {"maxTokens": 100, "tokenRatio": 0.1},
    "methodConfig": [
        {
            "name": [{}],
            "retryPolicy": {
                "maxAttempts": 4,
                "initialBackoff": "0.005s",
                "maxBackoff": "0.05s",
                "backoffMultiplier": 2,
                "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"],
            },
        }
    ],
}

_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", MAX_RESPONSE_BYTES),
    ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
    # A peer whose machine is gone closes nothing, and would keep getting its share of the calls.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),  # Or all channels would share one connection.
]
# One try, and a second at most to connect, so that a server that is down still fails a call fast.
_LAST_TRY_OPTIONS = [*_OPTIONS, ("grpc.enable_retries", 0), ("grpc.min_reconnect_backoff_ms", 1000)]


class Stubs:
    """Holds both services' stubs on one channel."""

    def __init__(self, channel: grpc.Channel) -> None:
        self.ranker, self.encoder = RankerServiceStub(channel), EncoderServiceStub(channel)


type StubMethod[Request, Response] = Callable[[Stubs], grpc.UnaryUnaryMultiCallable[Request, Response]]


class _Channels:
    """Holds a pool of channels, since a server's workers share out connections and not calls.

    A channel that could not connect fails every call until its backoff ends, even if the server is up by then. So a
    call that finds no server has a last try on a new channel, which connects at once.
    """

    _transport: Any

    def __init__(self, target: str, credentials: Credentials, count: int, name: str = "") -> None:
        """Opens `count` channels. `name` stands for the target in errors."""
        self._name = name or target
        self._target = f"ipv4:{target}" if "," in target and target[0].isdigit() else target
        self._secure, self._metadata = credentials.for_channel(), credentials.metadata()
        self._channels = [self._open(_OPTIONS) for _ in range(count)]
        self._stubs = cycle(list(map(Stubs, self._channels)))

    def _open(self, options: list[tuple[str, Any]]) -> Any:
        if self._secure:
            return self._transport.secure_channel(self._target, self._secure, options)
        return self._transport.insecure_channel(self._target, options)


class BlockingChannels(_Channels):
    """Makes blocking calls over a pool of channels, in round robin."""

    _transport = grpc

    def call[Request, Response](
        self, method: StubMethod[Request, Response], request: Request, timeout: float
    ) -> Response:
        """Returns the method's response within `timeout` seconds, or raises a BacklistError."""
        start = time.monotonic()
        with _raising_backlist_errors(self._name):
            try:
                return method(next(self._stubs))(request, timeout=timeout, metadata=self._metadata)
            except grpc.RpcError as error:
                timeout = _time_for_last_try(error, start, timeout)
            with self._open(_LAST_TRY_OPTIONS) as channel:
                return method(Stubs(channel))(request, timeout=timeout, metadata=self._metadata)

    def close(self) -> None:
        """Closes every channel."""
        for channel in self._channels:
            channel.close()


class AsyncChannels(_Channels):
    """Makes asyncio calls over a pool of channels, in round robin."""

    _transport = grpc.aio

    async def call[Request, Response](
        self, method: StubMethod[Request, Response], request: Request, timeout: float
    ) -> Response:
        """Returns the method's response within `timeout` seconds, or raises a BacklistError."""

        def ask(stubs: Stubs) -> Awaitable[Response]:
            return cast(Awaitable[Response], method(stubs)(request, timeout=timeout, metadata=self._metadata))

        start = time.monotonic()
        with _raising_backlist_errors(self._name):
            try:
                return await ask(next(self._stubs))
            except grpc.RpcError as error:
                timeout = _time_for_last_try(error, start, timeout)
            async with self._open(_LAST_TRY_OPTIONS) as channel:
                return await ask(Stubs(channel))

    async def close(self) -> None:
        """Closes every channel."""
        for channel in self._channels:
            await channel.close()


def _time_for_last_try(error: grpc.RpcError, start: float, timeout: float) -> float:
    """Raises the error again, unless the call found no server and has time left."""
    # Untyped callers may pass None, which gRPC takes for no deadline.
    left = timeout and timeout - (time.monotonic() - start)
    if error.code() != grpc.StatusCode.UNAVAILABLE or (timeout and left <= 0):
        raise error
    return left


@contextmanager
def _raising_backlist_errors(target: str) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        status, message = error.code().name, error.details() or ""
        if status in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
            message = f"no answer from {target}: {message}"
        elif status == "CANCELLED":
            status, message = "RESOURCE_EXHAUSTED", f"{target} dropped the call: it is flooded, or stopping"
        raise error_for_status(status, message) from error
