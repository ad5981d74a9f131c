"""Embeds sessions with a graph network."""

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.embedders import SessionNetwork
from backlist.core.arrays import Ints, Ragged, offsets_of
from backlist.core.graphs import build_graphs
from backlist.core.onnx import OnnxSession
from backlist.core.queries import Embeddings, Source, Subjects


class SessionGraphEmbedder:
    """Runs SR-GNN on the graph of each subject's latest events. It takes a history for the start of the session."""

    def __init__(self, bundle: Bundle, part: SessionNetwork) -> None:
        self._network, self._max_clicks = OnnxSession(part.network), part.max_clicks
        self._item_vectors = bundle.items.vectors

    def embed(self, subjects: Subjects) -> Embeddings:
        """Returns each subject's vector, and a boost for going back to each of its items."""
        clicks = subjects.events
        lengths = clicks.lengths
        if not lengths.all():
            return self._embed_some(subjects, np.flatnonzero(lengths))
        graphs = build_graphs(clicks.values, clicks.offsets[:-1], clicks.offsets[1:], self._max_clicks)
        outputs = self._network({"nodes": self._item_vectors.take(graphs.items, axis=0), **graphs._asdict()})
        return Embeddings(
            outputs["queries"],
            np.full(len(subjects), Source.MODEL.value),
            Ragged(graphs.items, graphs.offsets),
            outputs["boosts"],
            np.empty((len(subjects), 0), np.float32),
        )

    def _embed_some(self, subjects: Subjects, known: Ints) -> Embeddings:
        """A graph needs a node, so sessions with no known item stay out of the network."""
        embeddings = Embeddings.blank(len(subjects), self._item_vectors.shape[1])
        if len(known):
            some = self.embed(subjects.take(known))
            nodes = np.zeros(len(subjects), np.int64)
            embeddings.vectors[known], embeddings.sources[known] = some.vectors, some.sources
            nodes[known] = some.boosted.lengths
            embeddings.boosted, embeddings.boosts = (Ragged(some.boosted.values, offsets_of(nodes)), some.boosts)
        return embeddings
