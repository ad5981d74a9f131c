"""Encodes and ranks many subjects on all cores."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np

from backlist.core.arrays import Ints
from backlist.core.queries import Queries, Subjects
from backlist.host.system import cores
from backlist_encoder.encoder import Encoder

Result = TypeVar("Result")

_SUBJECTS_PER_PASS, _PASSES_AT_ONCE = 256, 32


def in_passes(encoder: Encoder, subjects: Subjects, work: Callable[[Queries, Ints], Result]) -> Iterator[list[Result]]:
    """Calls `work` with the queries and the rows of a few subjects at a time, and yields the results in order.

    They come a few passes at a time, so that a caller who writes them out holds few in memory.
    """
    passes = iter(np.array_split(np.arange(len(subjects)), -(-len(subjects) // _SUBJECTS_PER_PASS)))
    # Threads are enough, since the heavy steps all release the GIL.
    with ThreadPoolExecutor(cores()) as threads:
        while some := list(islice(passes, _PASSES_AT_ONCE)):
            yield list(threads.map(lambda rows: work(encoder.encode(subjects.take(rows)), rows), some))
