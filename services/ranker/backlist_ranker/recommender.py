"""Requests in, responses out. It knows neither the transport nor where the encoder runs."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from backlist import limits
from backlist.arrays import Ints, Mask
from backlist.batches import Queries
from backlist.bundle import rows_in
from backlist.errors import BacklistError, InputError, VersionNotLoadedError
from backlist.models import Models
from backlist.v1 import ranker_pb2 as pb
from backlist.v1.types_pb2 import Subject
from backlist.wire import UnknownIds, check_subject, positions_by_key, read_queries, read_subjects
from backlist_ranker.model import Model
from backlist_ranker.options import Options, read_options
from backlist_ranker.ranker import Lists, Ranker
from backlist_ranker.responses import ListResponse

ListRequest = pb.RecommendRequest | pb.RankRequest | pb.SimilarItemsRequest
Request = TypeVar("Request", bound=ListRequest)
Response = TypeVar("Response", bound=ListResponse)


class Observer(Protocol):
    def served(self, ranker: Ranker, lists: Lists, subject_items: int, unknown_items: int) -> None: ...

    def encoder_failed(self, ranker: Ranker, lists: int, error: BacklistError) -> None: ...


@dataclass(slots=True)
class Plan(Generic[Request]):
    """A checked request."""

    request: Request
    events: int  # How many item ids it gives.
    versions: Sequence[Model[Any]]  # The one to use, then those to fall back on.
    options: Options
    deadline: float = math.inf  # On the clock of `time.monotonic`.


RecommendPlan = Plan[pb.RecommendRequest]
# Takes the positions of the plans that ask alike, their options and their eligible items.
MakeLists = Callable[[list[int], Options, Mask | None], Lists]


class Recommender:
    """Each kind of request is checked alone, by `plan...`, and answered together with others."""

    def __init__(self, models: Models[Model[Any]], observer: Observer | None = None) -> None:
        self._models, self._observer = models, observer

    def plan(self, request: pb.RecommendRequest, deadline: float = math.inf) -> RecommendPlan:
        subject = request.subject
        events = check_subject(subject)
        versions = self._models.resolve(request.model, request.version, request.label, lambda: _sticky_key(subject))
        return Plan(request, events, versions, _options(versions[0].ranker, request), deadline)

    def plan_batch(self, requests: Sequence[pb.RecommendRequest], deadline: float = math.inf) -> list[RecommendPlan]:
        limits.check_size("requests in a batch", len(requests), limits.MAX_BATCH)
        plans = []
        for position, request in enumerate(requests):
            try:
                plans.append(self.plan(request, deadline))
            except BacklistError as error:
                raise type(error)(f"requests[{position}]: {error}") from error
        limits.check_size("items in a batch", sum(plan.options.length for plan in plans), limits.MAX_BATCH_ITEMS)
        return plans

    def plan_rank(self, request: pb.RankRequest) -> Plan[pb.RankRequest]:
        query = request.query
        if not query.model_version:
            raise InputError("the query has no model_version: pass it on as `Encode` gave it")
        versions = self._models.resolve(request.model, query.model_version)
        events = len(query.seen_item_ids) + len(query.unknown_item_ids)
        return Plan(request, events, versions, _options(versions[0].ranker, request))

    def plan_similar(self, request: pb.SimilarItemsRequest) -> Plan[pb.SimilarItemsRequest]:
        versions = self._models.resolve(request.model, request.version, request.label)
        return Plan(request, 1, versions, _options(versions[0].ranker, request))

    def recommend(self, plans: Sequence[RecommendPlan]) -> pb.BatchRecommendResponse:
        batch = pb.BatchRecommendResponse()
        add = batch.responses.add
        self._recommend(plans, [add() for _ in plans])
        return batch

    def rank(self, plans: Sequence[Plan[pb.RankRequest]]) -> list[pb.RankResponse]:
        responses = [pb.RankResponse() for _ in plans]
        for model, own, own_responses in _by_model(plans, responses):
            queries, unknown = read_queries(model.ranker.bundle, [plan.request.query for plan in own])
            self._answer(model, own, partial(_rank_some, model.ranker, queries), unknown, own_responses)
        return responses

    def similar_items(self, plans: Sequence[Plan[pb.SimilarItemsRequest]]) -> list[pb.SimilarItemsResponse]:
        responses = [pb.SimilarItemsResponse() for _ in plans]
        for model, own, own_responses in _by_model(plans, responses):
            ids, rows = [plan.request.item_id for plan in own], model.ranker.bundle.item_rows
            unknown = [[] if item_id in rows else [item_id] for item_id in ids]
            self._answer(
                model, own, partial(_similar_to_some, model.ranker, rows_in(ids, rows)), unknown, own_responses
            )
        return responses

    def _recommend(self, plans: Sequence[RecommendPlan], responses: Sequence[pb.RecommendResponse]) -> None:
        for model, own, own_responses in _by_model(plans, responses):
            subjects = [plan.request.subject for plan in own]
            try:
                queries, unknown = model.encoder.encode_messages(subjects, max([plan.deadline for plan in own]))
            except BacklistError as error:
                if isinstance(error, VersionNotLoadedError) and all(len(plan.versions) > 1 for plan in own):
                    # The encoder lags behind a release, so both halves use the version before it.
                    self._recommend(list(map(_with_earlier_version, own)), own_responses)
                    continue
                if isinstance(error, VersionNotLoadedError) and any(plan.request.version for plan in own):
                    raise
                queries, unknown = self._without_encoder(model.ranker, subjects, own_responses, error)
            self._answer(model, own, partial(_rank_some, model.ranker, queries), unknown, own_responses)

    def _without_encoder(
        self, ranker: Ranker, messages: list[Subject], responses: list[pb.RecommendResponse], error: BacklistError
    ) -> tuple[Queries, UnknownIds]:
        if self._observer is None:
            raise error
        self._observer.encoder_failed(ranker, len(messages), error)
        for response in responses:
            response.encoder_unavailable = True
        subjects, unknown = read_subjects(ranker.bundle, messages)
        return ranker.blank_queries(subjects), unknown

    def _answer(
        self,
        model: Model[Any],
        plans: Sequence[Plan[Any]],
        make_lists: MakeLists,
        unknown: UnknownIds,
        responses: Sequence[ListResponse],
    ) -> None:
        alike = positions_by_key([(plan.options, plan.request.filter.SerializeToString()) for plan in plans])
        for (options, _), rows in alike.items():
            lists = make_lists(rows, options, model.ranker.filter.eligible(plans[rows[0]].request.filter))
            own_unknown = [unknown[row] for row in rows]
            model.writer.write(lists, own_unknown, options, [responses[row] for row in rows])
            if self._observer:
                events = sum([plans[row].events for row in rows])
                self._observer.served(model.ranker, lists, events, sum(map(len, own_unknown)))


def _by_model(
    plans: Sequence[Plan[Request]], responses: Sequence[Response]
) -> Iterator[tuple[Model[Any], list[Plan[Request]], list[Response]]]:
    for model, positions in positions_by_key([plan.versions[0] for plan in plans]).items():
        yield model, [plans[at] for at in positions], [responses[at] for at in positions]


def _rank_some(ranker: Ranker, queries: Queries, rows: list[int], options: Options, eligible: Mask | None) -> Lists:
    return ranker.rank(queries if len(rows) == len(queries) else queries.take(np.array(rows)), options, eligible)


def _similar_to_some(ranker: Ranker, items: Ints, rows: list[int], options: Options, eligible: Mask | None) -> Lists:
    return ranker.similar(items[rows], options, eligible)


def _options(ranker: Ranker, request: ListRequest) -> Options:
    if request.HasField("filter"):
        ranker.filter.check(request.filter)
    return read_options(ranker.bundle.manifest, request.count, request.novelty, request.filter)


def _with_earlier_version(plan: RecommendPlan) -> RecommendPlan:
    return replace(plan, versions=plan.versions[1:], options=_options(plan.versions[1].ranker, plan.request))


def _sticky_key(subject: Subject) -> str:
    """Stays the same as a session grows."""
    first_items = [*(event.item_id for event in subject.history[:1]), *subject.session[:1], ""]
    return subject.visitor_id or subject.user_id or first_items[0]
