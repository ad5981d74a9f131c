"""Checks each request on its own, and works out its version, its options and its cost."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from backlist import limits
from backlist.errors import BacklistError, InputError, NotFoundError
from backlist.rpc import costs
from backlist.rpc.converters import ListRequest
from backlist.rpc.defaults import with_defaults
from backlist.rpc.validation import check_query, check_subject
from backlist.store.resolver import Route, VersionResolver
from backlist.v1 import ranker_pb2 as pb
from backlist.v1.types_pb2 import Filter, Placement, Subject
from backlist_ranker.api.details import Details
from backlist_ranker.api.pages import earlier_ids
from backlist_ranker.api.version import LoadedVersion
from backlist_ranker.selection.arranging import DEPTH
from backlist_ranker.selection.options import Options
from backlist_ranker.selection.rules import Rules

# Similar items are retrieved several times as deep as their pool.
_SIMILAR_COST_PER_CANDIDATE = 4
# Diversity may compare each candidate with each listed item.
_COMPARISONS_PER_UNIT = 100


@dataclass(slots=True)
class ValidatedRequest[Message: ListRequest]:
    """Holds a request that has passed its checks, with what they found out."""

    message: Message  # With its placement's defaults.
    events: int  # How many item ids it gives.
    route: Route[LoadedVersion[Any]]
    subject: Subject  # Whom it is for, as far as the impression log needs to know.
    options: Options
    cost: int  # In the units of `backlist.rpc.costs`.
    deadline: float  # On the clock of `time.monotonic`.
    filter: Filter | None  # None if the request has none, and likewise the next two.
    rules: Rules | None = None
    details: Details | None = None
    earlier: list[str] = field(default_factory=list)  # The ids of its earlier pages.
    abandoned: bool = False  # Set once it was answered without the encoder, so that it gets no second list.

    def with_earlier_version(self) -> ValidatedRequest[Message]:
        """Returns the same request, validated for the first version that it falls back on."""
        route = self.route._replace(versions=self.route.versions[1:], defaults=None)
        return _validate(self.message, self.events, route, self.subject, self.deadline)


ValidatedRecommend = ValidatedRequest[pb.RecommendRequest]


class RequestValidator:
    """Validates the requests of each of the ranker's calls. A bad one raises a BacklistError."""

    def __init__(self, models: VersionResolver[LoadedVersion[Any]]) -> None:
        self._models = models

    def recommend(self, message: pb.RecommendRequest, deadline: float = math.inf) -> ValidatedRecommend:
        """Validates a `Recommend` request, and assigns its visitor to an arm."""
        subject = message.subject
        events = check_subject(subject)
        route = self._models.route(message.model, message.version, message.label, message.placement, subject)
        request = _validate(message, events, route, subject, deadline)
        request.cost += costs.trained_items(route.versions[0].ranker.bundle, subject) // costs.IDS_PER_UNIT
        return request

    def batch_recommend(
        self, messages: Sequence[pb.RecommendRequest], deadline: float = math.inf
    ) -> list[ValidatedRecommend]:
        """Validates a batch's requests. An error names the position of the first bad one."""
        limits.check_size("requests in a batch", len(messages), limits.MAX_BATCH)
        requests = []
        for position, message in enumerate(messages):
            try:
                requests.append(self.recommend(message, deadline))
            except BacklistError as error:
                raise type(error)(f"requests[{position}]: {error}") from error
        items = sum([request.options.length for request in requests])
        limits.check_size("items in a batch", items, limits.MAX_BATCH_ITEMS)
        return requests

    def rank(self, message: pb.RankRequest) -> ValidatedRequest[pb.RankRequest]:
        """Validates a `Rank` request for the version that encoded its query."""
        query = message.query
        if not query.model_version:
            raise InputError("the query has no model_version: pass it on as `Encode` gave it")
        subject = Subject(visitor_id=query.visitor_id, session=query.seen_item_ids[:1])
        route = self._models.route(message.model, query.model_version, "", message.placement, subject)
        with suppress(NotFoundError):  # A model need have no stable version.
            # The visitor is in their arm only if `Encode` chose the version by that arm.
            split = self._models.route(message.model, "", "", message.placement, subject)
            route = split._replace(versions=route.versions) if route.versions[0] in split.versions else route
        request = _validate(message, check_query(query, len(route.versions[0].ranker.bundle.catalogue)), route, subject)
        request.cost += len(query.boosts) + len(query.disliked_item_ids) + len(query.low_rated_item_ids)
        return request

    def similar_items(self, message: pb.SimilarItemsRequest) -> ValidatedRequest[pb.SimilarItemsRequest]:
        """Validates a `SimilarItems` request."""
        subject = Subject(visitor_id=message.visitor_id, session=[message.item_id])
        route = self._models.route(message.model, message.version, message.label, message.placement, subject)
        request = _validate(message, 1, route, subject)
        if request.options.repeats_only:
            raise InputError("repeats_only needs a subject, which SimilarItems does not have")
        if message.relation not in message.Relation.values():
            raise InputError(f"{message.relation} is no relation")
        if message.relation == message.COMPLEMENTS:
            if not route.versions[0].ranker.bundle.complements:
                raise InputError("the model has no complements: train it on a log with baskets or purchase events")
            request.options = request.options._replace(complements=True)
        request.cost += (_SIMILAR_COST_PER_CANDIDATE - 1) * request.options.pool
        return request


def for_version(
    version: LoadedVersion[Any], message: pb.RecommendRequest, defaults: Placement | None
) -> ValidatedRecommend:
    """Validates a request with no subject for one version, as `export` and `evaluate` do for all of their lists."""
    return _validate(message, 0, Route([version], defaults), Subject())


def _validate[Message: ListRequest](
    message: Message, events: int, route: Route[LoadedVersion[Any]], subject: Subject, deadline: float = math.inf
) -> ValidatedRequest[Message]:
    version, cost, message = route.versions[0], costs.subject_cost(events), with_defaults(message, route.defaults)
    filter_ = None
    if message.HasField("filter"):
        filter_ = message.filter
        version.filter.check(filter_)
        cost += costs.filter_cost(filter_)
    options = version.options.read(message, filter_)
    request = ValidatedRequest(message, events, route, subject, options, cost + options.pool, deadline, filter_)
    if message.HasField("rules") and (rules := version.rules.compiled(message.rules)):
        request.rules = rules
        request.cost += DEPTH * options.pool * (1 + bool(rules.diversity) * options.length // _COMPARISONS_PER_UNIT)
    if message.HasField("details") and (details := version.details.read(message.details)):
        request.details = details
        request.cost += options.length * (1 + len(details.attributes) + details.reasons)
    if token := message.page_token:
        request.earlier = earlier_ids(token)
        request.cost += len(request.earlier) // costs.IDS_PER_UNIT
    return request
