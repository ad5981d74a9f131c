"""Requests in, responses out. It knows neither the transport nor where the encoder runs."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from backlist import limits
from backlist.core.arrays import Ints, Mask
from backlist.core.ids import rows_in
from backlist.core.queries import Queries
from backlist.errors import BacklistError, InputError, VersionNotLoadedError
from backlist.rpc import costs
from backlist.rpc.converters import UnknownIds, positions_by_key, read_queries, read_subjects
from backlist.rpc.validation import check_query, check_subject
from backlist.store.resolver import Models
from backlist.v1 import ranker_pb2 as pb
from backlist.v1.types_pb2 import Subject
from backlist_ranker.api.model import Model
from backlist_ranker.api.options import read_options
from backlist_ranker.api.responses import ListResponse
from backlist_ranker.pipeline import Ranker
from backlist_ranker.selection.dial import Lists
from backlist_ranker.selection.options import Options

ListRequest = pb.RecommendRequest | pb.RankRequest | pb.SimilarItemsRequest
Request = TypeVar("Request", bound=ListRequest)
Response = TypeVar("Response", bound=ListResponse)
Value = TypeVar("Value")

# Similar items are retrieved several times as deep as their pool.
_SIMILAR_COST_PER_CANDIDATE = 4


class Observer(Protocol):
    def served(self, ranker: Ranker, lists: Lists, subject_items: int, unknown_items: int) -> None: ...

    def encoder_failed(self, ranker: Ranker, lists: int, error: BacklistError) -> None: ...


@dataclass(slots=True)
class ValidatedRequest(Generic[Request]):
    """A checked request."""

    request: Request
    events: int  # How many item ids it gives.
    versions: Sequence[Model[Any]]  # The one to use, then those to fall back on.
    options: Options
    cost: int  # In the units of `backlist.rpc.costs`.
    deadline: float = math.inf  # On the clock of `time.monotonic`.
    abandoned: bool = False  # Set once it was answered without the encoder, so that it gets no second list.


ValidatedRecommend = ValidatedRequest[pb.RecommendRequest]
# Takes the positions of the plans that ask alike, their options and their eligible items.
MakeLists = Callable[[list[int], Options, Mask | None], Lists]


class Encoded(NamedTuple):
    """The queries of those plans of a batch that use one version."""

    positions: list[int]
    plans: list[ValidatedRecommend]
    queries: Queries
    unknown: UnknownIds
    error: BacklistError | None = None  # Why the queries are the fallback's and not the encoder's.


class Recommender:
    """Each kind of request is checked alone, by `plan...`, and answered together with others."""

    def __init__(self, models: Models[Model[Any]], observer: Observer | None = None) -> None:
        self._models, self._observer = models, observer

    def plan(self, request: pb.RecommendRequest, deadline: float = math.inf) -> ValidatedRecommend:
        subject = request.subject
        events = check_subject(subject)
        versions = self._models.resolve(request.model, request.version, request.label, lambda: _sticky_key(subject))
        plan = _plan(request, events, versions, deadline)
        plan.cost += costs.trained_items(versions[0].ranker.bundle, subject) // costs.IDS_PER_UNIT
        return plan

    def plan_batch(
        self, requests: Sequence[pb.RecommendRequest], deadline: float = math.inf
    ) -> list[ValidatedRecommend]:
        limits.check_size("requests in a batch", len(requests), limits.MAX_BATCH)
        plans = []
        for position, request in enumerate(requests):
            try:
                plans.append(self.plan(request, deadline))
            except BacklistError as error:
                raise type(error)(f"requests[{position}]: {error}") from error
        limits.check_size("items in a batch", sum(plan.options.length for plan in plans), limits.MAX_BATCH_ITEMS)
        return plans

    def plan_rank(self, request: pb.RankRequest) -> ValidatedRequest[pb.RankRequest]:
        query = request.query
        if not query.model_version:
            raise InputError("the query has no model_version: pass it on as `Encode` gave it")
        versions = self._models.resolve(request.model, query.model_version)
        plan = _plan(request, check_query(query, len(versions[0].ranker.bundle.catalogue)), versions)
        plan.cost += len(query.boosts) + len(query.disliked_item_ids)
        return plan

    def plan_similar(self, request: pb.SimilarItemsRequest) -> ValidatedRequest[pb.SimilarItemsRequest]:
        versions = self._models.resolve(request.model, request.version, request.label)
        plan = _plan(request, 1, versions)
        plan.cost += (_SIMILAR_COST_PER_CANDIDATE - 1) * plan.options.pool
        return plan

    def recommend(self, plans: Sequence[ValidatedRecommend]) -> pb.BatchRecommendResponse:
        return self.answer(self.encode(plans))

    def encode(self, plans: Sequence[ValidatedRecommend], error: BacklistError | None = None) -> list[Encoded]:
        """The first half of `recommend`, which may wait for the network. Given an `error`, it asks no encoder."""
        return self._encode(range(len(plans)), plans, error)

    def answer(self, groups: Sequence[Encoded]) -> pb.BatchRecommendResponse:
        """The second half of `recommend`."""
        batch = pb.BatchRecommendResponse()
        add = batch.responses.add
        responses = [add() for group in groups for _ in group.plans]
        for positions, plans, queries, unknown, error in groups:
            model, own_responses = plans[0].versions[0], [responses[at] for at in positions]
            if error and self._observer:
                self._observer.encoder_failed(model.ranker, sum(not plan.abandoned for plan in plans), error)
                for response in own_responses:
                    response.encoder_unavailable = True
            self._answer(model, plans, partial(_rank_some, model.ranker, queries), unknown, own_responses)
        return batch

    def rank(self, plans: Sequence[ValidatedRequest[pb.RankRequest]]) -> list[pb.RankResponse]:
        responses = [pb.RankResponse() for _ in plans]
        for model, own, own_responses in _by_model(plans, responses):
            queries, unknown = read_queries(model.ranker.bundle, [plan.request.query for plan in own])
            self._answer(model, own, partial(_rank_some, model.ranker, queries), unknown, own_responses)
        return responses

    def similar_items(self, plans: Sequence[ValidatedRequest[pb.SimilarItemsRequest]]) -> list[pb.SimilarItemsResponse]:
        responses = [pb.SimilarItemsResponse() for _ in plans]
        for model, own, own_responses in _by_model(plans, responses):
            ids, rows = [plan.request.item_id for plan in own], model.ranker.bundle.catalogue.rows
            unknown = [[] if item_id in rows else [item_id] for item_id in ids]
            self._answer(
                model, own, partial(_similar_to_some, model.ranker, rows_in(ids, rows)), unknown, own_responses
            )
        return responses

    def _encode(
        self, positions: Sequence[int], plans: Sequence[ValidatedRecommend], error: BacklistError | None
    ) -> list[Encoded]:
        groups = []
        for model, own, own_positions in _by_model(plans, positions):
            if error:
                groups.append(_without_encoder(own_positions, own, error))
                continue
            # The call with the longest deadline must not be cut short. The service answers the others in time.
            subjects, deadline = [plan.request.subject for plan in own], max([plan.deadline for plan in own])
            try:
                groups.append(Encoded(own_positions, own, *model.encoder.encode_messages(subjects, deadline)))
            except BacklistError as failure:
                lags = isinstance(failure, VersionNotLoadedError)
                if lags and all(len(plan.versions) > 1 for plan in own):
                    # The encoder lags behind a release, so both halves use the version before it.
                    groups += self._encode(own_positions, list(map(_with_earlier_version, own)), None)
                elif self._observer is None or (lags and any(plan.request.version for plan in own)):
                    raise
                else:
                    # A copy has no traceback, which would form a cycle that keeps the requests in memory.
                    groups.append(_without_encoder(own_positions, own, type(failure)(*failure.args)))
        return groups

    def _answer(
        self,
        model: Model[Any],
        plans: Sequence[ValidatedRequest[Any]],
        make_lists: MakeLists,
        unknown: UnknownIds,
        responses: Sequence[ListResponse],
    ) -> None:
        keys = [(plan.options, plan.request.filter.SerializeToString(), plan.abandoned) for plan in plans]
        for (options, _, abandoned), rows in positions_by_key(keys).items():
            if abandoned:
                continue
            lists = make_lists(rows, options, model.ranker.filter.eligible(plans[rows[0]].request.filter))
            own_unknown = [unknown[row] for row in rows]
            model.writer.write(lists, own_unknown, options, [responses[row] for row in rows])
            if self._observer:
                events = sum([plans[row].events for row in rows])
                self._observer.served(model.ranker, lists, events, sum(map(len, own_unknown)))


def _by_model(
    plans: Sequence[ValidatedRequest[Request]], values: Sequence[Value]
) -> Iterator[tuple[Model[Any], list[ValidatedRequest[Request]], list[Value]]]:
    """Groups the plans by version, each with the value that stands beside it."""
    for model, positions in positions_by_key([plan.versions[0] for plan in plans]).items():
        yield model, [plans[at] for at in positions], [values[at] for at in positions]


def _without_encoder(positions: list[int], plans: list[ValidatedRecommend], error: BacklistError) -> Encoded:
    ranker = plans[0].versions[0].ranker
    subjects, unknown = read_subjects(ranker.bundle, [plan.request.subject for plan in plans])
    return Encoded(positions, plans, ranker.blank_queries(subjects), unknown, error)


def _rank_some(ranker: Ranker, queries: Queries, rows: list[int], options: Options, eligible: Mask | None) -> Lists:
    return ranker.rank(queries if len(rows) == len(queries) else queries.take(np.array(rows)), options, eligible)


def _similar_to_some(ranker: Ranker, items: Ints, rows: list[int], options: Options, eligible: Mask | None) -> Lists:
    return ranker.similar(items[rows], options, eligible)


def _plan(
    request: Request, events: int, versions: Sequence[Model[Any]], deadline: float = math.inf
) -> ValidatedRequest[Request]:
    ranker, cost = versions[0].ranker, costs.subject_cost(events)
    if request.HasField("filter"):
        ranker.filter.check(request.filter)
        cost += costs.filter_cost(request.filter)
    options = read_options(ranker.bundle.manifest, request.count, request.novelty, request.filter)
    return ValidatedRequest(request, events, versions, options, cost + options.pool, deadline)


def _with_earlier_version(plan: ValidatedRecommend) -> ValidatedRecommend:
    return _plan(plan.request, plan.events, plan.versions[1:], plan.deadline)


def _sticky_key(subject: Subject) -> str:
    """Stays the same as a session grows."""
    first_items = [*(event.item_id for event in subject.history[:1]), *subject.session[:1], ""]
    return subject.visitor_id or subject.user_id or first_items[0]
