"""Answers validated requests in batches. It knows neither the transport nor where the encoder runs."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple, Protocol

import numpy as np

from backlist.bundle import Bundle
from backlist.core.arrays import Ragged
from backlist.core.ids import UNKNOWN, positions_by_key, rows_in
from backlist.core.queries import Queries
from backlist.errors import BacklistError, VersionNotLoadedError
from backlist.rpc.converters import ListRequest, ListResponse, UnknownIds, read_queries
from backlist.rpc.subjects import read_subjects
from backlist.v1 import ranker_pb2 as pb
from backlist_ranker.api.responses import add_details
from backlist_ranker.api.validation import ValidatedRecommend, ValidatedRequest
from backlist_ranker.api.version import LoadedVersion
from backlist_ranker.candidates.filters import Eligible, masks_per_pass
from backlist_ranker.selection.arranging import Constraints
from backlist_ranker.selection.dial import Lists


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
            version, own_responses = requests[0].route.versions[0], [responses[at] for at in positions]
            if error and self._observer:
                lists = sum(not request.abandoned for request in requests)
                self._observer.encoder_failed(version.ranker.bundle, lists, error)
                for response in own_responses:
                    response.encoder_unavailable = True
            self._answer(version, requests, queries, unknown, own_responses)
        return batch

    def rank(self, requests: Sequence[ValidatedRequest[pb.RankRequest]]) -> list[pb.RankResponse]:
        """Returns a list for each request's own query, in order."""
        responses = [pb.RankResponse() for _ in requests]
        for version, own, own_responses in _by_version(requests, responses):
            queries, unknown = read_queries(version.ranker.bundle, [request.message.query for request in own])
            self._answer(version, own, queries, unknown, own_responses)
        return responses

    def similar_items(
        self, requests: Sequence[ValidatedRequest[pb.SimilarItemsRequest]]
    ) -> list[pb.SimilarItemsResponse]:
        """Returns the neighbours of each request's item, in order."""
        responses = [pb.SimilarItemsResponse() for _ in requests]
        for version, own, own_responses in _by_version(requests, responses):
            ids, rows = [request.message.item_id for request in own], version.ranker.bundle.catalogue.rows
            unknown = [[] if item_id in rows else [item_id] for item_id in ids]
            queries = version.ranker.item_queries(rows_in(ids, rows))
            self._answer(version, own, queries, unknown, own_responses, of_items=True)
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
                if lags and all(len(request.route.versions) > 1 for request in own):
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
        queries: Queries,
        unknown: UnknownIds,
        responses: Sequence[ListResponse],
        *,
        of_items: bool = False,
    ) -> None:
        ranker = version.ranker
        keys = [(request.options, request.rules, request.details, request.abandoned) for request in requests]
        for (options, rules, details, abandoned), alike in positions_by_key(keys).items():
            for rows in batched(() if abandoned else alike, masks_per_pass(len(ranker.bundle.catalogue)), strict=False):
                own, own_responses = [requests[row] for row in rows], [responses[row] for row in rows]
                own_queries = queries if len(rows) == len(queries) else queries.take(np.array(rows))
                lists = (ranker.similar if of_items else ranker.rank)(own_queries, options, constraints_of(own))
                own_unknown = [unknown[row] for row in rows]
                version.writer.write(lists, own_unknown, [request.earlier for request in own], options, own_responses)
                if details:
                    reasons = ranker.reasons(own_queries, lists, rules, of_items=of_items) if details.reasons else None
                    add_details(
                        own_responses, version.details.serialized(lists.items, details, reasons), options.length
                    )
                if self._observer:
                    events = sum([request.events for request in own])
                    self._observer.served(ranker.bundle, lists, events, sum(map(len, own_unknown)))


def constraints_of(requests: Sequence[ValidatedRequest[Any]]) -> Constraints:
    """Returns what these requests' lists must obey. They must have one version and one set of rules."""
    version, rules = requests[0].route.versions[0], requests[0].rules
    if not any(request.filter or request.earlier for request in requests):
        return Constraints(version.filter.unblocked, rules)
    keys = [(request.filter and request.filter.SerializeToString(), *request.earlier) for request in requests]
    numbers: dict[tuple[Any, ...], int] = {}
    rows = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    masks = version.filter.masks([request.filter for request in dict(zip(keys, requests, strict=True)).values()])
    earlier = None
    if any(request.earlier for request in requests):
        row_of = version.ranker.bundle.catalogue.rows.get
        earlier = Ragged.of([[row_of(item_id, UNKNOWN) for item_id in request.earlier] for request in requests])
        known = earlier.known()
        masks[rows[known.row_of_value], known.values] = False
    return Constraints(Eligible.of(masks, rows), rules, earlier)


def _by_version[Message: ListRequest, Value](
    requests: Sequence[ValidatedRequest[Message]], values: Sequence[Value]
) -> Iterator[tuple[LoadedVersion[Any], list[ValidatedRequest[Message]], list[Value]]]:
    """Groups the requests by version, each with the value that stands beside it."""
    for version, positions in positions_by_key([request.route.versions[0] for request in requests]).items():
        yield version, [requests[at] for at in positions], [values[at] for at in positions]


def _without_encoder(positions: list[int], requests: list[ValidatedRecommend], error: BacklistError) -> Encoded:
    ranker = requests[0].route.versions[0].ranker
    subjects, unknown = read_subjects(ranker.bundle, [request.message.subject for request in requests])
    return Encoded(positions, requests, ranker.blank_queries(subjects), unknown, error)
