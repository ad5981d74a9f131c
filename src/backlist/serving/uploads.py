"""Bounds how many requests are being received at once, since a request's size is known only once it has arrived."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from backlist.errors import OverloadError

Message = TypeVar("Message")

# Any connections may take the first places. The others are for connections that have none, one each.
_SHARED_PLACES, _PLACES = 4, 12
# Flow control lets each waiting call send 64 KiB.
_MOST_WAITING = 1024
_STALLED_SECONDS = 2.0


@dataclass(slots=True, eq=False)
class _Upload:
    connection: str
    abort: Callable[[], Awaitable[None]] | None
    start: float = 0.0


class Uploads:
    """A semaphore that serves connections in turn, so that a small request never waits behind all the large ones."""

    def __init__(self) -> None:
        self._receiving: set[_Upload] = set()
        self._waiting: dict[str, deque[tuple[_Upload, asyncio.Future[None]]]] = {}
        self._watchdog: asyncio.Task[None] | None = None

    async def receive(
        self, connection: str, read: Callable[[], Awaitable[Message]], abort: Callable[[], Awaitable[None]]
    ) -> Message:
        """`abort` must make `read` return. It is for an upload that stalls while others wait."""
        upload = _Upload(connection, abort)
        try:
            if connection not in self._waiting and self._has_place(connection):
                self._begin(upload)
            else:
                await self._turn(upload)
            return await read()
        finally:
            self._receiving.discard(upload)
            if self._waiting:
                self._hand_over()

    def _has_place(self, connection: str) -> bool:
        taken = len(self._receiving)
        return taken < _SHARED_PLACES or (
            taken < _PLACES and all(upload.connection != connection for upload in self._receiving)
        )

    def _begin(self, upload: _Upload) -> None:
        upload.start = time.monotonic()
        self._receiving.add(upload)

    def _turn(self, upload: _Upload) -> asyncio.Future[None]:
        own = self._waiting.setdefault(upload.connection, deque())
        if len(own) * len(self._waiting) >= _MOST_WAITING:
            raise OverloadError("the server has too many calls waiting to be received: try again later")
        loop = asyncio.get_running_loop()
        own.append((upload, turn := loop.create_future()))
        if self._watchdog is None or self._watchdog.done():
            self._watchdog = loop.create_task(self._abort_stalled())
        return turn

    def _hand_over(self) -> None:
        while (connection := next(filter(self._has_place, self._waiting), None)) is not None:
            own = self._waiting.pop(connection)
            upload, turn = own.popleft()
            if own:
                self._waiting[connection] = own  # At the back.
            if not turn.cancelled():
                self._begin(upload)
                turn.set_result(None)

    async def _abort_stalled(self) -> None:
        while self._waiting:
            await asyncio.sleep(_STALLED_SECONDS / 4)
            for upload in list(self._receiving):
                stalled = upload in self._receiving and time.monotonic() > upload.start + _STALLED_SECONDS
                if stalled and self._waiting and (abort := upload.abort):
                    upload.abort = None
                    await abort()
