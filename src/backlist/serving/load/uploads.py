"""Bounds how many requests are being received at once, since a request's size is known only once it has arrived."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Hashable
from dataclasses import dataclass
from typing import Protocol

from backlist.errors import BacklistError, OverloadError

# Any senders may take the first slots. The others are for senders that have none, one each.
_SHARED_SLOTS, _SLOTS = 4, 8
# Senders whose latest request was large have only this many slots between them.
_LARGE_SLOTS, _LARGE_BYTES, _REMEMBERED_SENDERS = 2, 2**20, 4096
# Flow control lets each waiting call send 64 KiB.
_MOST_WAITING = 1024
# While calls wait, an upload is aborted once it is slow and every slot is taken, or once it has stalled.
# Its age is in ticks, so that a busy event loop does not make it look slow.
_TICK_SECONDS, _SLOW_TICKS, _STALLED_TICKS = 0.25, 8, 120


class RequestBody(Protocol):
    """Receives one call's request from its transport."""

    def read(self) -> Awaitable[object]:
        """Returns the request's bytes, or anything else if the call ended before they arrived."""

    async def abort(self, error: BacklistError) -> None:
        """Fails the call while its request is still arriving, which makes `read` return."""


@dataclass(slots=True, eq=False)
class _Upload:
    sender: Hashable
    body: RequestBody | None  # None once it has been aborted.
    ticks: int = 0


class Uploads:
    """Gives out upload slots by fair queuing, so that a small request never waits behind all the large ones."""

    def __init__(self) -> None:
        self._receiving: set[_Upload] = set()
        self._waiting: dict[Hashable, deque[tuple[_Upload, asyncio.Future[None]]]] = {}
        self._large_senders: dict[Hashable, None] = {}  # An ordered set, oldest first.
        self._watchdog: asyncio.Task[None] | None = None

    async def receive(self, sender: Hashable, body: RequestBody) -> object:
        """Waits for a slot, and returns what `body.read` does. `sender` names a connection and a method."""
        upload = _Upload(sender, body)
        try:
            if sender not in self._waiting and self._has_slot(sender):
                self._receiving.add(upload)
            else:
                await self._turn(upload)
            message = await body.read()
            if self._large_senders:
                self._large_senders.pop(sender, None)
            if not isinstance(message, bytes) or len(message) > _LARGE_BYTES:
                self._remember_large(sender)
            return message
        finally:
            self._receiving.discard(upload)
            if self._waiting:
                self._hand_over()

    def _has_slot(self, sender: Hashable) -> bool:
        receiving, large = self._receiving, self._large_senders
        if sender in large and sum(upload.sender in large for upload in receiving) >= _LARGE_SLOTS:
            return False
        return len(receiving) < _SHARED_SLOTS or (
            len(receiving) < _SLOTS and all(upload.sender != sender for upload in receiving)
        )

    def _remember_large(self, sender: Hashable) -> None:
        self._large_senders[sender] = None
        if len(self._large_senders) > _REMEMBERED_SENDERS:
            del self._large_senders[next(iter(self._large_senders))]

    def _turn(self, upload: _Upload) -> asyncio.Future[None]:
        own = self._waiting.setdefault(upload.sender, deque())
        if len(own) * len(self._waiting) >= _MOST_WAITING:
            raise OverloadError("the server has too many calls waiting to be received: try again later")
        loop = asyncio.get_running_loop()
        own.append((upload, turn := loop.create_future()))
        if self._watchdog is None or self._watchdog.done():
            self._watchdog = loop.create_task(self._abort_slow_uploads())
        return turn

    def _hand_over(self) -> None:
        while (sender := next(filter(self._has_slot, self._waiting), None)) is not None:
            own = self._waiting.pop(sender)
            upload, turn = own.popleft()
            if own:
                self._waiting[sender] = own  # At the back.
            if not turn.cancelled():
                self._receiving.add(upload)
                turn.set_result(None)

    async def _abort_slow_uploads(self) -> None:
        while self._waiting:
            allowed = _SLOW_TICKS if len(self._receiving) >= _SLOTS else _STALLED_TICKS
            for upload in list(self._receiving):
                upload.ticks += 1
                if upload in self._receiving and upload.ticks > allowed and (body := upload.body):
                    upload.body = None
                    await body.abort(OverloadError("the request arrived too slowly for a busy server"))
            await asyncio.sleep(_TICK_SECONDS)
