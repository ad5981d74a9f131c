"""Trains methods on one split of a log and tests them on the same cases."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from operator import itemgetter
from statistics import fmean
from time import perf_counter
from typing import Any, Literal

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.metrics import RELEVANCE_ONLY, ListFigures
from backlist.core.arrays import Mask
from backlist.core.choices import Audience
from backlist.errors import InputError
from backlist_trainer.dataset.cases import Cases, Numbering
from backlist_trainer.dataset.events import Dataset, EventLog
from backlist_trainer.dataset.feedback import rated_below
from backlist_trainer.dataset.pasts import wants_only_new
from backlist_trainer.dataset.splits import describe_split, hold_out, latest_of_each_user
from backlist_trainer.evaluation.baselines import neighbour_lists
from backlist_trainer.evaluation.holdout import Evaluation, Protocol, cases_for, evaluate
from backlist_trainer.fitting.neighbours import fit_neighbours
from backlist_trainer.fitting.progress import Progress, silent
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.registry import all_methods, default_method, load_method
from backlist_trainer.methods.suitability import objection
from backlist_trainer.training.compute import Compute
from backlist_trainer.training.run import Run

SplitKind = Literal["time", "leave-one-out", "k-fold"]
# Takes a method's row of the ranking as soon as it is known, and what tables call its hit rate.
OnResult = Callable[[dict[str, Any], str], None]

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
        alike = {"exclude_seen": "last" if self.task == "sessions" and not wants_only_new(self.dataset.log) else "all"}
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

    def neighbours_alone(self, evaluation: Evaluation) -> ListFigures:
        """Measures the neighbour model with no method beside it, on the cases of a model's evaluation."""
        predictions, bundle = evaluation.predictions, evaluation.predictions.bundle
        log = self.dataset.log
        log = log.take(~self.test & ~rated_below(log, bundle.manifest.dislikes_below))
        histories = (
            log.histories(bundle.audience, bool(bundle.users))
            .renumbered(Numbering.of(log, bundle).items)
            .known()
            .distinct()
        )
        term = fit_neighbours(histories, len(bundle.catalogue), Worker())
        subjects = predictions.histories, predictions.hidden
        lists = neighbour_lists(bundle, term.items, term.strengths, *subjects, evaluation.results.count)
        return predictions.metrics.everything(lists)


def make_splits(dataset: Dataset, task: Audience, kind: SplitKind = "time", folds: int = 5) -> Iterator[Split]:
    """Yields one split by time or by leave-one-out, or one for each fold of a cross-validation."""
    log, random = dataset.log, np.random.default_rng(0)
    if problem := objection(log, default_method(task)):
        raise InputError(problem)
    if kind == "time":
        yield Split(
            dataset, hold_out(log, task, TEST_SHARE[task], 0, bool(log.user_ids)), task, describe_split(log, task)
        )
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
    on_result: OnResult | None = None,
) -> dict[str, Any]:
    """Ranks every method that suits the data, and the baselines, by their mean hit rate over the splits."""
    names = methods or list(all_methods())
    skipped = {name: problem for name in names if (problem := objection(splits[0].dataset.log, load_method(name)))}
    if not (chosen := [name for name in names if name not in skipped]):
        raise InputError("; ".join(skipped.values()))
    ranking = []
    # By name and split. Session models count neighbours by session and user models by user, so each gives its own.
    baselines: defaultdict[str, dict[int, dict[Audience, dict[str, Any]]]] = defaultdict(lambda: defaultdict(dict))
    for method, own_settings in _settings_by_method(chosen, settings).items():
        rows = []
        for fold, split in enumerate(splits):
            start = perf_counter()
            bundle = split.train(
                method, own_settings, compute, lambda stage, *rest, name=method: progress(f"{name}: {stage}", *rest)
            )
            seconds, evaluation = perf_counter() - start, split.evaluate(bundle, protocol)
            figures, results = evaluation.results, evaluation.results.model_dump()["results"]
            balanced = {f"balanced_{metric}": results["balanced"][metric] for metric in ("hit_rate", "tail_share")}
            rows.append({**results[RELEVANCE_ONLY], **balanced, **dict(figures.ratings or {}), "seconds": seconds})
            if not protocol.negatives and bundle.audience not in baselines["neighbours"][fold]:
                results["neighbours"] = split.neighbours_alone(evaluation).model_dump()
                for name in ("popularity", "item-knn", "neighbours"):
                    baselines[name][fold][bundle.audience] = results[name]
        ranking.append(_mean_row(method, rows))
        if on_result:
            on_result(ranking[-1], figures.hit_rate_name)
    for name, folds in baselines.items():
        ranking.append(_mean_row(name, [max(own.values(), key=itemgetter("hit_rate")) for own in folds.values()]))
    facts = {name: getattr(figures, name) for name in ("protocol", "count", "exclude_seen", "hit_rate_name")}
    ranking.sort(key=itemgetter("hit_rate"), reverse=True)
    return {**facts, "task": splits[0].task, "ranking": ranking, "skipped": skipped}


def _settings_by_method(methods: list[str], settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """A setting goes to the methods that have it, and must be known to one."""
    fields = {method: load_method(method).settings.model_fields for method in methods}
    own = {
        method: {key: value for key, value in settings.items() if key.partition(".")[0] in known}
        for method, known in fields.items()
    }
    for key in settings.keys() - {key for keys in own.values() for key in keys}:
        raise InputError(f"none of {', '.join(methods)} has the setting {key!r}")
    return own


def _mean_row(name: str, folds: list[dict[str, Any]]) -> dict[str, Any]:
    measured = [metric for metric in folds[0] if all(row[metric] is not None for row in folds)]
    return {"name": name, **{metric: fmean(row[metric] for row in folds) for metric in measured}}
