"""Requests in, responses out. It knows neither the transport nor where the encoder runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from backlist import limits
from backlist.batches import UNKNOWN, Queries, Source, Subjects
from backlist.errors import BacklistError, InputError, VersionNotLoadedError
from backlist.models import Models
from backlist.v1 import ranker_pb2 as pb
from backlist.v1.types_pb2 import Subject
from backlist.wire import UnknownIds, check_subject, positions_by_key, read_query, read_subjects
from backlist_ranker.options import Options, read_options
from backlist_ranker.ranker import Lists, Ranker
from backlist_ranker.responses import ListResponse, ListWriter

ListRequest = pb.RecommendRequest | pb.RankRequest | pb.SimilarItemsRequest


class EncodesMessages(Protocol):
    def encode_messages(self, messages: Sequence[Subject], deadline: float) -> tuple[Queries, UnknownIds]: ...


class Observer(Protocol):
    def served(self, ranker: Ranker, lists: Lists, subject_items: int, unknown_items: int) -> None: ...

    def encoder_failed(self, ranker: Ranker, lists: int, error: BacklistError) -> None: ...


AnyEncoder = TypeVar("AnyEncoder", bound=EncodesMessages, covariant=True)


class Model(Generic[AnyEncoder]):
    """The two halves of one version."""

    def __init__(self, ranker: Ranker, encoder: AnyEncoder) -> None:
        self.ranker, self.encoder, self.writer = ranker, encoder, ListWriter(ranker.bundle)
        # Compiles now, not in the first call.
        options = Options(1, 1, 1.0, "novelty", "all")
        queries = ranker.blank_queries(Subjects.of_users(np.array([UNKNOWN])))
        queries.embeddings.sources[0] = Source.MODEL
        for lists in (ranker.rank(queries, options), ranker.similar(0, options)):
            self.writer.write(lists, [[]], options, [pb.RecommendResponse()])

    def block(self, item_ids: frozenset[str]) -> None:
        self.ranker.filter.block(item_ids)


@dataclass(slots=True)
class Plan:
    """A checked request."""

    request: pb.RecommendRequest
    subject: Subject  # The request's. Each look into a message makes a new wrapper, unless one is alive.
    events: int
    versions: Sequence[Model[Any]]  # The one to use, then those to fall back on.
    options: Options
    deadline: float  # On the clock of `time.monotonic`.


class Recommender:
    def __init__(self, models: Models[Model[Any]], observer: Observer | None = None) -> None:
        self._models, self._observer = models, observer

    def plan(self, request: pb.RecommendRequest, deadline: float = math.inf) -> Plan:
        subject = request.subject
        events = check_subject(subject)
        versions = self._models.resolve(request.model, request.version, request.label, lambda: _sticky_key(subject))
        return Plan(request, subject, events, versions, _options(versions[0].ranker, request), deadline)

    def plan_batch(self, requests: Sequence[pb.RecommendRequest], deadline: float = math.inf) -> list[Plan]:
        limits.check_size("requests in a batch", len(requests), limits.MAX_BATCH)
        plans = []
        for position, request in enumerate(requests):
            try:
                plans.append(self.plan(request, deadline))
            except BacklistError as error:
                raise type(error)(f"requests[{position}]: {error}") from error
        limits.check_size("items in a batch", sum(plan.options.length for plan in plans), limits.MAX_BATCH_ITEMS)
        return plans

    def recommend(self, plans: Sequence[Plan]) -> pb.BatchRecommendResponse:
        batch = pb.BatchRecommendResponse()
        self._recommend(plans, [batch.responses.add() for _ in plans])
        return batch

    def rank(self, request: pb.RankRequest) -> pb.RankResponse:
        query, response = request.query, pb.RankResponse()
        if not query.model_version:
            raise InputError("the query has no model_version: pass it on as `Encode` gave it")
        model = self._models.resolve(request.model, query.model_version)[0]
        ranker = model.ranker
        (queries, unknown), options = read_query(ranker.bundle, query), _options(ranker, request)
        lists = ranker.rank(queries, options, ranker.filter.eligible(request.filter))
        self._answer(model, lists, unknown, len(query.seen_item_ids) + len(unknown[0]), options, [response])
        return response

    def similar_items(self, request: pb.SimilarItemsRequest) -> pb.SimilarItemsResponse:
        model = self._models.resolve(request.model, request.version, request.label)[0]
        ranker, response = model.ranker, pb.SimilarItemsResponse()
        item, options = ranker.bundle.item_rows.get(request.item_id), _options(ranker, request)
        lists = ranker.similar(item, options, ranker.filter.eligible(request.filter))
        self._answer(model, lists, [[request.item_id] if item is None else []], 1, options, [response])
        return response

    def _recommend(self, plans: Sequence[Plan], responses: Sequence[pb.RecommendResponse]) -> None:
        for model, positions in positions_by_key(plan.versions[0] for plan in plans).items():
            own, own_responses = [plans[at] for at in positions], [responses[at] for at in positions]
            subjects = [plan.subject for plan in own]
            try:
                queries, unknown = model.encoder.encode_messages(subjects, max(plan.deadline for plan in own))
            except BacklistError as error:
                if isinstance(error, VersionNotLoadedError) and all(len(plan.versions) > 1 for plan in own):
                    # The encoder lags behind a release, so both halves use the version before it.
                    self._recommend(list(map(_with_earlier_version, own)), own_responses)
                    continue
                if isinstance(error, VersionNotLoadedError) and any(plan.request.version for plan in own):
                    raise
                queries, unknown = self._without_encoder(model.ranker, subjects, own_responses, error)
            self._rank(model, own, queries, unknown, own_responses)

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

    def _rank(
        self,
        model: Model[Any],
        plans: list[Plan],
        queries: Queries,
        unknown: UnknownIds,
        responses: list[pb.RecommendResponse],
    ) -> None:
        alike = positions_by_key([(plan.options, plan.request.filter.SerializeToString()) for plan in plans])
        for (options, _), rows in alike.items():
            eligible = model.ranker.filter.eligible(plans[rows[0]].request.filter)
            lists = model.ranker.rank(queries if len(alike) == 1 else queries.take(np.array(rows)), options, eligible)
            given = sum([plans[row].events for row in rows])
            self._answer(model, lists, [unknown[row] for row in rows], given, options, [responses[row] for row in rows])

    def _answer(
        self,
        model: Model[Any],
        lists: Lists,
        unknown: UnknownIds,
        given: int,
        options: Options,
        responses: Sequence[ListResponse],
    ) -> None:
        model.writer.write(lists, unknown, options, responses)
        if self._observer:
            self._observer.served(model.ranker, lists, given, sum(map(len, unknown)))


def _options(ranker: Ranker, request: ListRequest) -> Options:
    if request.HasField("filter"):
        ranker.filter.check(request.filter)
    return read_options(ranker.bundle.manifest, request.count, request.novelty, request.filter)


def _with_earlier_version(plan: Plan) -> Plan:
    return replace(plan, versions=plan.versions[1:], options=_options(plan.versions[1].ranker, plan.request))


def _sticky_key(subject: Subject) -> str:
    """Stays the same as a session grows."""
    first_items = [*(event.item_id for event in subject.history[:1]), *subject.session[:1], ""]
    return subject.visitor_id or subject.user_id or first_items[0]
