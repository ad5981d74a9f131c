"""Training examples: every click that has something before it, in its session or in its user's past."""

from collections.abc import Iterator

import numpy as np

from backlist.core.arrays import Array, Ints
from backlist.core.contexts import Contexts
from backlist_trainer.dataset.events import NONE
from backlist_trainer.dataset.pasts import Pasts
from backlist_trainer.fitting.method import Task
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.srgnn.settings import SrgnnSettings

# Validation ranks the whole catalogue, so it takes a sample that costs a small part of an epoch.
_VALIDATION_SHARE, _USUAL_VALIDATION, _FEWEST_VALIDATION = 0.03, 10_000, 2000
_VALIDATION_SCORES = 10**9
# A step has a fixed cost on each worker, and on a GPU that is most of it. Larger batches were about as accurate.
_WORKERS_BATCH_GROWTH, _GPU_BATCH_GROWTH = 2, 4
# Older clicks help, and cost little unless most sessions have them.
_FEWEST_CLICKS, _MOST_CLICKS = 12, 30
# Of the examples that have both, these shares are shown without their past, as a visitor who has not signed in is,
# and without their session, as a customer is on a home page.
_PAST_DROPOUT, _SESSION_DROPOUT = 0.15, 0.15


class Examples:
    """Holds this worker's next-click examples, each as its target's position in `clicks`."""

    def __init__(self, task: Task, settings: SrgnnSettings, worker: Worker) -> None:
        self._worker = worker
        log, present = task.log, np.flatnonzero(task.log.sessions != NONE)
        (sessions, numbers), pasts = log.session_rows(), Pasts.of(log) if task.with_pasts else Pasts.none(log)
        self.item_count = len(log.item_ids)
        self.clicks = sessions.values  # [clicks], their items.
        self.is_training = ~task.held_out[present]  # [clicks]
        # Sessions are numbered by time, so this runs from 0 for the oldest click to 1 for the latest.
        self.moments = np.repeat((numbers + 1) / len(log.baskets), sessions.lengths)
        # The clicks stand here twice: by session, and then by user.
        events, clicks = np.concatenate([present, pasts.events]), np.arange(len(present))
        starts = np.repeat(sessions.offsets[:-1], sessions.lengths)
        bounds = np.column_stack([pasts.starts[present], pasts.stops[present], starts, clicks])
        bounds[:, :2] += len(clicks)
        self._all = Contexts(log.items[events].astype(np.int64), log.stamps(events), bounds)
        self._basket_events = np.flatnonzero(np.append(log.baskets, False)[log.sessions[events]])
        begins = (np.diff(log.sessions[events], prepend=NONE) != 0) | (np.arange(len(events)) == len(clicks))
        self._baskets = np.cumsum(begins)[self._basket_events]

        lengths = self._all.lengths.sum(1)
        positions = np.flatnonzero(lengths)
        self.training, held_out = (positions[self.is_training[positions]], positions[~self.is_training[positions]])
        training_count = int(worker.collectives.total(len(self.training)))
        growth = min(worker.size, _WORKERS_BATCH_GROWTH) if worker.device.type == "cpu" else _GPU_BATCH_GROWTH
        self.batch_size = settings.batch_size or growth * int(np.clip(2.2 * training_count**0.5, 128, 2048))
        shown = np.minimum(lengths[self.training], _MOST_CLICKS)
        are_long = worker.collectives.mean(shown.sum(), len(shown)) > _FEWEST_CLICKS
        self.max_clicks = settings.max_clicks or (_FEWEST_CLICKS if are_long else _MOST_CLICKS)
        # Short, anonymous sessions with no times or types say nothing that their graphs do not.
        has_more = are_long or task.with_pasts or self._all.stamps is not None
        self.with_sides = has_more and settings.variant == "default"
        wanted = max(_USUAL_VALIDATION, int(_VALIDATION_SHARE * training_count))
        wanted = min(wanted, max(_FEWEST_VALIDATION, _VALIDATION_SCORES // self.item_count)) // worker.size
        self.validation = np.sort(np.random.default_rng(settings.seed).permutation(held_out)[:wanted])

    def counts(self, weights: Array | None = None) -> Array:
        """Returns the number of each item's training clicks over all workers, or the sum of their weights."""
        return self._worker.collectives.sum_array(np.bincount(self.clicks[self.is_training], weights, self.item_count))

    def batches(self, positions: Ints, random: np.random.Generator) -> tuple[int, Iterator[tuple[Contexts, Ints]]]:
        """Returns the number of steps, which is the same on every worker, and each step's contexts and targets."""
        items, stamps, bounds = self._all
        if len(rows := self._basket_events):
            # A new order each time, so that there is none to learn.
            order = np.arange(len(items))
            order[rows] = rows[np.argsort(self._baskets + random.random(len(rows)))]
            items, stamps = items[order], None if stamps is None else stamps[order]

        def batch(part: Ints) -> tuple[Contexts, Ints]:
            own = bounds[part]
            if len(items) > len(self.clicks):
                draws, has_both = random.random(len(part)), (own[:, 1::2] > own[:, ::2]).all(1)
                np.copyto(own[:, 0], own[:, 1], where=has_both & (draws < _PAST_DROPOUT))
                np.copyto(own[:, 2], own[:, 3], where=has_both & (draws > 1 - _SESSION_DROPOUT))
            return Contexts(items, stamps, own), items[part]

        parts = self._worker.collectives.split_evenly(random.permutation(positions), self.batch_size)
        return len(parts), map(batch, parts)

    def contexts(self, positions: Ints) -> Contexts:
        """Returns what came before each of these clicks."""
        return self._all._replace(bounds=self._all.bounds[positions])
