"""Implements `backlist.v1.RankerService`, for any transport."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from backlist.errors import BacklistError, DeadlineError
from backlist.rpc import costs
from backlist.rpc.converters import ListRequest, ListResponse
from backlist.serving.invoke import Handler
from backlist.serving.load.admission import Call
from backlist.serving.load.batching import MAX_JOINED, Batcher
from backlist.serving.model_watcher import ModelWatcher
from backlist.v1 import ranker_pb2 as pb
from backlist_ranker.api.catalogue import describe_version, search_items
from backlist_ranker.api.deadlines import encoder_timeout
from backlist_ranker.api.recommender import Encoded, Recommender
from backlist_ranker.api.validation import RequestValidator, ValidatedRecommend, ValidatedRequest
from backlist_ranker.api.version import LoadedVersion
from backlist_ranker.telemetry.impressions import Impression, ImpressionLog
from backlist_ranker.telemetry.monitoring import ListMonitor

_ENCODER_LATE = DeadlineError("no answer from the encoder within the call's deadline")


class RankerService:
    """Answers the ranker's calls. Light ones are batched on the event loop, and heavy ones run in slices."""

    descriptor = pb.DESCRIPTOR.services_by_name["RankerService"]

    def __init__(
        self, models: ModelWatcher[LoadedVersion[Any]], impression_log: Path | None, *, remote_encoder: bool
    ) -> None:
        self._models, self._remote_encoder = models, remote_encoder
        self._impressions = ImpressionLog(impression_log) if impression_log else None
        self._validator = RequestValidator(models)
        self._recommender = recommender = Recommender(ListMonitor())
        self._recommend_batcher: Batcher[ValidatedRecommend, pb.RecommendResponse] = self._batcher(
            lambda requests: recommender.recommend(requests).responses, blocks=remote_encoder
        )
        self._rank_batcher = self._batcher(recommender.rank)
        self._similar_batcher = self._batcher(recommender.similar_items)
        # The part before the dash is this process's.
        self._request_ids = map(f"{secrets.token_hex(6)}-{{:x}}".format, count())

    def handlers(self) -> dict[str, Handler]:
        """Returns each method's handler, by the method's name."""
        return {
            "Recommend": self._recommend,
            "BatchRecommend": self._batch_recommend,
            "Rank": self._rank,
            "SimilarItems": self._similar_items,
            "SearchItems": self._search_items,
            "ListModels": self._list_models,
        }

    async def _recommend(self, message: pb.RecommendRequest, call: Call) -> pb.RecommendResponse:
        validate = self._validator.recommend
        if call.small:
            request = validate(message, call.deadline)
        else:
            request = await call.compute(validate, message, call.deadline)
        if call.stays_light(request.cost):
            return await self._recommend_joined(request)
        return (await call.compute(self._answer, [request], await self._encode([request], call))).responses[0]

    async def _batch_recommend(
        self, message: pb.BatchRecommendRequest, call: Call
    ) -> pb.BatchRecommendResponse | bytes:
        validate = partial(self._validator.batch_recommend, message.requests, call.deadline)
        requests = validate() if call.small and len(message.requests) <= MAX_JOINED else await call.compute(validate)
        if call.stays_light(sum(request.cost for request in requests)):
            return pb.BatchRecommendResponse(responses=await asyncio.gather(*map(self._recommend_joined, requests)))
        return await call.join(self._recommend_in_slices(requests, call))

    def _rank(self, message: pb.RankRequest, call: Call) -> Awaitable[pb.RankResponse]:
        return _joined_or_alone(self._validator.rank, self._rank_batcher, message, call)

    def _similar_items(self, message: pb.SimilarItemsRequest, call: Call) -> Awaitable[pb.SimilarItemsResponse]:
        return _joined_or_alone(self._validator.similar_items, self._similar_batcher, message, call)

    def _search_items(self, message: pb.SearchItemsRequest, call: Call) -> Awaitable[pb.SearchItemsResponse]:
        return call.compute(search_items, self._models.resolve(message.model)[0], message)

    async def _list_models(self, message: pb.ListModelsRequest, call: Call) -> pb.ListModelsResponse:
        loaded = self._models.loaded()
        return pb.ListModelsResponse(models=[describe_version(own.ranker.bundle, labels) for own, labels in loaded])

    def _recommend_joined(self, request: ValidatedRecommend) -> Awaitable[pb.RecommendResponse]:
        result = self._recommend_batcher.submit(request)
        return self._or_fallback(request, result) if self._remote_encoder else result

    async def _or_fallback(
        self, request: ValidatedRecommend, result: asyncio.Future[pb.RecommendResponse]
    ) -> pb.RecommendResponse:
        """Returns the result, or the fallback once this call's own deadline allows no more waiting."""
        timer = result.get_loop().call_later(encoder_timeout(request.deadline), self._fall_back, request, result)
        try:
            return await result
        finally:
            timer.cancel()

    def _fall_back(self, request: ValidatedRecommend, result: asyncio.Future[pb.RecommendResponse]) -> None:
        if not result.done():
            requests, request.abandoned = [replace(request)], True
            try:
                groups = self._recommender.encode(requests, _ENCODER_LATE)
                result.set_result(self._answer(requests, groups).responses[0])
            except Exception as error:
                result.set_exception(error)

    async def _recommend_in_slices(self, requests: Sequence[ValidatedRecommend], call: Call) -> AsyncIterator[bytes]:
        late: BacklistError | None = None
        for some in costs.slices(requests, [request.cost for request in requests]):
            groups = await self._encode(some, call, late)
            # A second wait for a hung encoder would use up the time that is left for the fallback.
            late = next((group.error for group in groups if isinstance(group.error, DeadlineError)), None)
            yield (await call.compute(self._answer, some, groups)).SerializeToString()

    async def _encode(
        self, requests: Sequence[ValidatedRecommend], call: Call, late: BacklistError | None = None
    ) -> list[Encoded]:
        """Encodes a heavy call's requests. It waits for a remote encoder without holding up other heavy calls."""
        if self._remote_encoder and not late:
            try:
                async with asyncio.timeout(encoder_timeout(call.deadline)):
                    return await call.wait(self._recommender.encode, requests)
            except TimeoutError:
                late = _ENCODER_LATE
        return await call.compute(self._recommender.encode, requests, late)

    def _answer(self, requests: Sequence[ValidatedRecommend], groups: Sequence[Encoded]) -> pb.BatchRecommendResponse:
        batch = self._recommender.answer(groups)
        self._record(requests, batch.responses)
        return batch

    def _batcher[Message: ListRequest, Response: ListResponse](
        self, answer: Callable[[Sequence[ValidatedRequest[Message]]], Sequence[Response]], *, blocks: bool = False
    ) -> Batcher[ValidatedRequest[Message], Response]:
        def work(requests: Sequence[ValidatedRequest[Message]]) -> Sequence[Response]:
            self._record(requests, responses := answer(requests)[:])
            return responses

        return Batcher("ranker", work, blocks=blocks)

    def _record(self, requests: Sequence[ValidatedRequest[Any]], responses: Sequence[ListResponse]) -> None:
        for response in responses:
            response.request_id = next(self._request_ids)
        if self._impressions:
            pairs = zip(requests, responses, strict=True)
            self._impressions.write(
                [_impression(request, response) for request, response in pairs if not request.abandoned]
            )


def _impression(request: ValidatedRequest[Any], response: ListResponse) -> Impression:
    message, route, subject = request.message, request.route, request.subject
    visitor, manifest = subject.visitor_id or subject.user_id, route.versions[0].ranker.bundle.manifest
    return Impression(message.model, message.placement, visitor, route.assignment, manifest, response)


async def _joined_or_alone[Message: ListRequest, Response: ListResponse](
    validate: Callable[[Message], ValidatedRequest[Message]],
    batcher: Batcher[ValidatedRequest[Message], Response],
    message: Message,
    call: Call,
) -> Response:
    request = validate(message) if call.small else await call.compute(validate, message)
    if call.stays_light(request.cost):
        return await batcher.submit(request)
    return (await call.compute(batcher.work, [request]))[0]
