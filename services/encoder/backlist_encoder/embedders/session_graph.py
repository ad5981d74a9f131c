"""Embeds sessions with a graph network."""

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.catalogue import Timelines
from backlist.bundle.embedders import SessionNetwork
from backlist.core.arrays import Array, Ints, Ragged, offsets_of
from backlist.core.contexts import SUMMARIES, Contexts
from backlist.core.graphs import build_graphs, side_information
from backlist.core.histories import weighted_sums
from backlist.core.kernels import kernel
from backlist.core.onnx import OnnxSession
from backlist.core.queries import Embeddings, Source, Subjects
from backlist.core.stamps import NO_STAMPS, TIME, TYPE

_NO_TIMELINES = Timelines(
    items=Ragged(np.empty(0, np.int32), np.zeros(1, np.int64)), times=np.empty(0), types=np.empty(0, np.int8)
)


class SessionGraphEmbedder:
    """Runs SR-GNN on each subject's latest events.

    A model that knows users takes their trained events and their history for their past. To any other, a history is
    the start of the session.
    """

    def __init__(self, bundle: Bundle, part: SessionNetwork) -> None:
        self._network = part.loaded("network", OnnxSession)
        self._max_clicks, self._with_sides = part.max_clicks, part.with_sides
        self._item_vectors, self._timelines = bundle.items.vectors, bundle.timelines

    def embed(self, subjects: Subjects) -> Embeddings:
        """Returns each subject's vector, and a boost for going back to each of its latest items."""
        contexts = self.contexts(subjects)
        has_events = contexts.lengths.any(1)
        return self._embed_all(contexts) if has_events.all() else self._embed_some(contexts, np.flatnonzero(has_events))

    def contexts(self, subjects: Subjects) -> Contexts:
        """Returns the events that the network reads of each subject."""
        if not self._with_sides:
            return Contexts.of_sessions(subjects.events)
        trained, history, session = self._timelines or _NO_TIMELINES, subjects.history, subjects.session
        items, stamps, bounds = _joined(
            subjects.users,
            (trained.items.values, trained.items.offsets, trained.times, trained.types),
            (
                history.values,
                history.offsets,
                NO_STAMPS if subjects.history_stamps is None else subjects.history_stamps,
            ),
            (
                session.values,
                session.offsets,
                NO_STAMPS if subjects.session_stamps is None else subjects.session_stamps,
            ),
        )
        if not self._timelines:
            bounds[:, 1] = bounds[:, 2] = bounds[:, 0]
        return Contexts(items, stamps, bounds)

    def _embed_all(self, contexts: Contexts) -> Embeddings:
        graphs, vectors, count = build_graphs(contexts, self._max_clicks), self._item_vectors, len(contexts.bounds)
        inputs = {"nodes": vectors.take(graphs.items, axis=0), **graphs._asdict()}
        if self._with_sides:
            inputs |= side_information(contexts, graphs)._asdict()
            inputs["summaries"] = weighted_sums(*contexts.summaries(), vectors).reshape(count, SUMMARIES, -1)
        outputs = self._network(inputs)
        return Embeddings(
            outputs["queries"],
            np.full(count, Source.MODEL.value),
            Ragged(graphs.items, graphs.offsets),
            outputs["boosts"],
            np.empty((count, 0), np.float32),
        )

    def _embed_some(self, contexts: Contexts, known: Ints) -> Embeddings:
        """A graph needs a node, so subjects with no known item stay out of the network."""
        embeddings = Embeddings.blank(len(contexts.bounds), self._item_vectors.shape[1])
        if len(known):
            some = self._embed_all(contexts._replace(bounds=contexts.bounds[known]))
            nodes = np.zeros(len(contexts.bounds), np.int64)
            embeddings.vectors[known], embeddings.sources[known] = some.vectors, some.sources
            nodes[known] = some.boosted.lengths
            embeddings.boosted, embeddings.boosts = (Ragged(some.boosted.values, offsets_of(nodes)), some.boosts)
        return embeddings


@kernel
def _joined(
    users: Ints,
    trained: tuple[Array, Ints, Array, Array],
    history: tuple[Array, Ints, Array],
    session: tuple[Array, Ints, Array],
) -> tuple[Ints, Array, Ints]:
    """Lays each subject's trained events, history and session end to end. Missing stamps become unknown ones."""
    trained_items, trained_offsets, times, types = trained
    room = len(history[0]) + len(session[0])
    for user in users:
        room += trained_offsets[user + 1] - trained_offsets[user] if user >= 0 else 0
    items, stamps, bounds, end = np.empty(room, np.int64), np.zeros((room, 2)), np.empty((len(users), 4), np.int64), 0
    for row, user in enumerate(users):
        bounds[row, 0] = end
        if user >= 0:
            for position in range(trained_offsets[user], trained_offsets[user + 1]):
                items[end], stamps[end, TIME], stamps[end, TYPE] = (
                    trained_items[position],
                    times[position],
                    types[position],
                )
                end += 1
        end = bounds[row, 1] = bounds[row, 2] = _append(items, stamps, end, history, row)
        end = bounds[row, 3] = _append(items, stamps, end, session, row)
    return items, stamps, bounds


@kernel
def _append(items: Ints, stamps: Array, end: int, events: tuple[Array, Ints, Array], row: int) -> int:
    given, offsets, given_stamps = events
    for position in range(offsets[row], offsets[row + 1]):
        items[end], stamps[end, TIME] = given[position], np.nan
        if len(given_stamps):
            stamps[end, TIME], stamps[end, TYPE] = given_stamps[position, TIME], given_stamps[position, TYPE]
        end += 1
    return end
