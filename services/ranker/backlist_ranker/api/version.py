"""Holds a loaded version: its ranker, and its encoder wherever that runs."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from backlist.core.ids import UNKNOWN
from backlist.core.queries import Queries, Source, Subjects
from backlist.rpc.converters import UnknownIds
from backlist.v1 import ranker_pb2 as pb
from backlist.v1.types_pb2 import Subject
from backlist_ranker.api.options import OptionsReader
from backlist_ranker.api.responses import ListWriter
from backlist_ranker.pipeline import Ranker
from backlist_ranker.selection.options import Options


class SubjectEncoder(Protocol):
    """Turns subjects into queries, in this process or through the encoder service."""

    def encode_messages(self, messages: Sequence[Subject], deadline: float) -> tuple[Queries, UnknownIds]:
        """Returns each subject's query and its unknown ids. `deadline` is by `time.monotonic`."""


class LoadedVersion[AnyEncoder: SubjectEncoder]:
    """Holds everything that answers for one version, warmed up."""

    def __init__(self, ranker: Ranker, encoder: AnyEncoder) -> None:
        self.ranker, self.encoder = ranker, encoder
        self.options, self.writer = OptionsReader(ranker.bundle.manifest), ListWriter(ranker.bundle)
        # The kernels compile now, and not in the first call.
        options = Options(1, 1, 0.5, "long_tail", "all", pool_x=0.5)
        queries = ranker.blank_queries(Subjects.of_users(np.array([UNKNOWN])))
        queries.embeddings.sources[0] = Source.MODEL
        repeats = ranker.rank(queries, options._replace(repeats_only=True))
        for lists in (ranker.rank(queries, options), repeats, ranker.similar(np.array([0, UNKNOWN]), options)):
            self.writer.write(lists, [[] for _ in lists.sizes], options, [pb.RecommendResponse() for _ in lists.sizes])

    def block(self, item_ids: frozenset[str]) -> None:
        """Replaces the items that no list may hold."""
        self.ranker.filter.block(item_ids)
