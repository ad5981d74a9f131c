"""Sends the same subjects through several versions, and checks their lists against the same held-out events."""

from dataclasses import dataclass, replace

import numpy as np

from backlist.core.arrays import Array, Ints, Mask, Ragged
from backlist.core.queries import UNKNOWN, Queries, Subjects, last_of
from backlist.bundle import Bundle, rows_in
from backlist.core.histories import Histories
from backlist.limits import DEFAULT_COUNT
from backlist_ranker.pipeline import Ranker
from backlist_ranker.candidates.retrieval import ScoredCandidates
from backlist_trainer.evaluation.baselines import Ranked
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.dataset.events import NONE, EventLog
from backlist_trainer.fitting.method import Task
from backlist_trainer.dataset.splits import Audience, Cases, make_cases, next_clicks

_MOST_CASES = 3000


@dataclass(frozen=True)
class Replay:
    """Cases in the log's own numbering, since each version has another.

    Every version is told to hide the same items. Left to itself, one that has trained on a held-out event would hide
    that event's item as seen.
    """

    log: EventLog
    audience: Audience
    cases: Cases  # A subject's items are its whole history, and none of them is a target.
    times: Array | None  # For sessions: of each case's target.

    @classmethod
    def of(cls, task: Task, audience: Audience, dislikes_below: float) -> "Replay":
        log, held_out, times = task.log, task.log.take(task.held_out), None
        cases = make_cases(held_out, audience, np.arange(len(log.item_ids)), np.arange(len(log.user_ids)))
        if audience == "users":
            cases = cases.without_dislikes(dislikes_below)
            events = log.user_rows().take(cases.subjects.users)
            events = events.where(~task.held_out[events.values])
            cases.subjects.items = Ragged(log.items[events.values].astype(np.int64), events.offsets).distinct()
        elif held_out.times is not None:
            times = held_out.times[held_out.sessions != NONE][next_clicks(held_out.session_rows()[0])[0]]
        return cls(log, audience, cases, times)._keeping(~cases.targets.found_in(cases.subjects.items))

    @property
    def groups(self) -> Ints:
        """Each target's session or user."""
        groups: Ints = self.cases.groups[self.cases.targets.row_of_value]
        return groups

    def sample(self) -> "Replay":
        return replace(self, cases=self.cases.sample(_MOST_CASES), times=None)

    def known_to(self, bundle: Bundle) -> "Replay":
        """Only the events whose item this version can list."""
        rows = rows_in(self.log.item_ids, bundle.item_rows)[self.cases.targets.values]
        return self._keeping((rows != UNKNOWN) & (rows < bundle.manifest.live_items))

    def unseen_by(self, bundle: Bundle) -> "Replay":
        """Only the events that this version cannot have trained on. Of sessions without times, that is none."""
        cases, end = self.cases, bundle.manifest.latest_event_time
        if self.audience == "sessions":
            fresh = np.zeros(len(cases), bool) if end is None or self.times is None else self.times > end
            return self._keeping(fresh)
        users = rows_in(self.log.user_ids, bundle.user_rows)[cases.subjects.users]
        targets = Ragged(rows_in(self.log.item_ids, bundle.item_rows)[cases.targets.values], cases.targets.offsets)
        trained_on = targets.found_in(Histories(bundle).seen(Subjects.of_users(users))[0])
        subjects = replace(cases.subjects, items=cases.subjects.items.beside(cases.targets.where(trained_on)))
        return replace(self, cases=replace(cases, subjects=subjects))._keeping(~trained_on)

    def hits(self, bundle: Bundle) -> Array:
        """1 for each target that the version lists, asked as its callers ask: by user id or by session."""
        if not len(self.cases):
            return np.empty(0)
        predictions = self._run(bundle, by_user=self.audience == "users")
        return predictions.metrics.hits(predictions.pools).astype(float)

    def personal_hits(self, bundle: Bundle) -> Array:
        """Asked by the subjects' items: each target's hit in its own list, less its hit in another subject's."""
        if not len(self.cases):
            return np.empty(0)
        predictions = self._run(bundle, by_user=False)
        others = np.roll(np.arange(len(self.cases)), len(self.cases) // 2)
        swapped = Ranked(predictions.pools.items[others], predictions.pools.sizes[others])
        gains: Array = predictions.metrics.hits(predictions.pools).astype(float) - predictions.metrics.hits(swapped)
        return gains

    def _run(self, bundle: Bundle, *, by_user: bool) -> Predictions:
        cases, item_rows = self.cases, rows_in(self.log.item_ids, bundle.item_rows)
        histories, targets = (
            Ragged(item_rows[own.values], own.offsets) for own in (cases.subjects.items, cases.targets)
        )
        histories = histories.where(histories.values != UNKNOWN)
        if by_user:
            subjects = Subjects.of_users(rows_in(self.log.user_ids, bundle.user_rows)[cases.subjects.users])
        else:
            subjects = Subjects(histories, last_of(histories), np.full(len(cases), UNKNOWN))

        def retrieve(ranker: Ranker, queries: Queries, rows: Ints) -> ScoredCandidates:
            hiding = replace(queries, seen=histories.take(rows), disliked=Ragged.empty(len(rows)))
            return ranker.pools(hiding, DEFAULT_COUNT, "all")

        return Predictions.retrieving(bundle, Cases(subjects, targets, cases.groups), "all", retrieve)

    def _keeping(self, targets: Mask) -> "Replay":
        return replace(
            self, cases=self.cases.with_targets(targets), times=None if self.times is None else self.times[targets]
        )
