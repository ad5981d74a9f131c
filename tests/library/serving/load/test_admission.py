import asyncio
import threading
import time
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import pytest

from backlist import limits
from backlist.errors import DeadlineError, OverloadError
from backlist.rpc import costs
from backlist.serving.load import sharing
from backlist.serving.load.admission import Admission, Call

MIB = 2**20


def test_heavy_calls_leave_room_for_smaller_ones_and_take_none_from_light_ones():
    admission = Admission(max_pending=256)

    def admitted(cost):
        with suppress(OverloadError), ExitStack() as refused:
            call = refused.enter_context(closing(Call(admission, time.monotonic() + 200, 0)))
            call.stays_light(cost)
            refused.pop_all()
            return True
        return False

    assert [admitted(10**9) for _ in range(2)] == [True, False]
    assert 0 < sum(admitted(10**6) for _ in range(300)) < 16
    assert 0 < sum(admitted(costs.LIGHT_COST + 1) for _ in range(300)) < 256
    assert sum(admitted(costs.LIGHT_COST) for _ in range(300)) == 256


def test_cost_is_counted_until_its_work_stops_and_a_late_slice_never_starts():
    async def scenario():
        admission, running_, finish, ran = Admission(max_pending=256), threading.Event(), threading.Event(), []
        first, second, late = (Call(admission, time.monotonic() + seconds, 0) for seconds in (200, 200, -1))
        first.reserve_cost(10**9)
        work = asyncio.create_task(first.compute(lambda: running_.set() or finish.wait(200)))
        await asyncio.to_thread(running_.wait)
        work.cancel()
        first.close()
        with pytest.raises(OverloadError):
            second.reserve_cost(10**9)
        finish.set()
        with pytest.raises(DeadlineError):
            await late.compute(ran.append, "late")
        late.close()
        second.reserve_cost(10**9)
        return ran

    assert asyncio.run(scenario()) == []


def test_a_response_is_given_up_as_soon_as_it_passes_the_limit():
    made = []

    async def parts():
        for _ in range(100):
            made.append(MIB)
            yield bytes(MIB)

    with pytest.raises(OverloadError, match="64 MiB"):
        asyncio.run(Call(Admission(256), time.monotonic() + 200, 0).join(parts()))
    assert sum(made) == limits.MAX_RESPONSE_BYTES + MIB


def test_the_thread_for_heavy_calls_pauses_only_while_light_ones_are_in_progress(monkeypatch):
    clock, pauses, light_calls = [0.0], [], [1]

    def sleep(seconds):
        pauses.append(seconds)
        clock[0] += seconds

    def work():
        clock[0] += 1

    monkeypatch.setattr(sharing, "time", SimpleNamespace(monotonic=lambda: clock[0], sleep=sleep))
    core = sharing.CoreSharing(lambda: (0, light_calls[0]))
    core.run(work)
    core.run(work)
    light_calls[0] = 0
    core.run(work)
    assert sum(pauses) == pytest.approx(1, abs=0.01)
