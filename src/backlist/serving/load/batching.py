"""Joins concurrent calls into batches. It takes only calls that have already arrived, and never waits for more."""

import asyncio
import contextvars
import os
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from backlist.rpc.costs import LIGHT_BYTES
from backlist.serving.telemetry import metrics

MAX_JOINED = 32
MAX_JOINED_BYTES = MAX_JOINED * LIGHT_BYTES
# gRPC hands its queued calls over one by one. They are taken for as long as they come at that pace, and no longer.
_FIRST_HANDOVER_SECONDS, _HANDOVER_SECONDS = 300e-6, 120e-6
# A lone caller would pay for that polling every time, so after a batch of one it happens only every so often.
_POLL_EVERY = 24
# While one batch is with the encoder, another sets off if it is full, or if the first is slow to return.
_BLOCKING_LANES, _SLOW_SECONDS = 4, 0.02


class _Waiting[Job, Result](NamedTuple):
    job: Job
    result: asyncio.Future[Result]
    context: contextvars.Context  # Carries the call's trace.


class Batcher[Job, Result]:
    """Joins jobs by dynamic batching, and gives each its own result.

    `work` runs on the event loop, which saves two thread switches, unless it `blocks` on the network.
    """

    def __init__(self, name: str, work: Callable[[Sequence[Job]], Sequence[Result]], *, blocks: bool = False) -> None:
        self.work, self._blocks = work, blocks
        self._sizes = metrics.BATCH_SIZE.labels(name)
        self._waiting: list[_Waiting[Job, Result]] = []
        self._lone_calls, self._latest_start = 0, 0.0
        self._lanes: set[asyncio.Task[None]] = set()

    def submit(self, job: Job) -> asyncio.Future[Result]:
        """Queues a job for the next batch, and returns its future result."""
        loop = asyncio.get_running_loop()
        result: asyncio.Future[Result] = loop.create_future()
        self._waiting.append(_Waiting(job, result, contextvars.copy_context()))
        if not self._lanes or (self._blocks and self._needs_lane()):
            self._latest_start = time.monotonic()
            self._lanes.add(loop.create_task(self._drain()))
        return result

    def _needs_lane(self) -> bool:
        stuck = (
            len(self._waiting) >= MAX_JOINED * len(self._lanes) or time.monotonic() > self._latest_start + _SLOW_SECONDS
        )
        return stuck and len(self._lanes) < _BLOCKING_LANES

    async def _drain(self) -> None:
        while self._waiting:
            if self._lone_calls % _POLL_EVERY == 0 or len(self._waiting) > 1:
                await self._admit_arrivals()
            # A call whose deadline has passed is cancelled by now, and costs nothing more.
            batch = [waiting for waiting in self._waiting[:MAX_JOINED] if not waiting.result.done()]
            del self._waiting[:MAX_JOINED]
            self._lone_calls = self._lone_calls + 1 if len(batch) == 1 else 0
            if batch:
                self._latest_start = time.monotonic()
                self._sizes.observe(len(batch))
                await self._run(batch)
        self._lanes.discard(asyncio.current_task())

    async def _admit_arrivals(self) -> None:
        """Takes more than a batch, so that a backlog builds up here, where it can be refused with a precise status."""
        # By this thread's own clock, which stands still while gRPC's threads have the core.
        before, taken, start = len(self._waiting), 0, time.thread_time()
        until = start + _FIRST_HANDOVER_SECONDS
        while taken < 2 * MAX_JOINED and (now := time.thread_time()) < until:
            os.sched_yield()  # On one core, gRPC's own thread needs it to hand a call over.
            await asyncio.sleep(0)
            if len(self._waiting) - before > taken:
                taken = len(self._waiting) - before
                patience = _FIRST_HANDOVER_SECONDS if len(self._waiting) < MAX_JOINED else _HANDOVER_SECONDS
                until = min(start + taken * _HANDOVER_SECONDS, now) + patience

    async def _run(self, batch: list[_Waiting[Job, Result]]) -> None:
        jobs, run = [waiting.job for waiting in batch], batch[0].context.run
        try:
            values = await asyncio.to_thread(run, self.work, jobs) if self._blocks else run(self.work, jobs)
        except Exception as error:
            if len(batch) > 1:
                # One call's fault must not fail its neighbours.
                for waiting in batch:
                    await self._run([waiting])
            elif not batch[0].result.done():
                batch[0].result.set_exception(error)
            return
        for waiting, value in zip(batch, values, strict=True):
            if not waiting.result.done():
                waiting.result.set_result(value)
