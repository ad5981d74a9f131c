"""Admits or refuses calls: light ones by their number, and heavy ones by their cost and memory."""

import asyncio
import contextvars
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from backlist import limits
from backlist.errors import DeadlineError, OverloadError
from backlist.host.system import release_freed_memory
from backlist.rpc import costs
from backlist.serving.load.sharing import CoreSharing

_MEMORY_BYTES = 256 * 2**20
# Below this, `max_pending` bounds a call's memory well enough.
_UNCOUNTED_BYTES = 256 * 2**10
# Heavy calls may hold this much cost for each of `max_pending`, and each of them counts as at least this much.
_COST_PER_PLACE = 64_000
_WAITING_THREADS = 4
# After a call this large, the allocator is told to hand freed memory back.
_TRIM_BYTES = 8 * 2**20


class _Budget:
    """Shares a capacity by dynamic threshold: a call may take half of what is left, so small ones still fit."""

    def __init__(self, capacity: int, refusal: str) -> None:
        self._capacity, self._refusal = capacity, refusal
        self._taken = 0

    def resize(self, held: int, wanted: int) -> int:
        """Returns what the call now holds. A call that is alone always fits."""
        wanted = min(wanted, self._capacity // 2)
        if wanted > held and 2 * wanted > self._capacity - (self._taken - held):
            raise OverloadError(self._refusal)
        self._taken += wanted - held
        return wanted


class Admission:
    """Holds one worker's budgets and its threads for heavy calls. Only the event loop's thread may use it."""

    def __init__(self, max_pending: int) -> None:
        self.max_pending, self.light_calls = max_pending, 0
        self.arrivals = 0  # The transport counts each call as soon as it sees it.
        self.slices = 0  # Of heavy calls, so far.
        self.cost = _Budget(
            max_pending * _COST_PER_PLACE, "the server has too many calls waiting that are heavy: try again later"
        )
        self.memory = _Budget(_MEMORY_BYTES, "the server holds too many large messages: try again later")
        # One thread, since a worker has one core. Each call queues one slice at a time, so they take turns.
        self.computing = ThreadPoolExecutor(1, "heavy")
        self.sharing = CoreSharing(lambda: (self.arrivals, self.light_calls))
        self.waiting = ThreadPoolExecutor(_WAITING_THREADS, "heavy-waiting")


class Call:
    """Holds an admitted call's share of the budgets until `close`. A call is light until it asks for a thread."""

    __slots__ = ("_admission", "_bytes", "_cost", "_light", "_memory", "_started", "deadline", "size", "small")

    def __init__(self, admission: Admission, deadline: float, size: int) -> None:
        """Admits a request of `size` bytes, or raises OverloadError. `deadline` is by `time.monotonic`."""
        if admission.light_calls >= admission.max_pending:
            raise OverloadError("the server has too many calls waiting: try again later")
        admission.light_calls += 1
        self._admission, self.deadline, self.size = admission, deadline, size
        self._light, self.small = True, size <= costs.LIGHT_BYTES  # A small request is checked on the event loop.
        self._cost = self._memory = self._bytes = 0
        self._started: list[Future[Any]] = []

    @property
    def is_light(self) -> bool:
        """Whether all of the call's work has been on the event loop."""
        return self._light

    @property
    def holds_memory(self) -> bool:
        """Whether the call is large enough to count against the memory budget."""
        return self._memory > 0

    def reserve_memory(self, size: int) -> None:
        """Adds to the call's bytes, or raises `OverloadError`."""
        self._bytes += size
        if self._bytes > _UNCOUNTED_BYTES:
            self._memory = self._admission.memory.resize(self._memory, self._bytes)

    def stays_light(self, cost: int) -> bool:
        """Returns whether work of this cost may run on the event loop. If not, it reserves the cost."""
        if self._light and cost <= costs.LIGHT_COST:
            return True
        self.reserve_cost(cost)
        return False

    def reserve_cost(self, cost: int) -> None:
        """Makes it a heavy call of this cost, or raises `OverloadError`."""
        self._leave_light_calls()
        self._cost = self._admission.cost.resize(self._cost, max(cost, _COST_PER_PLACE))

    async def compute[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Runs one slice of work on the thread for heavy calls, unless the call has ended before its turn."""
        admission = self._admission
        result: Result = await self._start(
            admission.computing, admission.sharing.run, self._unless_late, work, *arguments
        )
        return result

    async def wait[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Runs work that blocks on the network, on a thread where it holds up no computing."""
        result: Result = await self._start(self._admission.waiting, self._unless_late, work, *arguments)
        return result

    async def join(self, parts: AsyncIterator[bytes]) -> bytes:
        """Concatenates serialized slices of a batch's response, which is how protobuf merges repeated fields."""
        done, size = [], 0
        async for part in parts:
            if (size := size + len(part)) > limits.MAX_RESPONSE_BYTES:
                raise OverloadError(limits.RESPONSE_TOO_LARGE)
            self.reserve_memory(2 * len(part))  # Joining copies it.
            done.append(part)
        return b"".join(done)

    def close(self) -> None:
        """Gives the call's share back, once no thread works for it any more."""
        self._leave_light_calls()
        while self._started:
            if not (future := self._started.pop()).cancel() and not future.done():
                self._close_after(future)
                return
        if self._memory >= _TRIM_BYTES:
            self._admission.computing.submit(release_freed_memory)
        if self._cost or self._memory:
            self._cost = self._admission.cost.resize(self._cost, 0)
            self._memory = self._admission.memory.resize(self._memory, 0)

    def _close_after(self, future: Future[Any]) -> None:
        loop = asyncio.get_running_loop()

        def close(_: object) -> None:
            with suppress(RuntimeError):  # The server has stopped.
                loop.call_soon_threadsafe(self.close)

        future.add_done_callback(close)

    def _leave_light_calls(self) -> None:
        self._admission.light_calls -= self._light
        self._light = False

    def _start(self, threads: ThreadPoolExecutor, work: Callable[..., Any], *arguments: Any) -> asyncio.Future[Any]:
        if self._light:
            self.reserve_cost(0)
        self._admission.slices += 1
        # The context carries the call's trace.
        future = threads.submit(contextvars.copy_context().run, work, *arguments)
        self._started = [*(earlier for earlier in self._started if not earlier.done()), future]
        return asyncio.wrap_future(future)

    def _unless_late[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        if time.monotonic() >= self.deadline:
            raise DeadlineError("the deadline passed while the call waited")
        return work(*arguments)
