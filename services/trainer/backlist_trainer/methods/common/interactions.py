"""A task as the user methods see it: each of this worker's users with the distinct items that they chose."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from backlist.core.arrays import Array, Ragged, last_of_equals
from backlist.core.histories import distinct_with_ratings
from backlist_trainer.fitting.method import Task
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.common.sparse import Sparse

_SUBSPACE_ITERATIONS = 3


class Interactions:
    """Holds the user-item matrix of this worker's users. Arrays stand beside `items.values`, oldest first."""

    def __init__(self, task: Task, worker: Worker) -> None:
        log, self.worker = task.log, worker
        self.item_count, self.user_count = len(log.item_ids), len(log.user_ids)
        events = log.user_rows()
        training = events.where(~task.held_out[events.values])
        self.users = np.flatnonzero(training.lengths)  # [rows], each row's user.
        training, held_out = (training.take(self.users), events.where(task.held_out[events.values]).take(self.users))

        repeated = Ragged(log.items[training.values].astype(np.int64), training.offsets)
        self.items = repeated.distinct()  # Each row's training items.
        self.times = (
            None if log.times is None else log.times[training.values[last_of_equals(repeated.values, repeated.offsets)]]
        )
        self.ratings = None if log.ratings is None else distinct_with_ratings(repeated, log.ratings[training.values])[1]
        self._events, self._event_strengths = (
            repeated,
            None if log.strengths is None else log.strengths[training.values],
        )
        self.targets = Ragged(log.items[held_out.values].astype(np.int64), held_out.offsets)  # Its held-out items.
        self.target_ratings = None if log.ratings is None else log.ratings[held_out.values]

        self.matrix = Sparse(self.items, self.item_count, worker)
        # Over all workers: each item's number of users, the number of users, and that of distinct pairs.
        self.reach = worker.collectives.sum_array(np.bincount(self.items.values, minlength=self.item_count))
        self.population = int(worker.collectives.total(len(self.users)))
        self.pairs = int(self.reach.sum())

    @cached_property
    def strengths(self) -> Array:
        """How much each pair counts: its strongest event, and more for each repeat."""
        strongest = np.ones(len(self.items.values))
        if len(self._events.values) == len(strongest):
            return strongest if self._event_strengths is None else self._event_strengths
        keys, event_keys = (rows.row_of_value * self.item_count + rows.values for rows in (self.items, self._events))
        order = np.argsort(keys)
        pairs = order[np.searchsorted(keys, event_keys, sorter=order)]
        if self._event_strengths is not None:
            np.maximum.at(strongest, pairs, self._event_strengths)
        strengths: Array = strongest + np.log(np.bincount(pairs))
        return strengths

    def spectrum(self, rank: int) -> tuple[Tensor, Tensor]:
        """Returns the top right singular vectors, [items, rank], and squared singular values, by subspace iteration.

        The matrix is scaled by both sides' degrees^-1/2. Directions that the data does not have come out as zeros.
        """
        worker = self.worker
        by_user = 1 / worker.tensor(self.items.lengths).unsqueeze(1)
        basis = torch.randn(self.item_count, rank).to(worker.device)
        for _ in range(_SUBSPACE_ITERATIONS + 1):
            users = self.matrix.times(basis * self.item_scales) * by_user
            basis = worker.collectives.sum(self.matrix.transposed_times(users)) * self.item_scales
            # Orthonormal by way of the small Gram matrix, whose eigenvalues approach the fourth powers.
            powers, rotation = torch.linalg.eigh((basis.T @ basis).double())
            powers, rotation = powers.flip(0), rotation.flip(1)
            squares = torch.where(powers > 1e-6 * powers[0], powers, 0).sqrt()
            basis = basis @ torch.where(squares > 0, rotation / squares, 0).float()
        return basis, squares.float()

    @cached_property
    def item_scales(self) -> Tensor:
        """Each item's degree^-1/2, as a column: [items, 1]."""
        return self.worker.tensor(np.maximum(self.reach, 1).astype(np.float32)).rsqrt().unsqueeze(1)

    def of_all_users(self, own: Tensor) -> Tensor:
        """Returns a table with a row for every user of the log, from each worker's own rows."""
        table = own.new_zeros(self.user_count, *own.shape[1:])
        table[self.worker.tensor(self.users)] = own
        return self.worker.collectives.sum(table)

    def of_own_users(self, table: Tensor) -> Tensor:
        """Returns this worker's rows of a table with a row for every user of the log."""
        return table.to(self.worker.device)[self.worker.tensor(self.users)]
