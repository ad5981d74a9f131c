"""The ranker's end of the hop to the encoder service."""

import time
from collections.abc import Sequence
from itertools import cycle

import grpc

from backlist.batches import Queries
from backlist.bundle import Bundle
from backlist.channels import open_channels, raising_backlist_errors
from backlist.errors import DeadlineError, NotFoundError, UnavailableError, VersionNotLoadedError
from backlist.packing import unpack_queries
from backlist.security import Credentials
from backlist.v1.encoder_pb2 import EncodePackedRequest
from backlist.v1.encoder_pb2_grpc import EncoderServiceStub
from backlist.v1.types_pb2 import Subject
from backlist.wire import UnknownIds

CONNECTIONS = 8
LONGEST_WAIT_SECONDS = 2.0
# The rest of a call's time is for the fallback, should the encoder not answer.
_ENCODER_SHARE = 0.8
# An encoder that lets this many such waits in a row run out is left alone, but for one try now and then.
_PATIENCE, _TELLING_WAIT_SECONDS, _REST_SECONDS = 2, 0.2, 1.0


class EncoderConnection:
    def __init__(self, target: str, credentials: Credentials) -> None:
        self._target, self._metadata = target, credentials.metadata()
        self._stubs = cycle(
            [EncoderServiceStub(channel) for channel in open_channels(grpc, target, credentials, CONNECTIONS)]
        )
        self._timeouts, self._next_try = 0, 0.0

    def encode(self, bundle: Bundle, messages: Sequence[Subject], deadline: float) -> tuple[Queries, UnknownIds]:
        request = EncodePackedRequest(model=bundle.model, version=bundle.version, subjects=messages)
        timeout = min(_ENCODER_SHARE * (deadline - time.monotonic()), LONGEST_WAIT_SECONDS)
        if self._timeouts >= _PATIENCE:
            if time.monotonic() < self._next_try:
                raise UnavailableError(f"the encoder at {self._target} hangs")
            self._next_try = time.monotonic() + timeout + _REST_SECONDS
        try:
            with raising_backlist_errors(f"the encoder at {self._target}"):
                packed = next(self._stubs).EncodePacked(request, timeout=timeout, metadata=self._metadata)
        except DeadlineError:
            self._timeouts += timeout >= _TELLING_WAIT_SECONDS
            raise
        except NotFoundError as error:
            raise VersionNotLoadedError(f"the encoder has not loaded {bundle.model!r} yet") from error
        self._timeouts = 0
        return unpack_queries(bundle, packed, len(messages))


class RemoteEncoder:
    """Always names its own version, so that versions never mix."""

    def __init__(self, connection: EncoderConnection, bundle: Bundle) -> None:
        self._connection, self._bundle = connection, bundle

    def encode_messages(self, messages: Sequence[Subject], deadline: float) -> tuple[Queries, UnknownIds]:
        return self._connection.encode(self._bundle, messages, deadline)
