"""Trains methods on one split of a log and tests them on the same cases."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from operator import itemgetter
from statistics import fmean
from time import perf_counter
from typing import Any, Literal

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.metrics import RELEVANCE_ONLY
from backlist.core.arrays import Mask
from backlist.core.choices import Audience
from backlist.errors import InputError
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.dataset.events import Dataset, EventLog
from backlist_trainer.dataset.splits import describe_split, hold_out, latest_of_each_user
from backlist_trainer.evaluation.holdout import Evaluation, Protocol, cases_for, evaluate
from backlist_trainer.fitting.progress import Progress, silent
from backlist_trainer.methods.registry import all_methods, default_method, load_method
from backlist_trainer.methods.suitability import objection
from backlist_trainer.training.compute import Compute
from backlist_trainer.training.run import Run

SplitKind = Literal["time", "leave-one-out", "k-fold"]

TEST_SHARE = {"sessions": 0.1, "users": 0.2}
_MOST_CASES = 50_000


@dataclass(frozen=True)
class Split:
    """Holds a data set and its test events. `task` says what is predicted: a next click, or a user's other items."""

    dataset: Dataset
    test: Mask  # [events]
    task: Audience
    description: str

    def plan(self, method: str, settings: Mapping[str, Any]) -> Run:
        """Returns a run on the training events. Unless it is set, `exclude_seen` is the same for every method."""
        chosen = load_method(method)
        alike = {"exclude_seen": "last" if self.task == "sessions" and not self.dataset.log.is_of_baskets else "all"}
        training = replace(self.dataset, log=self.dataset.log.take(~self.test))
        return Run.plan(training, chosen, chosen.settings.parse({**alike, **settings}))

    def train(
        self, method: str, settings: Mapping[str, Any], compute: Compute | None = None, progress: Progress = silent
    ) -> Bundle:
        """Returns a method's bundle, trained without the test events."""
        run = self.plan(method, settings)
        return run.finish(run.fit(compute or Compute(), progress), progress).bundle

    def cases(self, bundle: Bundle) -> Cases:
        """Returns a sample of the test cases, in the bundle's numbering."""
        log = self.dataset.log
        return cases_for(bundle, log.take(self.test), self.task, log.take(~self.test)).sample(_MOST_CASES)

    def evaluate(self, bundle: Bundle, protocol: Protocol | None = None) -> Evaluation:
        """Measures a bundle on the test cases."""
        return evaluate(bundle, self.cases(bundle), protocol or Protocol(), self.description)


def make_splits(dataset: Dataset, task: Audience, kind: SplitKind = "time", folds: int = 5) -> Iterator[Split]:
    """Yields one split by time or by leave-one-out, or one for each fold of a cross-validation."""
    log, random = dataset.log, np.random.default_rng(0)
    if problem := objection(log, default_method(task)):
        raise InputError(problem)
    if kind == "time":
        yield Split(dataset, hold_out(log, task, TEST_SHARE[task], 0), task, describe_split(log, task))
    elif kind == "leave-one-out":
        if task == "sessions":
            raise InputError("leave-one-out holds out one event of each user: pass --task users")
        which = "latest" if log.times is not None else "one random"
        yield Split(
            dataset,
            latest_of_each_user(log, np.ones(len(log.user_ids), int), random),
            task,
            f"each user's {which} event left out",
        )
    else:
        units = _fold_units(log, task)
        fold_of = random.permutation(units.max() + 1)[units] % folds
        yield from (Split(dataset, fold_of == fold, task, f"{folds} random folds") for fold in range(folds))


def _fold_units(log: EventLog, task: Audience) -> Any:
    """Numbers the groups of events that stay in one fold: sessions, or the repeats of a user's item."""
    keys = log.sessions if task == "sessions" else log.users.astype(np.int64) * len(log.item_ids) + log.items
    return np.unique(keys, return_inverse=True)[1]


def compare(
    splits: list[Split],
    methods: list[str] | None,
    settings: Mapping[str, Any],
    protocol: Protocol,
    compute: Compute,
    progress: Progress,
) -> dict[str, Any]:
    """Ranks every method that suits the data, and the baselines, by their mean hit rate over the splits."""
    log = splits[0].dataset.log
    names = methods or list(all_methods())
    skipped = {name: problem for name in names if (problem := objection(log, load_method(name)))}
    chosen = [name for name in names if name not in skipped]
    if not chosen:
        raise InputError("; ".join(skipped.values()))
    # A setting goes to the methods that have it, and must be known to one.
    own = {
        method: {
            key: value
            for key, value in settings.items()
            if key.partition(".")[0] in load_method(method).settings.model_fields
        }
        for method in chosen
    }
    for key in settings.keys() - {key for keys in own.values() for key in keys}:
        raise InputError(f"none of {', '.join(chosen)} has the setting {key!r}")
    rows: dict[str, list[dict[str, float]]] = {}
    for split in splits:
        all_results = []
        for method in chosen:
            start = perf_counter()
            bundle = split.train(
                method, own[method], compute, lambda stage, *rest, name=method: progress(f"{name}: {stage}", *rest)
            )
            seconds, figures = perf_counter() - start, split.evaluate(bundle, protocol).results
            all_results.append(results := figures.model_dump()["results"])
            balanced = {f"balanced_{metric}": results["balanced"][metric] for metric in ("hit_rate", "tail_share")}
            rows.setdefault(method, []).append(
                {**results[RELEVANCE_ONLY], **balanced, **dict(figures.ratings or {}), "seconds": seconds}
            )
        # Session models count neighbours by session, and user models by user. The stronger way is the bar.
        for baseline in results.keys() & {"popularity", "item-knn"}:
            rows.setdefault(baseline, []).append(
                max((own[baseline] for own in all_results), key=itemgetter("hit_rate"))
            )
    means = [
        {
            "name": name,
            **{metric: fmean(row[metric] for row in folds) for metric, value in folds[0].items() if value is not None},
        }
        for name, folds in rows.items()
    ]
    facts = {name: getattr(figures, name) for name in ("protocol", "count", "exclude_seen", "hit_rate_name")}
    return {
        **facts,
        "task": splits[0].task,
        "ranking": sorted(means, key=lambda row: row["hit_rate"], reverse=True),
        "skipped": skipped,
    }
