"""Counts the lists that a server gives out."""

import logging
import time
from functools import lru_cache
from typing import Any

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Floats, Ints, Mask
from backlist.core.kernels import kernel
from backlist.core.queries import Source
from backlist.errors import BacklistError
from backlist.serving.telemetry import metrics
from backlist_ranker.selection.dial import Lists

logger = logging.getLogger(__name__)

_LOG_SECONDS = 10


class ListMonitor:
    """Counts lists, their items and the encoder's failures in Prometheus, by model and version."""

    def __init__(self) -> None:
        self._last_logged = -np.inf
        # The kernel compiles now, and not in the first call.
        _totals(
            np.zeros((1, 1), np.int64),
            np.zeros((1, 1), np.float32),
            np.ones(1, np.int64),
            np.ones(1, np.int64),
            np.ones(1, bool),
        )

    def served(self, bundle: Bundle, lists: Lists, subject_items: int, unknown_items: int) -> None:
        """Counts a batch of lists, and the item ids that their subjects gave."""
        # An update counts under its trained version, or each would add to the number of series.
        counters = _counters(bundle.model, bundle.trained_version)
        totals = _totals(lists.items, lists.novelty, lists.sizes, lists.sources, bundle.catalogue.tail).tolist()
        for counter, amount in zip(counters, (*totals, subject_items, unknown_items), strict=True):
            if amount:
                counter.inc(amount)

    def encoder_failed(self, bundle: Bundle, lists: int, error: BacklistError) -> None:
        """Counts lists that get the fallback for want of the encoder, and logs why now and then."""
        metrics.ENCODER_FAILURES.labels(bundle.model).inc(lists)
        if time.monotonic() > self._last_logged + _LOG_SECONDS:
            self._last_logged = time.monotonic()
            logger.error("serving the fallback: %s", error)


@lru_cache(256)
def _counters(model: str, version: str) -> list[Any]:
    by_version = (
        metrics.LISTED_ITEMS,
        metrics.TAIL_ITEMS,
        metrics.NOVELTY,
        metrics.SUBJECT_ITEMS,
        metrics.UNKNOWN_ITEMS,
    )
    by_source = [metrics.LISTS.labels(model, version, source.name) for source in Source]
    return [*by_source, *(counter.labels(model, version) for counter in by_version)]


@kernel
def _totals(items: Ints, novelty: Floats, sizes: Ints, sources: Ints, tail: Mask) -> Floats:
    """Returns [6] sums: the lists from each of the three sources, their items, their tail items and their novelty."""
    totals = np.zeros(6, np.float32)
    for row in range(len(items)):
        totals[sources[row] - 1] += 1
        totals[3] += sizes[row]
        for place in range(sizes[row]):
            totals[4] += tail[items[row, place]]
            totals[5] += novelty[row, place]
    return totals
