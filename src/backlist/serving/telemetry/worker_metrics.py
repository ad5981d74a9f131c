"""Adds up the workers' metrics in their supervisor.

They travel through pipes. Prometheus's own multiprocess mode maps files in the temporary folder, and a worker dies of
SIGBUS when that folder is full.
"""

import operator
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection

from prometheus_client import GC_COLLECTOR, PLATFORM_COLLECTOR, PROCESS_COLLECTOR, REGISTRY, Metric
from prometheus_client.metrics import MetricWrapperBase
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from backlist.serving.telemetry import metrics

_WAIT_SECONDS = 2
_OWN = [metric for metric in vars(metrics).values() if isinstance(metric, MetricWrapperBase)]


def answer_supervisor(pipe: Connection) -> None:
    """Makes a worker send its metrics whenever they are asked for, from a thread that no queue of calls delays."""

    def answer() -> None:
        with suppress(EOFError, OSError):
            while pipe.recv():
                pipe.send([family for metric in _OWN for family in metric.collect()])

    threading.Thread(target=answer, daemon=True).start()


def export_workers(pipes: Sequence[Connection]) -> None:
    """Makes the supervisor export the workers' metrics in place of its own, which describe an idle process."""
    for collector in (*_OWN, GC_COLLECTOR, PLATFORM_COLLECTOR, PROCESS_COLLECTOR):
        with suppress(KeyError):  # This platform does not have it.
            REGISTRY.unregister(collector)
    REGISTRY.register(_Workers(pipes))


class _Workers(Collector):
    """Collects the workers' metrics. A late worker counts with its last answer, so that no counter goes down."""

    def __init__(self, pipes: Sequence[Connection]) -> None:
        self._latest: dict[Connection, list[Metric]] = {pipe: [] for pipe in pipes}
        self._asked: set[Connection] = set()
        self._lock = threading.Lock()

    def describe(self) -> list[Metric]:
        """Keeps the registry from collecting before the workers have started."""
        return []

    def collect(self) -> list[Metric]:
        with self._lock:
            self._receive(0)
            for pipe in self._latest.keys() - self._asked:
                with suppress(OSError):
                    pipe.send(True)
                    self._asked.add(pipe)
            self._receive(_WAIT_SECONDS)
            return [_merged(families) for families in zip(*filter(None, self._latest.values()), strict=True)]

    def _receive(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for pipe in list(self._asked):
            with suppress(EOFError, OSError):
                if pipe.poll(max(deadline - time.monotonic(), 0)):
                    self._asked.remove(pipe)
                    self._latest[pipe] = pipe.recv()


def _merged(families: Sequence[Metric]) -> Metric:
    """Merges one metric of all workers. Counters and histograms add up, and a gauge takes the worst value."""
    merged = Metric(families[0].name, families[0].documentation, families[0].type)
    combine = operator.add if merged.type != "gauge" else min if merged.name in metrics.TIMESTAMPS else max
    samples: dict[tuple[str, Iterable[tuple[str, str]]], Sample] = {}
    for sample in (sample for family in families for sample in family.samples):
        known = samples.get(key := (sample.name, tuple(sample.labels.items())))
        samples[key] = sample._replace(value=combine(known.value, sample.value)) if known else sample
    merged.samples = list(samples.values())
    return merged
