"""Two corrections that training cannot learn. Validation sets their strength.

The trend is a bias for items that are chosen more, or less, than they used to be.

The floor keeps a session's own items from falling far. Training has fitted their vectors to each other, so it rarely
meets a return to an item that fits its session badly. In new sessions those are two to four times as common as
predicted.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from backlist.core.arrays import Array
from backlist.core.graphs import REPEAT_LEVELS
from backlist.core.records import Record
from backlist_trainer.fitting.tuned import Tuned
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.srgnn.examples import Examples
from backlist_trainer.methods.srgnn.networks import GRAPH_INPUTS

# How fast a click fades, as a share of the log's length.
HORIZONS = (0.01, 0.04, 0.15)
WEIGHTS = (0.0, 0.15, 0.3, 0.45, 0.6)
# As cosines. The first is too low to lift anything.
FLOORS = (-4.0, *(step / 16 for step in range(4, 17)))


class Trend(Record):
    """Says which items count as rising, and how much that adds to their logits."""

    horizon: int = 0  # A place in HORIZONS.
    weight: float = 0.0


TRENDS = [Trend(horizon=horizon, weight=weight) for horizon in range(len(HORIZONS)) for weight in WEIGHTS]


class Corrections(Tuned):
    """Holds the trend and the floor that validation has chosen. At first neither does anything."""

    trend: Trend = Trend()
    floor: float = FLOORS[0]


def recent_clicks(examples: Examples, worker: Worker) -> Array:
    """Returns each item's clicks as they have faded by the end of the log: [horizons, items]."""
    moments = examples.moments[examples.is_training]
    latest = worker.collectives.largest(moments.max(initial=0))
    return np.array([examples.counts(np.exp((moments / latest - 1) / horizon)) for horizon in HORIZONS])


def floors_by_age(floor: float, max_clicks: int) -> Tensor:
    """Returns the least logit for a click of each age, from that of the latest click."""
    return floor - torch.arange(max_clicks).log1p()


def lift(logits: Tensor, floors: Tensor) -> Tensor:
    """Returns what to add to the logits, for a soft maximum with their floors."""
    return functional.softplus(floors - logits)


class Corrected(nn.Module):
    """Wraps a network with both corrections, as it is served. The last number of an item's vector is its bias."""

    floors: Tensor  # [roles]

    def __init__(self, network: nn.Module, floors: Tensor) -> None:
        super().__init__()
        self.network, self.floors = network, nn.Buffer(floors.repeat_interleave(REPEAT_LEVELS))

    def forward(self, nodes: Tensor, *graphs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the queries, with a last number of 1 for the bias, and the boosts with their floors."""
        sessions, roles = (graphs[GRAPH_INPUTS.index(name)] for name in ("sessions", "roles"))
        if len(graphs) > len(GRAPH_INPUTS):  # The summaries come last, and hold sums of the biases too.
            graphs = (*graphs[:-1], graphs[-1][:, :, :-1])
        queries, boosts = self.network(nodes[:, :-1], *graphs)
        queries = functional.pad(queries, (0, 1), value=1.0)
        logits = (nodes * queries.index_select(0, sessions)).sum(1) + boosts
        return queries, boosts + lift(logits, self.floors.index_select(0, roles))
