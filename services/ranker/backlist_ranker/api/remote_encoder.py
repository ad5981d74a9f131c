"""Calls the encoder service from the ranker."""

import threading
import time
from collections.abc import Sequence

from backlist.bundle import Bundle
from backlist.client.channels import BlockingChannels
from backlist.client.credentials import Credentials
from backlist.core.queries import Queries
from backlist.errors import (
    BacklistError,
    DeadlineError,
    InputError,
    NotFoundError,
    UnauthenticatedError,
    UnavailableError,
    VersionNotLoadedError,
)
from backlist.rpc.converters import UnknownIds
from backlist.rpc.tensors import unpack_queries
from backlist.serving.telemetry import metrics
from backlist.v1.encoder_pb2 import EncodePackedRequest, EncodePackedResponse
from backlist.v1.types_pb2 import Subject
from backlist_ranker.api.deadlines import encoder_timeout

CONNECTIONS = 8
LONGEST_WAIT_SECONDS = 2.0
# A probe's deadline, and the time from the start of one probe to the next.
_PROBE_SECONDS = 1.0


class EncoderConnection:
    """Calls the encoder through a circuit breaker.

    Only a probe that times out opens the breaker, since a caller's own deadline may be too short for any encoder.
    """

    def __init__(self, target: str, credentials: Credentials) -> None:
        self._name = f"the encoder at {target}"
        self._channels = BlockingChannels(target, credentials, CONNECTIONS, self._name)
        self._hangs = self._refuses = False
        self._answers = 0
        self._in_doubt, self._closed = threading.Event(), threading.Event()
        self._probe()  # So that a wrong token is known before the ranker reports ready.
        self._prober = threading.Thread(target=self._probe_while_in_doubt, daemon=True)
        self._prober.start()

    def problem(self) -> str | None:
        """Returns why the ranker is not ready, or None. An encoder that is down is no reason: the fallback answers."""
        return f"{self._name} rejects this ranker's token: check --encoder-token" if self._refuses else None

    def encode(self, bundle: Bundle, messages: Sequence[Subject], deadline: float) -> tuple[Queries, UnknownIds]:
        """Returns the subjects' queries for this bundle's version and their unknown ids, or raises a BacklistError."""
        if self._hangs:
            raise UnavailableError(f"{self._name} hangs")
        request = EncodePackedRequest(model=bundle.model, version=bundle.version, subjects=messages)
        try:
            packed = self._call(request, min(encoder_timeout(deadline), LONGEST_WAIT_SECONDS))
        except NotFoundError as error:
            raise VersionNotLoadedError(f"the encoder has not loaded {bundle.model!r} yet") from error
        return unpack_queries(bundle, packed, len(messages))

    def close(self) -> None:
        """Stops probing, and closes the channels."""
        self._closed.set()
        self._in_doubt.set()
        self._prober.join()
        self._channels.close()

    def _call(self, request: EncodePackedRequest, timeout: float) -> EncodePackedResponse:
        try:
            packed = self._channels.call(lambda stubs: stubs.encoder.EncodePacked, request, timeout)
        except DeadlineError:
            self._in_doubt.set()
            raise
        except UnauthenticatedError:
            self._set_refuses(True)
            self._in_doubt.set()
            raise
        self._answered()
        return packed

    def _answered(self) -> None:
        self._answers += 1
        if self._refuses:
            self._set_refuses(False)

    def _set_refuses(self, refuses: bool) -> None:
        self._refuses = refuses
        metrics.ENCODER_REFUSED.set(refuses)

    def _probe(self) -> None:
        """Sends an empty call, which passes through the encoder's authentication and its event loop."""
        before, timed_out = self._answers, False
        self._in_doubt.clear()
        try:
            self._call(EncodePackedRequest(), _PROBE_SECONDS)
        except InputError:
            self._answered()  # An older encoder takes no empty call, but it took the token.
        except BacklistError as error:
            timed_out = isinstance(error, DeadlineError)
            self._in_doubt.set()
        # One hung replica must not cut off the others, whose answers arrived meanwhile.
        self._hangs = timed_out and self._answers == before

    def _probe_while_in_doubt(self) -> None:
        while self._in_doubt.wait() and not self._closed.is_set():
            start = time.monotonic()
            self._probe()
            if self._closed.wait(start + _PROBE_SECONDS - time.monotonic()):
                return


class RemoteEncoder:
    """Encodes through the encoder service. It always names its own version, so that versions never mix."""

    def __init__(self, connection: EncoderConnection, bundle: Bundle) -> None:
        self._connection, self._bundle = connection, bundle

    def encode_messages(self, messages: Sequence[Subject], deadline: float) -> tuple[Queries, UnknownIds]:
        """Returns each subject's query and its unknown ids."""
        return self._connection.encode(self._bundle, messages, deadline)
