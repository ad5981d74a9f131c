"""This checkout's speed over a released commit's, in training and in serving. Each must be within 10%.

Both sides run in this interpreter's environment, through public interfaces only, and each serves the models that it
trained. They take turns, and each side's best round counts.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import datasets
from backlist.v1.ranker_pb2 import RecommendRequest
from backlist_cli.processes import running
from calls import CONCURRENCY, ONE_CORE, batch_rate, load, session_requests, subjects_of, user_requests
from common import BACKLIST, ROOT, Finished, measured, one_core, parser, show

RELEASE, TOLERANCE = "83c1f43", 0.1
SUBJECTS, WARM_UP_LINES, BATCH_SIZES = 5000, 30_000, (1, 1000)
# Each method's data set and settings. Those without `patience` always stop at the first epoch that gains nothing.
TRAININGS = {
    "srgnn": ("yoochoose-100k", {"epochs": 1, "patience": 1}),
    "pnw": ("citeulike-a", {"epochs": 2, "patience": 2}),
    "tfpgm": ("ml-1m", {"epochs": 2}),
    "mc-timesvd": ("ml-1m", {"epochs": 2}),
}
SERVED = ("srgnn", "pnw")

# Figures by name.
Round = dict[str, float]


@dataclass(frozen=True)
class Side:
    """Holds one commit's source, and the store of the models that it trains. A model is named after its method."""

    root: Path
    store: Path

    @property
    def prefix(self) -> tuple[str, ...]:
        """What makes a command import this side's packages."""
        folders = [self.root / "src", self.root / "cli", *sorted(self.root.glob("services/*"))]
        return ("env", f"PYTHONPATH={os.pathsep.join(map(str, folders))}")

    def python(self, *arguments: object) -> str:
        """Runs the interpreter, and returns what it printed."""
        return measured(*self.prefix, sys.executable, *arguments).output

    def backlist(self, method: str, *arguments: object) -> Finished:
        """Runs a command on this method's model."""
        return measured(*self.prefix, *BACKLIST, *arguments, "--store", self.store, "--model", method)

    def check_imports(self) -> None:
        """Stops unless this side's packages win over an installed Backlist, which would be raced against itself."""
        for file in self.python(
            "-c", "import backlist as a, backlist_cli as b; print(a.__file__, b.__file__, sep='\\n')"
        ).splitlines():
            if not Path(file).is_relative_to(self.root):
                sys.exit(f"{file} was imported in place of the one in {self.root}")

    def train(self, method: str, events: Path) -> Round:
        """Trains a model's first version, so that no round has an earlier one to compare with at the gate."""
        shutil.rmtree(self.store / method, ignore_errors=True)
        settings = [f"--set={name}={value}" for name, value in TRAININGS[method][1].items()]
        return {"`train`, seconds": self.backlist(method, "train", events, "--method", method, *settings).seconds}

    def epochs(self, method: str) -> int:
        """Counts the epochs of a model's fit, and those of its catch-up, which goes as far as the best one."""
        curve = json.loads(self.backlist(method, "models", "show").output)["metrics"]["curve"]
        return 2 * len(curve) - int(np.argmax([epoch["validation"] for epoch in reversed(curve)]))

    @contextmanager
    def serving(self, method: str, command: str, *arguments: str) -> Iterator[str]:
        """Runs a service on the servers' core, and yields its address."""
        where = ("--store", str(self.store), "--models", method)
        with running(command, *where, *arguments, prefix=(*self.prefix, *ONE_CORE)) as service:
            yield service.address


def in_turns(measures: Sequence[Callable[[], Round]], rounds: int) -> list[list[Round]]:
    """Returns each measure's rounds. The order is reversed every round, so that a drift favours neither end."""
    figures: list[list[Round]] = [[] for _ in measures]
    for number in range(rounds):
        for measure, own in list(zip(measures, figures, strict=True))[:: -1 if number % 2 else 1]:
            own.append(measure())
    return figures


def race(method: str, measures: Sequence[Callable[[], Round]], rounds: int, *, of_seconds: bool = False) -> None:
    """Shows the ratios of this checkout's best figures to the release's, whose measure comes first."""
    figures, best = in_turns(measures, rounds), min if of_seconds else max
    target = {"at_most": 1 + TOLERANCE} if of_seconds else {"at_least": 1 - TOLERANCE}
    for name in figures[0][0]:
        released, ours = (best(one[name] for one in own) for own in figures)
        show(f"{method}: {name} ({ours:,.1f} over {released:,.1f})", ours / released, **target)


def events_of(data: Path, method: str) -> Path:
    """Returns the log that a method trains on."""
    return datasets.events_file(data, TRAININGS[method][0])


def requests_for(data: Path, method: str) -> list[RecommendRequest]:
    """Returns varied requests for one of the served models."""
    log = datasets.load(data, TRAININGS[method][0]).log
    return (
        session_requests(log, method)[:SUBJECTS] if method == "srgnn" else user_requests(log.user_ids, method, SUBJECTS)
    )


def train(sides: Sequence[Side], options: Namespace, scratch: Path) -> None:
    """Races the whole command, after a run on the log's first lines has filled numba's cache."""
    for method in TRAININGS:
        events, head = events_of(options.data, method), scratch / "head.tsv"
        with gzip.open(events, "rb") as lines:
            head.write_bytes(b"".join(islice(lines, WARM_UP_LINES)))
        for side in sides:
            Side(side.root, scratch / "warm-up").train(method, head)
        race(method, [partial(side.train, method, events) for side in sides], options.train_rounds, of_seconds=True)
        released, ours = (side.epochs(method) for side in sides)
        show(f"{method}: epochs more or fewer than the release's {released}", abs(ours - released), at_most=0)


def local(sides: Sequence[Side], options: Namespace, scratch: Path) -> None:
    """Races `LocalClient`, in a new process on one core each round."""

    def rates(side: Side, method: str, subjects: object) -> Round:
        arguments = {"store": str(side.store), "model": method, "subjects": subjects}
        file = scratch / "arguments.json"
        file.write_text(json.dumps({**arguments, "sizes": BATCH_SIZES, "seconds": options.seconds}))
        by_size = json.loads(side.python(Path(__file__).with_name("local_rates.py"), file))
        return {f"in process, {int(size):,} at a time, lists/s": rate for size, rate in by_size.items()}

    for method in SERVED:
        subjects = subjects_of(requests_for(options.data, method))
        with one_core():
            race(method, [partial(rates, side, method, subjects) for side in sides], options.rounds)


def grpc(sides: Sequence[Side], options: Namespace, scratch: Path) -> None:
    """Races `serve` and the split services. They get one core, and the load another."""

    def rates(together: str, split: str, requests: list[RecommendRequest]) -> Round:
        rate = partial(load, requests=[request.SerializeToString() for request in requests], seconds=options.seconds)
        return {
            **{
                f"`serve`, {calls} at a time, calls/s": rate(together, concurrency=calls).rate
                for calls in (1, CONCURRENCY)
            },
            "`serve`, batches, lists/s": batch_rate(together, requests, options.seconds),
            f"split, {CONCURRENCY} at a time, calls/s": rate(split, concurrency=CONCURRENCY).rate,
        }

    for method in SERVED:
        requests, measures = requests_for(options.data, method), []
        with one_core(), ExitStack() as services:
            for side in sides:
                together, encoder = (services.enter_context(side.serving(method, one)) for one in ("serve", "encoder"))
                ranker = services.enter_context(side.serving(method, "ranker", "--encoder", encoder))
                measures.append(partial(rates, together, ranker, requests))
            race(method, measures, options.rounds)


def git(*arguments: str) -> bytes:
    """Runs git in this checkout, and returns what it printed."""
    return subprocess.run(["git", *arguments], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout


def unpack(commit: str, folder: Path) -> Path:
    """Writes a commit's files into a new folder, and returns that."""
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=git("archive", commit), check=True)
    return folder


def main() -> None:
    parts = {part.__name__: part for part in (train, local, grpc)}
    arguments = parser(__doc__)
    arguments.set_defaults(store=None)
    arguments.add_argument("--commit", default=RELEASE, help="the release to compare with")
    arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments.add_argument("--train-rounds", type=int, default=2)
    arguments.add_argument("--rounds", type=int, default=3, help="of serving")
    arguments.add_argument("--seconds", type=float, default=1, help="of each figure in a round of serving")
    options = arguments.parse_args()
    commit = git("rev-parse", "--short", f"{options.commit}^{{commit}}").decode().strip()
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        stores = Path(f"{options.store}-against-release") if options.store else scratch / "stores"
        sides = [Side(unpack(commit, scratch / commit), stores / commit), Side(ROOT, stores / "checkout")]
        for side in sides:
            side.check_imports()
            for method in () if "train" in options.parts else SERVED:
                if not (side.store / method).exists():
                    side.train(method, events_of(options.data, method))
        print(f"This checkout over {commit}", flush=True)
        for name, part in parts.items():
            if name in options.parts:
                part(sides, options, scratch)


if __name__ == "__main__":
    main()
