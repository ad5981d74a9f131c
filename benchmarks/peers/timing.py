"""The clock of both sides of a race. It needs only the standard library, so either environment can import it."""

import time
from collections.abc import Callable, Sequence


def rate_of[Argument](call: Callable[[Argument], object], arguments: Sequence[Argument], seconds: float = 0.5) -> float:
    """Calls a second, going round the arguments, after one call that is not timed."""
    call(arguments[0])
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        calls += 1
        call(arguments[calls % len(arguments)])
    return calls / elapsed


def rate_in_batches[Argument](
    call: Callable[[Sequence[Argument]], object], arguments: Sequence[Argument], size: int, seconds: float
) -> float:
    """Arguments a second, given `size` of them to a call."""
    batches = [arguments[at : at + size] for at in range(0, len(arguments), size)]
    return len(arguments) / len(batches) * rate_of(call, batches, seconds)
