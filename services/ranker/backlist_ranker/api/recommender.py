"""Answers validated requests in batches. It knows neither the transport nor where the encoder runs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Ints, Mask
from backlist.core.ids import rows_in
from backlist.core.queries import Queries
from backlist.errors import BacklistError, VersionNotLoadedError
from backlist.rpc.converters import ListRequest, ListResponse, UnknownIds, positions_by_key, read_queries
from backlist.rpc.subjects import read_subjects
from backlist.v1 import ranker_pb2 as pb
from backlist.v1.types_pb2 import Filter
from backlist_ranker.api.validation import ValidatedRecommend, ValidatedRequest
from backlist_ranker.api.version import LoadedVersion
from backlist_ranker.pipeline import Ranker
from backlist_ranker.selection.dial import Lists
from backlist_ranker.selection.options import Options

# Takes the positions of the requests that ask alike, their options and their eligible items.
MakeLists = Callable[[list[int], Options, Mask | None], Lists]

_NO_FILTER = Filter()


class Observer(Protocol):
    """Hears of every list that a server gives out, and of every failure of its encoder."""

    def served(self, bundle: Bundle, lists: Lists, subject_items: int, unknown_items: int) -> None:
        """Takes a batch of lists, with how many item ids their subjects gave and how many were unknown."""

    def encoder_failed(self, bundle: Bundle, lists: int, error: BacklistError) -> None:
        """Takes the number of lists that get the fallback because of this error."""


class Encoded(NamedTuple):
    """Holds the queries of those requests of a batch that use one version."""

    positions: list[int]
    requests: list[ValidatedRecommend]
    queries: Queries
    unknown: UnknownIds
    error: BacklistError | None = None  # Why the queries are the fallback's and not the encoder's.


class Recommender:
    """Groups requests by version and by options, and ranks each group in one pass.

    With an observer, a failure of the encoder is reported to it and answered with the fallback. Without one it is
    raised.
    """

    def __init__(self, observer: Observer | None = None) -> None:
        self._observer = observer

    def recommend(self, requests: Sequence[ValidatedRecommend]) -> pb.BatchRecommendResponse:
        """Returns each request's list, in order: `encode`, then `answer`."""
        return self.answer(self.encode(requests))

    def encode(self, requests: Sequence[ValidatedRecommend], error: BacklistError | None = None) -> list[Encoded]:
        """Returns the requests' queries, and may wait for the network. Given an `error`, it asks no encoder."""
        return self._encode(range(len(requests)), requests, error)

    def answer(self, groups: Sequence[Encoded]) -> pb.BatchRecommendResponse:
        """Returns the lists for the queries that `encode` gave, in the requests' order."""
        batch = pb.BatchRecommendResponse()
        add = batch.responses.add
        responses = [add() for group in groups for _ in group.requests]
        for positions, requests, queries, unknown, error in groups:
            version, own_responses = requests[0].versions[0], [responses[at] for at in positions]
            if error and self._observer:
                lists = sum(not request.abandoned for request in requests)
                self._observer.encoder_failed(version.ranker.bundle, lists, error)
                for response in own_responses:
                    response.encoder_unavailable = True
            self._answer(version, requests, partial(_rank_some, version.ranker, queries), unknown, own_responses)
        return batch

    def rank(self, requests: Sequence[ValidatedRequest[pb.RankRequest]]) -> list[pb.RankResponse]:
        """Returns a list for each request's own query, in order."""
        responses = [pb.RankResponse() for _ in requests]
        for version, own, own_responses in _by_version(requests, responses):
            queries, unknown = read_queries(version.ranker.bundle, [request.message.query for request in own])
            self._answer(version, own, partial(_rank_some, version.ranker, queries), unknown, own_responses)
        return responses

    def similar_items(
        self, requests: Sequence[ValidatedRequest[pb.SimilarItemsRequest]]
    ) -> list[pb.SimilarItemsResponse]:
        """Returns the neighbours of each request's item, in order."""
        responses = [pb.SimilarItemsResponse() for _ in requests]
        for version, own, own_responses in _by_version(requests, responses):
            ids, rows = [request.message.item_id for request in own], version.ranker.bundle.catalogue.rows
            unknown = [[] if item_id in rows else [item_id] for item_id in ids]
            make_lists = partial(_similar_to_some, version.ranker, rows_in(ids, rows))
            self._answer(version, own, make_lists, unknown, own_responses)
        return responses

    def _encode(
        self, positions: Sequence[int], requests: Sequence[ValidatedRecommend], error: BacklistError | None
    ) -> list[Encoded]:
        groups = []
        for version, own, own_positions in _by_version(requests, positions):
            if error:
                groups.append(_without_encoder(own_positions, own, error))
                continue
            subjects = [request.message.subject for request in own]
            # The call with the longest deadline must not be cut short. The service answers the others in time.
            deadline = max([request.deadline for request in own])
            try:
                groups.append(Encoded(own_positions, own, *version.encoder.encode_messages(subjects, deadline)))
            except BacklistError as failure:
                lags = isinstance(failure, VersionNotLoadedError)
                if lags and all(len(request.versions) > 1 for request in own):
                    # The encoder lags behind a release, so both halves use the version before it.
                    groups += self._encode(own_positions, [request.with_earlier_version() for request in own], None)
                elif self._observer is None or (lags and any(request.message.version for request in own)):
                    raise
                else:
                    # A copy has no traceback, which would form a cycle that keeps the requests in memory.
                    groups.append(_without_encoder(own_positions, own, type(failure)(*failure.args)))
        return groups

    def _answer(
        self,
        version: LoadedVersion[Any],
        requests: Sequence[ValidatedRequest[Any]],
        make_lists: MakeLists,
        unknown: UnknownIds,
        responses: Sequence[ListResponse],
    ) -> None:
        keys = [
            (request.options, request.filter and request.filter.SerializeToString(), request.abandoned)
            for request in requests
        ]
        for (options, _, abandoned), rows in positions_by_key(keys).items():
            if abandoned:
                continue
            eligible = version.ranker.filter.eligible(requests[rows[0]].filter or _NO_FILTER)
            lists = make_lists(rows, options, eligible)
            own_unknown = [unknown[row] for row in rows]
            version.writer.write(lists, own_unknown, options, [responses[row] for row in rows])
            if self._observer:
                events = sum([requests[row].events for row in rows])
                self._observer.served(version.ranker.bundle, lists, events, sum(map(len, own_unknown)))


def _by_version[Message: ListRequest, Value](
    requests: Sequence[ValidatedRequest[Message]], values: Sequence[Value]
) -> Iterator[tuple[LoadedVersion[Any], list[ValidatedRequest[Message]], list[Value]]]:
    """Groups the requests by version, each with the value that stands beside it."""
    for version, positions in positions_by_key([request.versions[0] for request in requests]).items():
        yield version, [requests[at] for at in positions], [values[at] for at in positions]


def _without_encoder(positions: list[int], requests: list[ValidatedRecommend], error: BacklistError) -> Encoded:
    ranker = requests[0].versions[0].ranker
    subjects, unknown = read_subjects(ranker.bundle, [request.message.subject for request in requests])
    return Encoded(positions, requests, ranker.blank_queries(subjects), unknown, error)


def _rank_some(ranker: Ranker, queries: Queries, rows: list[int], options: Options, eligible: Mask | None) -> Lists:
    return ranker.rank(queries if len(rows) == len(queries) else queries.take(np.array(rows)), options, eligible)


def _similar_to_some(ranker: Ranker, items: Ints, rows: list[int], options: Options, eligible: Mask | None) -> Lists:
    return ranker.similar(items[rows], options, eligible)
