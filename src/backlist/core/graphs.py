"""Sessions as graphs, packed into flat arrays. Training and serving share this."""

from typing import NamedTuple

import numpy as np

from backlist.core.arrays import Floats, Ints, kernel

# The networks tell apart items clicked once, twice, three times and more often.
REPEAT_LEVELS = 4


class Graphs(NamedTuple):
    """Holds session graphs: a node for each distinct item, latest first, and an edge for each two clicks in a row."""

    items: Ints  # [nodes]
    offsets: Ints  # [sessions + 1], where each session's nodes begin.
    sessions: Ints  # [nodes], each one's session.
    last: Ints  # [sessions], the node of the last click.
    lengths: Ints  # [sessions], the clicks less one.
    roles: Ints  # [nodes], the clicks since the node's latest one, times REPEAT_LEVELS, plus its repeats.
    sources: Ints  # [edges]
    targets: Ints  # [edges]
    in_weights: Floats  # [edges], 1 / the target's in-degree.
    out_weights: Floats  # [edges], 1 / the source's out-degree.


def build_graphs(clicks: Ints, starts: Ints, stops: Ints, max_clicks: int) -> Graphs:
    """Builds the graph of the last `max_clicks` clicks of each `clicks[start:stop]`. None may be empty."""
    return Graphs(*_build(clicks, starts, stops, max_clicks))


@kernel
def _build(
    clicks: Ints, starts: Ints, stops: Ints, max_clicks: int
) -> tuple[Ints, Ints, Ints, Ints, Ints, Ints, Ints, Ints, Floats, Floats]:
    lengths = np.empty(len(starts), np.int64)
    total = 0
    for session in range(len(starts)):
        lengths[session] = min(stops[session] - starts[session], max_clicks) - 1
        total += lengths[session] + 1
    items, sessions, roles = np.empty(total, np.int64), np.empty(total, np.int64), np.empty(total, np.int64)
    sources, targets = np.empty(total - len(starts), np.int64), np.empty(total - len(starts), np.int64)
    in_degrees, out_degrees = np.zeros(total, np.float32), np.zeros(total, np.float32)
    offsets = np.zeros(len(starts) + 1, np.int64)
    nodes = edges = 0
    for session in range(len(starts)):
        following = -1
        for age in range(lengths[session] + 1):
            item = clicks[stops[session] - 1 - age]
            node = offsets[session]
            while node < nodes and items[node] != item:
                node += 1
            if node == nodes:
                items[node], sessions[node], roles[node] = item, session, age * REPEAT_LEVELS
                nodes += 1
            elif roles[node] % REPEAT_LEVELS < REPEAT_LEVELS - 1:
                roles[node] += 1
            if following >= 0:
                sources[edges], targets[edges] = node, following
                out_degrees[node] += 1
                in_degrees[following] += 1
                edges += 1
            following = node
        offsets[session + 1] = nodes
    in_weights, out_weights = np.empty(edges, np.float32), np.empty(edges, np.float32)
    for edge in range(edges):
        in_weights[edge], out_weights[edge] = 1 / in_degrees[targets[edge]], 1 / out_degrees[sources[edge]]
    last = offsets[:-1].copy()
    return (
        items[:nodes],
        offsets,
        sessions[:nodes],
        last,
        lengths,
        roles[:nodes],
        sources,
        targets,
        in_weights,
        out_weights,
    )
