"""Holds a loaded version: its ranker, and its encoder wherever that runs."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from backlist.core.arrays import Ragged
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Queries, Source, Subjects
from backlist.rpc.converters import UnknownIds
from backlist.v1 import ranker_pb2 as pb
from backlist.v1.types_pb2 import Pin, Rules, Subject
from backlist_ranker.api.details import DetailWriter
from backlist_ranker.api.options import OptionsReader
from backlist_ranker.api.responses import ListWriter
from backlist_ranker.candidates.filters import ItemFilter
from backlist_ranker.pipeline import Ranker
from backlist_ranker.selection.arranging import Constraints
from backlist_ranker.selection.greedy import close_full_groups
from backlist_ranker.selection.options import Options
from backlist_ranker.selection.rules import RuleBook


class SubjectEncoder(Protocol):
    """Turns subjects into queries, in this process or through the encoder service."""

    def encode_messages(self, messages: Sequence[Subject], deadline: float) -> tuple[Queries, UnknownIds]:
        """Returns each subject's query and its unknown ids. `deadline` is by `time.monotonic`."""


class LoadedVersion[AnyEncoder: SubjectEncoder]:
    """Holds everything that answers for one version, warmed up."""

    def __init__(self, ranker: Ranker, encoder: AnyEncoder) -> None:
        self.ranker, self.encoder = ranker, encoder
        catalogue = ranker.bundle.catalogue
        self.options, self.writer = OptionsReader(ranker.bundle.manifest), ListWriter(ranker.bundle)
        self.filter = ItemFilter(catalogue)
        self.rules = RuleBook(catalogue, self.filter.attributes)
        self.details = DetailWriter(catalogue, self.filter.attributes)
        self._warm_up()

    def block(self, item_ids: frozenset[str]) -> None:
        """Replaces the items that no list may hold."""
        self.filter.block(item_ids)

    def _warm_up(self) -> None:
        """Has the kernels compile now, and not in the first call."""
        ranker, ids = self.ranker, self.ranker.bundle.catalogue.ids
        options = Options(1, 1, 0.5, "long_tail", "all", pool_x=0.5)
        queries = ranker.blank_queries(Subjects.of_sessions(Ragged.of([[0]])))
        queries.embeddings.sources[0] = Source.MODEL
        items = ranker.item_queries(np.array([0, UNKNOWN]))
        ranker.rank(queries, options._replace(repeats_only=True))
        ranker.similar(items, options._replace(complements=bool(ranker.bundle.complements)))
        rules = self.rules.compiled(Rules(pins=[Pin(item_id=ids[-1], position=2)]))
        assert rules is not None
        lists = ranker.rank(queries, options, Constraints(self.filter.unblocked, rules))
        close_full_groups(np.ones((1, 1), bool), Ragged.empty(1), rules.caps)
        ranker.reasons(queries, lists, rules)
        self.writer.write(lists, [[]], [[]], options, [pb.RecommendResponse()])
