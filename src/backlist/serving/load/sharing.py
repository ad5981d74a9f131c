"""Shares a worker's core between its event loop and its thread for heavy calls."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# The event loop waits this long for the GIL after each system call while a slice runs. Python's default is 5 ms.
_SWITCH_SECONDS, _USUAL_SWITCH_SECONDS = 0.0002, sys.getswitchinterval()
_TURN_SECONDS, _IDLE_SECONDS = 0.01, 0.002


@contextmanager
def yielding_the_gil() -> Iterator[None]:
    """Lets the event loop have the GIL soon, while another thread does long work."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(_USUAL_SWITCH_SECONDS)


class CoreSharing:
    """Pauses the thread for heavy calls while light ones arrive, since its hold on the GIL slows the event loop."""

    def __init__(self, activity: Callable[[], tuple[int, int]]) -> None:
        """`activity` returns how many calls have arrived so far, and how many light ones are in progress."""
        self._activity = activity
        self._seen, self._owed = 0, 0.0

    def run[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Runs a slice. Only the thread for heavy calls may call it."""
        if self._owed >= _TURN_SECONDS:
            self._pause()
        start = time.monotonic()
        try:
            with yielding_the_gil():
                return work(*arguments)
        finally:
            self._owed += time.monotonic() - start

    def _pause(self) -> None:
        """Sleeps until the event loop is idle, and at most for as long as the slices since the last pause took."""
        until, self._owed = time.monotonic() + self._owed, 0.0
        while time.monotonic() < until:
            arrivals, light_calls = self._activity()
            if arrivals == self._seen and not light_calls:
                return
            self._seen = arrivals
            time.sleep(_IDLE_SECONDS)
