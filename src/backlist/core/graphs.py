"""Sessions as graphs, packed into flat arrays. Training and serving share this."""

from typing import NamedTuple

import numpy as np

from backlist.core.arrays import Array, Floats, Ints
from backlist.core.contexts import Contexts
from backlist.core.kernels import kernel
from backlist.core.stamps import NO_STAMPS, TIME, TYPE

# The networks tell apart items clicked once, twice, three times and more often.
REPEAT_LEVELS = 4
# They tell apart spans of time by powers of 4 seconds, up to two years. Level 0 is an unknown span.
TIME_LEVELS = 15
# They tell apart sessions of up to this many events less one, each with a past and without.
SESSION_LEVELS = 16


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


class SideInformation(NamedTuple):
    """Holds what a network may know of the graphs beyond their items."""

    ages: Ints  # [nodes], the time level from a node to the end of its session, or TIME_LEVELS plus that of its past.
    types: Ints  # [nodes], the `EventType` of each one's latest event.
    situations: Ints  # [sessions], the session's level, plus SESSION_LEVELS if there is a past.
    pauses: Ints  # [sessions], the time level from the past to the session.


def build_graphs(contexts: Contexts, max_clicks: int) -> Graphs:
    """Builds the graph of each context's last `max_clicks` events. After a short session, those reach into its past."""
    return Graphs(*_build(contexts.items, contexts.bounds, max_clicks))


def side_information(contexts: Contexts, graphs: Graphs) -> SideInformation:
    """Works out the side information of these contexts' graphs."""
    stamps = NO_STAMPS if contexts.stamps is None else contexts.stamps
    return SideInformation(*_side_information(stamps, contexts.bounds, graphs.offsets, graphs.roles))


@kernel
def _position(bounds: Ints, session: int, age: int) -> int:
    """Returns where the event stands that has this many events after it."""
    position = bounds[session, 3] - 1 - age
    return int(position if position >= bounds[session, 2] else position - bounds[session, 2] + bounds[session, 1])


@kernel
def _time_level(seconds: float) -> int:
    return 0 if np.isnan(seconds) else min(1 + int(np.log2(1 + max(seconds, 0)) / 2), TIME_LEVELS - 1)


@kernel
def _side_information(stamps: Array, bounds: Ints, offsets: Ints, roles: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    times = stamps[:, TIME]
    ages, types = np.zeros(len(roles), np.int64), np.zeros(len(roles), np.int64)
    situations, pauses = np.empty(len(bounds), np.int64), np.zeros(len(bounds), np.int64)
    for session, (past_start, past_stop, start, stop) in enumerate(bounds):
        situations[session] = min(stop - start, SESSION_LEVELS - 1) + SESSION_LEVELS * (past_stop > past_start)
        for node in range(offsets[session], offsets[session + 1]):
            age = roles[node] // REPEAT_LEVELS
            ages[node] = TIME_LEVELS * (age >= stop - start)
            if len(times):
                position, end = _position(bounds, session, age), stop if age < stop - start else past_stop
                ages[node] += _time_level(times[end - 1] - times[position])
                types[node] = stamps[position, TYPE]
        if len(times) and stop > start and past_stop > past_start:
            pauses[session] = _time_level(times[start] - times[past_stop - 1])
    return ages, types, situations, pauses


@kernel
def _build(
    clicks: Ints, bounds: Ints, max_clicks: int
) -> tuple[Ints, Ints, Ints, Ints, Ints, Ints, Ints, Ints, Floats, Floats]:
    lengths = np.empty(len(bounds), np.int64)
    total = 0
    for session, (past_start, past_stop, start, stop) in enumerate(bounds):
        lengths[session] = min(past_stop - past_start + stop - start, max_clicks) - 1
        total += lengths[session] + 1
    items, sessions, roles = np.empty(total, np.int64), np.empty(total, np.int64), np.empty(total, np.int64)
    sources, targets = np.empty(total - len(bounds), np.int64), np.empty(total - len(bounds), np.int64)
    in_degrees, out_degrees = np.zeros(total, np.float32), np.zeros(total, np.float32)
    offsets = np.zeros(len(bounds) + 1, np.int64)
    nodes = edges = 0
    for session in range(len(bounds)):
        following = -1
        for age in range(lengths[session] + 1):
            item = clicks[_position(bounds, session, age)]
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
