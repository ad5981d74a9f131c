"""The users on whom a user method is validated."""

import numpy as np
import torch
from torch import Tensor

from backlist.core.choices import ExcludeSeen
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.common.validation import Rescore, Validator

_RESCORE_DEPTH = 100


class HeldOutUsers:
    """Holds a sample of about `size` users with held-out events, which does not depend on the number of workers."""

    def __init__(self, data: Interactions, exclude_seen: ExcludeSeen, size: int) -> None:
        worker, held_out = data.worker, data.targets.lengths > 0
        draws = np.random.default_rng(0).random(data.user_count)[data.users]
        rows = np.flatnonzero(held_out & (draws * worker.collectives.total(int(held_out.sum())) < size))
        self.rows = worker.tensor(rows)  # [sampled users], their rows in `data`.
        self.histories = data.items.take(rows)
        self._validator = Validator(self.histories, data.targets.take(rows).distinct(), exclude_seen, worker)
        self._biases = worker.tensor(np.where(data.reach, 0, -torch.inf).astype(np.float32))

    def score(self, queries: Tensor, item_vectors: Tensor, rescore: Rescore | None = None) -> float:
        """Returns the validation score of these queries, of which there is one for each of `rows`."""
        if rescore:
            lists = self._validator.shortlists(queries, item_vectors, self._biases, _RESCORE_DEPTH, rescore)
        else:
            lists = self._validator.shortlists(queries, item_vectors, self._biases)
        return self._validator.score(lists.logits, lists.is_target)
