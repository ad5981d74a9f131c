"""A low-pass graph filter, as in GF-CF, for which items a user will meet. A rating model says only which they like."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from backlist.bundle.embedders import GraphFilter
from backlist.core.arrays import Array, Floats, Ragged
from backlist.core.choices import ExcludeSeen
from backlist.core.histories import history_weights
from backlist.core.records import Record
from backlist_trainer.fitting.tuned import Tuned
from backlist_trainer.methods.common.held_out_users import HeldOutUsers
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.common.ratings import as_floats
from backlist_trainer.methods.common.sparse import Sparse

_TUNING_USERS = 1000
# Even lengths combine badly with the methods' own parts, so they must win by this factor.
_EVEN_MARGIN = 1.25


class FilterShape(Record):
    """Holds the graph filter's hyperparameters."""

    recency: float = 0.0  # The share of a history's weight that goes to its latest items.
    # Whether an item's length follows its reach alone. Where a catalogue has far more niches than the spectrum has
    # directions, the few items that those happen to favour would otherwise fill every list.
    even: bool = False
    cutoff: float = 0.2  # Directions fade out from this place in the spectrum on, as a share of its length.


class FilterTuned(Tuned):
    """Holds the shape that validation has chosen for the graph filter."""

    graph_filter: FilterShape | None = None


_CHOICES: dict[str, tuple[Any, ...]] = {"even": (False, True), "recency": (0.0, 0.2, 0.4), "cutoff": (0.05, 0.2, 0.6)}


@dataclass(frozen=True)
class FittedFilter:
    """Holds a fitted graph filter. A user's vector is a weighted mean of their items' vectors, which `part` scales."""

    item_vectors: Floats  # [items, rank]
    part: GraphFilter
    usual_score: float  # The mean score of a user's own items.


class _Spectrum:
    def __init__(self, data: Interactions, rank: int) -> None:
        self._data = data
        self._basis, self._squares = data.spectrum(rank)

    def queries(self, histories: Ragged, recency: float) -> Tensor:
        data = self._data
        weights = data.worker.tensor(history_weights(histories.offsets, recency))
        scales = data.item_scales[data.worker.tensor(histories.values), 0]
        return Sparse(histories, data.item_count, data.worker).times(self._basis, weights * scales)

    def scales(self, chosen: FilterShape) -> tuple[Tensor, Tensor]:
        """Returns the scales of the items and of the dimensions."""
        squares, roots = self._squares, 1 / self._data.item_scales[:, 0]
        passed = squares**2 / (squares**2 + squares[int(chosen.cutoff * int(squares.count_nonzero()))] ** 2)
        if not chosen.even:
            return roots, passed
        lengths = (self._basis.square() @ passed).sqrt().clamp_min(1e-12)
        return roots.sqrt() / lengths * (roots * lengths).mean() / roots.sqrt().mean(), passed

    def vectors(self, by_item: Tensor, by_dimension: Tensor) -> Tensor:
        return (self._basis * by_item.unsqueeze(1)).mul_(by_dimension)


def fit_graph_filter(
    data: Interactions, rank: int, exclude_seen: ExcludeSeen, tuned: FilterTuned, weights: Array
) -> FittedFilter:
    """Fits a low-pass filter on the graph of users and items. Each item's scores are multiplied by its weight.

    Unless `tuned` has the filter's shape, validation chooses it and records it there.
    """
    spectrum = _Spectrum(data, rank)
    chosen = tuned.graph_filter = tuned.graph_filter or _best_filter(spectrum, data, exclude_seen)
    by_item, by_dimension = spectrum.scales(chosen)
    by_item = by_item * data.worker.tensor(weights.astype(np.float32))
    part = GraphFilter(
        recency=chosen.recency,
        item_scales=as_floats(data.item_scales[:, 0] / by_item),
        direction_scales=as_floats(torch.where(by_dimension > 0, 1 / by_dimension, 0)),
    )
    vectors = spectrum.vectors(by_item, by_dimension)
    own_scores = float((spectrum.queries(data.items, 0.0) * data.matrix.times(vectors)).double().sum())
    return FittedFilter(as_floats(vectors), part, data.worker.collectives.mean(own_scores, len(data.items.values)))


def _best_filter(spectrum: _Spectrum, data: Interactions, exclude_seen: ExcludeSeen) -> FilterShape:
    """Returns the shape with the best validation score, by one round of coordinate search."""
    users, best = HeldOutUsers(data, exclude_seen, _TUNING_USERS), FilterShape()

    @cache
    def score(one: FilterShape) -> float:
        queries, vectors = spectrum.queries(users.histories, one.recency), spectrum.vectors(*spectrum.scales(one))
        return users.score(queries, vectors) / (_EVEN_MARGIN if one.even else 1)

    for name, values in _CHOICES.items():
        # Without times, the order of a history means nothing.
        if name != "recency" or data.times is not None:
            best = max((best.model_copy(update={name: value}) for value in values), key=score)
    return best
