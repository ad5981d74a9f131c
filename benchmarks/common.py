"""What the benchmarks share: options, measured commands, peers, and the table of targets."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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


def rate_of(call: Callable[[Any], object], arguments: Sequence[Any], seconds: float = 0.5) -> float:
    """Calls a second, going round the arguments, after one call that is not timed."""
    call(arguments[0])
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        calls += 1
        call(arguments[calls % len(arguments)])
    return calls / elapsed


def peer(script: str, *arguments: object) -> Any:
    python = ROOT / ".peers/bin/python"
    if not python.exists():
        sys.exit("The peers are not installed: run `make peers`.")
    return json.loads(measured(python, ROOT / "benchmarks/peers" / script, *arguments).output.splitlines()[-1])


def show(name: str, value: float, *, at_least: float | None = None, at_most: float | None = None) -> None:
    """One figure, beside its target if it has one."""
    verdict = ""
    if at_least is not None or at_most is not None:
        met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        target = f">= {at_least:g}" if at_least is not None else f"<= {at_most:.4g}"
        verdict = f"  target {target}: {'met' if met else 'MISSED'}"
    print(f"{name:<72}{value:>12,.{0 if abs(value) >= 1000 else 2 if abs(value) >= 10 else 4}f}{verdict}", flush=True)
