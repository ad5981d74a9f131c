"""Negatives that a whole batch shares. Each stands for 1 / (its chance of being drawn) items."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from backlist.core.arrays import Array, Ints
from backlist.core.kernels import kernel


class NegativeSampler:
    """Draws weighted negatives by systematic sampling: no item twice, and the same number in every draw."""

    def __init__(self, weights: Array, size: int, random: np.random.Generator) -> None:
        self._random = random
        self._items = random.permutation(np.flatnonzero(weights))
        self._size = min(size, len(self._items))
        weights = weights[self._items].astype(np.float64)
        # The heaviest items are in every draw, and the others share the remaining places.
        descending = np.sort(weights)[::-1]
        places = self._size - np.arange(self._size)
        factors = places / np.cumsum(descending[::-1])[::-1][: self._size]
        chances = np.minimum(1, weights * factors[np.argmax(factors * descending[: self._size] <= 1 + 1e-9)])
        self._bounds = np.cumsum(chances)
        self._corrections = -np.log(chances).astype(np.float32)

    def draw(self) -> tuple[Ints, Array]:
        """Returns the items, and the log-Q correction to add to each one's logit."""
        points = np.arange(self._size) + self._random.uniform(1e-6, 1 - 1e-6)
        drawn = np.searchsorted(self._bounds, points)
        return self._items[drawn], self._corrections[drawn]


@kernel
def distinct_rows(items: Ints, places: Ints) -> tuple[Ints, Ints]:
    """Returns the distinct items as they first appear, and each one's place among those.

    `places` is scratch space, all -1.
    """
    rows, own_places, count = np.empty(len(items), np.int64), np.empty(len(items), np.int64), 0
    for position, item in enumerate(items):
        if places[item] < 0:
            places[item], rows[count] = count, item
            count += 1
        own_places[position] = places[item]
    for item in rows[:count]:
        places[item] = -1
    return rows[:count], own_places


def log_sum_of_negatives(
    queries: Tensor, negatives: Tensor, corrections: Tensor, accidental_hits: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns each query's log-sum-exp over the negatives, and their softmax, [queries, negatives].

    `accidental_hits` are the places in that table, flattened, where a negative is a positive. They are masked.
    """
    apply: Callable[..., tuple[Tensor, Tensor]] = _LogSum.apply
    return apply(queries.to(negatives.dtype), negatives, corrections.to(negatives.dtype), accidental_hits)


class _LogSum(torch.autograd.Function):
    """Has a backward pass of its own, so that the large table is made once and its softmax is its gradient."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, negatives: Tensor, corrections: Tensor, accidental_hits: Tensor
    ) -> tuple[Tensor, Tensor]:
        logits = torch.addmm(corrections, queries, negatives.T)
        logits.view(-1).index_fill_(0, accidental_hits, -1e4)
        shares = logits.softmax(1)
        ctx.save_for_backward(queries, negatives, shares)
        ctx.mark_non_differentiable(shares)
        ctx.set_materialize_grads(False)
        return logits.amax(1).float() - shares.amax(1).float().log(), shares

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        queries, negatives, shares = ctx.saved_tensors
        weights = gradients[0].unsqueeze(1).to(shares.dtype)
        return (shares @ negatives) * weights, shares.T @ (queries * weights), None, None
