"""Checks each request on its own, and works out its version, its options and its cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from backlist import limits
from backlist.errors import BacklistError, InputError
from backlist.rpc import costs
from backlist.rpc.converters import ListRequest
from backlist.rpc.validation import check_query, check_subject
from backlist.store.resolver import VersionResolver
from backlist.v1 import ranker_pb2 as pb
from backlist.v1.types_pb2 import Filter
from backlist_ranker.api.version import LoadedVersion
from backlist_ranker.selection.options import Options

# Similar items are retrieved several times as deep as their pool.
_SIMILAR_COST_PER_CANDIDATE = 4


@dataclass(slots=True)
class ValidatedRequest[Message: ListRequest]:
    """Holds a request that has passed its checks, with what they found out."""

    message: Message
    events: int  # How many item ids it gives.
    versions: Sequence[LoadedVersion[Any]]  # The one to use, then those to fall back on.
    options: Options
    filter: Filter | None  # None if the request has none.
    cost: int  # In the units of `backlist.rpc.costs`.
    deadline: float = math.inf  # On the clock of `time.monotonic`.
    abandoned: bool = False  # Set once it was answered without the encoder, so that it gets no second list.

    def with_earlier_version(self) -> ValidatedRequest[Message]:
        """Returns the same request, validated for the first version that it falls back on."""
        return _validate(self.message, self.events, self.versions[1:], self.deadline)


ValidatedRecommend = ValidatedRequest[pb.RecommendRequest]


class RequestValidator:
    """Validates the requests of each of the ranker's calls. A bad one raises a BacklistError."""

    def __init__(self, models: VersionResolver[LoadedVersion[Any]]) -> None:
        self._models = models

    def recommend(self, message: pb.RecommendRequest, deadline: float = math.inf) -> ValidatedRecommend:
        """Validates a `Recommend` request, and assigns its subject to the canary or to the stable version."""
        subject = message.subject
        events = check_subject(subject)
        versions = self._models.resolve(message.model, message.version, message.label, subject)
        request = _validate(message, events, versions, deadline)
        request.cost += costs.trained_items(versions[0].ranker.bundle, subject) // costs.IDS_PER_UNIT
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
        versions = self._models.resolve(message.model, query.model_version)
        request = _validate(message, check_query(query, len(versions[0].ranker.bundle.catalogue)), versions)
        request.cost += len(query.boosts) + len(query.disliked_item_ids) + len(query.low_rated_item_ids)
        return request

    def similar_items(self, message: pb.SimilarItemsRequest) -> ValidatedRequest[pb.SimilarItemsRequest]:
        """Validates a `SimilarItems` request."""
        request = _validate(message, 1, self._models.resolve(message.model, message.version, message.label))
        if request.options.repeats_only:
            raise InputError("repeats_only needs a subject, which SimilarItems does not have")
        request.cost += (_SIMILAR_COST_PER_CANDIDATE - 1) * request.options.pool
        return request


def _validate[Message: ListRequest](
    message: Message, events: int, versions: Sequence[LoadedVersion[Any]], deadline: float = math.inf
) -> ValidatedRequest[Message]:
    version, cost = versions[0], costs.subject_cost(events)
    filter_ = None
    if message.HasField("filter"):
        filter_ = message.filter
        version.ranker.filter.check(filter_)
        cost += costs.filter_cost(filter_)
    options = version.options.read(message, filter_)
    return ValidatedRequest(message, events, versions, options, filter_, cost + options.pool, deadline)
