"""What the benchmarks share: options, measured commands, peers, and the table of targets."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BACKLIST = [sys.executable, "-m", "backlist_cli"]
# A process's peak memory starts at its parent's, so a small parent stands between.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print("", time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, end="")
sys.exit(status)
"""


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    options.add_argument("--store", default=str(ROOT / "build/benchmark-store"), help="where trained models are kept")
    return options


@dataclass
class Finished:
    output: str
    seconds: float
    gigabytes: float  # The peak resident size.


def measured(*command: object) -> Finished:
    process = subprocess.run([sys.executable, "-c", _MEASURE, *map(str, command)], stdout=subprocess.PIPE, text=True)
    if process.returncode:
        sys.exit(f"failed: {command}")
    output, seconds, kilobytes = process.stdout.rsplit(" ", 2)
    return Finished(output, float(seconds), int(kilobytes) * 1024 / 1e9)


def backlist(*arguments: object) -> Finished:
    return measured(*BACKLIST, *arguments)


@contextmanager
def one_core() -> Iterator[None]:
    """For this thread, and for the processes that it starts."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def afresh[**Parameters, Result](
    function: Callable[Parameters, Result], *arguments: Parameters.args, **named: Parameters.kwargs
) -> Result:
    """In a new process, as a peer runs. Here, the libraries' threads have already spread over every core."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments, **named).result()


def peer(script: str, *arguments: object) -> Any:
    python = ROOT / ".peers/bin/python"
    if not python.exists():
        sys.exit("The peers are not installed: run `make peers`.")
    return json.loads(measured(python, ROOT / "benchmarks/peers" / script, *arguments).output.splitlines()[-1])


def show(name: str, value: float | None, *, at_least: float | None = None, at_most: float | None = None) -> None:
    """One figure, beside its target if it has one."""
    assert value is not None, f"{name} was not measured"
    verdict = ""
    if at_least is not None or at_most is not None:
        met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        target = f">= {at_least:g}" if at_least is not None else f"<= {at_most:.4g}"
        verdict = f"  target {target}: {'met' if met else 'MISSED'}"
    print(f"{name:<72}{value:>12,.{0 if abs(value) >= 1000 else 2 if abs(value) >= 10 else 4}f}{verdict}", flush=True)
