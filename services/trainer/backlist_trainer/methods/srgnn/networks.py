"""The two networks. Each takes packed graphs with their nodes' item vectors, and gives queries and boosts."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from backlist.core.contexts import SUMMARIES
from backlist.core.graphs import REPEAT_LEVELS, SESSION_LEVELS, TIME_LEVELS, SideInformation
from backlist.core.stamps import EventType

GRAPH_INPUTS = ("sessions", "last", "lengths", "roles", "sources", "targets", "in_weights", "out_weights")
SIDE_INPUTS = (*SideInformation._fields, "summaries")
_HIDDEN_UNITS = 256
# Tables that start at 0 are scaled up, so that they reach the size of a state within an epoch.
_TAG_SCALE = 3


def sum_into(like: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """Adds each of the values to its row of a zero table of the shape of `like` (scatter-add)."""
    return torch.zeros_like(like, dtype=values.dtype).index_add(0, rows, values)


def along_edges(nodes: Tensor, sources: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Returns for each node the weighted sum of the nodes that have an edge to it (message passing)."""
    return sum_into(nodes, targets, nodes.index_select(0, sources) * weights.to(nodes.dtype).unsqueeze(1))


class GatedStep(nn.Module):
    """Updates each node from the messages of its in-edges and its out-edges."""

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.from_messages = nn.Linear(2 * dimensions, 3 * dimensions)
        self.gates_from_node = nn.Linear(dimensions, 2 * dimensions, bias=False)
        self.candidate_from_node = nn.Linear(dimensions, dimensions, bias=False)

    def forward(self, nodes: Tensor, incoming: Tensor, outgoing: Tensor) -> Tensor:
        """Returns the nodes' new states, [nodes, dimensions], by a GRU's update."""
        dimensions = nodes.shape[1]
        gates, candidate = self.from_messages(torch.cat([incoming, outgoing], 1)).split([2 * dimensions, dimensions], 1)
        update, reset = torch.sigmoid(gates + self.gates_from_node(nodes)).split([dimensions, dimensions], 1)
        states: Tensor = nodes + update * (torch.tanh(candidate + self.candidate_from_node(reset * nodes)) - nodes)
        return states


class PublishedNetwork(nn.Module):
    """Embeds a session as the paper does: one gated step, and then attention from the last click."""

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.incoming, self.outgoing = nn.Linear(dimensions, dimensions), nn.Linear(dimensions, dimensions)
        self.step = GatedStep(dimensions)
        self.from_last, self.from_node = nn.Linear(dimensions, dimensions), nn.Linear(dimensions, dimensions)
        self.attention = nn.Linear(dimensions, 1, bias=False)
        self.output = nn.Linear(2 * dimensions, dimensions)

    def forward(
        self,
        nodes: Tensor,
        sessions: Tensor,
        last: Tensor,
        lengths: Tensor,
        roles: Tensor,
        sources: Tensor,
        targets: Tensor,
        in_weights: Tensor,
        out_weights: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Returns the queries, [sessions, dimensions], and a boost of 0 for each node."""
        incoming = along_edges(self.incoming(nodes), sources, targets, in_weights)
        states = self.step(nodes, incoming, along_edges(self.outgoing(nodes), targets, sources, out_weights))
        local = states.index_select(0, last)
        weights = self.attention(
            torch.sigmoid(self.from_last(local).index_select(0, sessions) + self.from_node(states))
        )
        pooled = sum_into(local, sessions, weights * states)
        return self.output(torch.cat([local, pooled], 1)), torch.zeros_like(weights).squeeze(1)


class SideNetwork(nn.Module):
    """Holds the layers that read side information and summaries. Untrained, they hardly change a query."""

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.from_age = nn.Parameter(torch.zeros(2 * TIME_LEVELS, dimensions))
        self.from_type = nn.Parameter(torch.zeros(len(EventType), dimensions))
        self.from_situation = nn.Parameter(torch.zeros(2 * SESSION_LEVELS, dimensions))
        self.from_pause = nn.Parameter(torch.zeros(TIME_LEVELS, dimensions))
        self.age_priors = nn.Parameter(torch.zeros(2 * TIME_LEVELS, 2))
        self.from_summaries = nn.Linear(SUMMARIES * dimensions, dimensions, bias=False)
        self.hidden = nn.Linear((2 + 1 + SUMMARIES) * dimensions, _HIDDEN_UNITS)
        self.output, self.gates = nn.Linear(_HIDDEN_UNITS, dimensions, bias=False), nn.Linear(_HIDDEN_UNITS, SUMMARIES)
        for parameter in (self.output.weight, self.gates.weight, self.gates.bias):
            nn.init.zeros_(parameter)

    def tags(self, ages: Tensor, types: Tensor) -> Tensor:
        """Returns what each node's age and type add to its state, [nodes, dimensions]."""
        return _TAG_SCALE * (self.from_age.index_select(0, ages) + self.from_type.index_select(0, types))

    def situation(self, situations: Tensor, pauses: Tensor) -> Tensor:
        """Returns a vector for each session's length and the pause before it, [sessions, dimensions]."""
        return _TAG_SCALE * (self.from_situation.index_select(0, situations) + self.from_pause.index_select(0, pauses))

    def forward(self, graph: Tensor, situation: Tensor, summaries: Tensor) -> Tensor:
        """Returns what to add to each query: a perceptron's output, and the summaries as far as it lets them in."""
        hidden = functional.relu(self.hidden(torch.cat([graph, situation, summaries.flatten(1)], 1)))
        addition: Tensor = self.output(hidden) + (self.gates(hidden).unsqueeze(2) * summaries).sum(1)
        return addition


class FastNetwork(nn.Module):
    """Runs SR-GNN on unit vectors. Untrained, it is already a mean of the session's items that favours the latest.

    The attention also sees each node's role (how recent, how often clicked) and how well it fits the rest of
    the session, and it gives each node a boost, which predicts going back to that item.
    """

    def __init__(self, dimensions: int, max_clicks: int, scale: float, with_sides: bool = False) -> None:
        super().__init__()
        self.scale = scale
        # The published edge matrices are left out: the step's own first product can express them.
        self.step = GatedStep(dimensions)
        self.from_last, self.from_node = nn.Linear(dimensions, dimensions), nn.Linear(dimensions, dimensions)
        self.from_fit = nn.Linear(4, dimensions, bias=False)
        self.from_role = nn.Parameter(0.1 * torch.randn(max_clicks * REPEAT_LEVELS, dimensions))
        self.from_length = nn.Parameter(torch.zeros(max_clicks, dimensions))
        self.heads = nn.Linear(dimensions, 2)
        self.output = nn.Linear(2 * dimensions, dimensions, bias=False)
        ages = torch.arange(max_clicks).repeat_interleave(REPEAT_LEVELS).unsqueeze(1)
        self.role_priors = nn.Parameter(ages * torch.tensor([-0.3, 0]))
        self.recency = nn.Buffer(0.85**ages)
        nn.init.constant_(self.step.from_messages.bias[:dimensions], -2)
        self.sides = SideNetwork(dimensions) if with_sides else None

    def forward(
        self,
        nodes: Tensor,
        sessions: Tensor,
        last: Tensor,
        lengths: Tensor,
        roles: Tensor,
        sources: Tensor,
        targets: Tensor,
        in_weights: Tensor,
        out_weights: Tensor,
        *sides: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Returns the queries, [sessions, dimensions], and each node's boost."""
        fits = self._fits(nodes, sessions, last, roles)
        nodes = nodes * nodes.shape[1] ** 0.5
        incoming = along_edges(nodes, sources, targets, in_weights)
        states = self.step(nodes, incoming, along_edges(nodes, targets, sources, out_weights))
        # Indexed before the cast: in bfloat16, a GPU's sum of a row's many gradients would lose the small ones.
        context, priors = self.from_length.index_select(0, lengths), self.role_priors.index_select(0, roles)
        if self.sides:
            ages, types, situations, pauses, summaries = sides
            summaries = (summaries * nodes.shape[1] ** 0.5).to(states.dtype)
            situation = self.sides.situation(situations, pauses).to(states.dtype)
            states = states + self.sides.tags(ages, types).to(states.dtype)
            context = context + situation + self.sides.from_summaries(summaries.flatten(1))
            priors = priors + self.sides.age_priors.index_select(0, ages)
        local = states.index_select(0, last)
        context = self.from_last(local) + context.to(local.dtype)
        own = self.from_node(states) + self.from_role.index_select(0, roles).to(local.dtype) + self.from_fit(fits)
        attention, boosts = (self.heads(torch.sigmoid(own + context.index_select(0, sessions))) + priors).split(
            [1, 1], 1
        )
        weights = attention.clamp(-30, 30).exp()
        weights = weights / sum_into(local[:, :1], sessions, weights).index_select(0, sessions)
        pooled = sum_into(local, sessions, states * weights.to(states.dtype))
        graph = torch.cat([local, pooled], 1)
        queries = pooled.float() + 0.3 * self.output(graph)
        if self.sides:
            queries = queries + 0.3 * self.sides(graph, situation, summaries)
        return self.scale * functional.normalize(queries), 3 * boosts.squeeze(1)

    def _fits(self, nodes: Tensor, sessions: Tensor, last: Tensor, roles: Tensor) -> Tensor:
        """Returns each node's cosine with the session's mean and with its last click, and their squares."""
        latest = nodes.index_select(0, last)
        mean = functional.normalize(
            sum_into(latest, sessions, nodes * self.recency.to(nodes.dtype).index_select(0, roles))
        )
        cosines = torch.cat(
            [(nodes * other.index_select(0, sessions)).sum(1, keepdim=True) for other in (mean, latest)], 1
        )
        return 3 * torch.cat([cosines, cosines * cosines], 1)
