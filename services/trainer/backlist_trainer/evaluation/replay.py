"""Sends the same subjects through several versions, and checks their lists against the same held-out events."""

from dataclasses import dataclass, replace

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Array, Ints, Mask, Ragged
from backlist.core.choices import Audience
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Queries, Subjects
from backlist.limits import DEFAULT_COUNT
from backlist_ranker.pipeline import Ranker
from backlist_ranker.scoring.relevance import ScoredCandidates
from backlist_trainer.dataset.cases import Cases, Clicks, Numbering, make_cases
from backlist_trainer.dataset.events import EventLog
from backlist_trainer.evaluation.baselines import Ranked
from backlist_trainer.evaluation.predictions import Predictions
from backlist_trainer.fitting.method import Task

_MOST_CASES, _MOST_TARGETS, _MOST_CLICKS = 3000, 10_000, 50_000


@dataclass(frozen=True)
class Replay:
    """Holds cases in the log's own numbering, since each version has another.

    Every version is told to hide the same items. Left to itself, one that has trained on a held-out event would hide
    that event's item as seen.
    """

    log: EventLog
    audience: Audience
    cases: Cases  # A subject's events are all that it has seen, and none of those is a target.
    times: Array | None  # [cases], for sessions: when each target happened.

    @classmethod
    def of(cls, task: Task, audience: Audience, dislikes_below: float) -> Replay:
        """Makes the cases of the held-out events, without those that return to an item."""
        log, held_out, times = task.log, task.held_out, None
        if audience == "users":
            cases = make_cases(log.take(held_out), audience).without_dislikes(dislikes_below)
            cases = cases.asked_by_items(log.take(~held_out))
            cases.subjects.session = cases.subjects.session.distinct()
        else:
            clicks = Clicks.of(log, np.zeros(len(log.user_ids), bool) if task.with_pasts else None)
            clicks = clicks.where(held_out[clicks.events]).sample(_MOST_CLICKS)
            cases, times = clicks.cases(), None if log.times is None else log.times[clicks.events]
        return cls(log, audience, cases, times)._keeping(~cases.targets.found_in(cases.subjects.events))

    @property
    def groups(self) -> Ints:
        """Each target's session or user."""
        groups: Ints = self.cases.groups[self.cases.targets.row_of_value]
        return groups

    def sample(self) -> Replay:
        """Keeps as many cases as a check needs."""
        return replace(self, cases=self.cases.sample(_MOST_CASES, _MOST_TARGETS), times=None)

    def known_to(self, bundle: Bundle) -> Replay:
        """Keeps the events whose item this version can list."""
        rows = Numbering.of(self.log, bundle).items[self.cases.targets.values]
        return self._keeping((rows != UNKNOWN) & bundle.catalogue.live[rows])

    def unseen_by(self, bundle: Bundle) -> Replay:
        """Keeps the events that this version cannot have trained on. Of sessions without times, that is none."""
        cases, end = self.cases, bundle.manifest.latest_event_time
        if self.audience == "sessions":
            fresh = np.zeros(len(cases), bool) if end is None or self.times is None else self.times > end
            return self._keeping(fresh)
        own = Numbering.of(self.log, bundle).cases(cases)
        trained_on = own.targets.found_in(bundle.histories.seen(Subjects.of_users(own.subjects.users))[0])
        subjects = replace(cases.subjects, session=cases.subjects.session.beside(cases.targets.where(trained_on)))
        return replace(self, cases=replace(cases, subjects=subjects))._keeping(~trained_on)

    def hits(self, bundle: Bundle) -> Array:
        """Returns 1 for each target that the version lists, asked as its callers ask: by user id or by events."""
        if not len(self.cases):
            return np.empty(0)
        predictions = self._run(bundle, by_user=self.audience == "users")
        return predictions.metrics.hits(predictions.pools).astype(float)

    def personal_hits(self, bundle: Bundle) -> Array:
        """Asks by the subjects' items. Returns each target's hit in its own list, less its hit in another subject's."""
        if not len(self.cases):
            return np.empty(0)
        predictions = self._run(bundle, by_user=False)
        others = np.roll(np.arange(len(self.cases)), len(self.cases) // 2)
        swapped = Ranked(predictions.pools.items[others], predictions.pools.sizes[others])
        gains: Array = predictions.metrics.hits(predictions.pools).astype(float) - predictions.metrics.hits(swapped)
        return gains

    def _run(self, bundle: Bundle, *, by_user: bool) -> Predictions:
        cases = Numbering.of(self.log, bundle).cases(self.cases)
        histories, nobody = cases.subjects.events, np.full(len(cases), UNKNOWN)
        subjects = Subjects.of_users(cases.subjects.users) if by_user else replace(cases.subjects, users=nobody)

        def retrieve(ranker: Ranker, queries: Queries, rows: Ints) -> ScoredCandidates:
            hiding = replace(queries, seen=histories.take(rows), disliked=Ragged.empty(len(rows)))
            return ranker.pool(hiding, DEFAULT_COUNT, "all")

        return Predictions.retrieving(bundle, replace(cases, subjects=subjects), "all", retrieve)

    def _keeping(self, targets: Mask) -> Replay:
        return replace(
            self, cases=self.cases.with_targets(targets), times=None if self.times is None else self.times[targets]
        )
