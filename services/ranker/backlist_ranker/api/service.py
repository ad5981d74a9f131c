"""`backlist.v1.RankerService`."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from backlist.errors import BacklistError, DeadlineError
from backlist.rpc import costs
from backlist.serving.admission import Call
from backlist.serving.batching import MAX_JOINED, Batcher
from backlist.serving.interceptor import Handler
from backlist.serving.model_watcher import WatchedModels
from backlist.v1 import ranker_pb2 as pb
from backlist_ranker.api.model import Model
from backlist_ranker.api.recommender import (
    Encoded,
    Recommender,
    Request,
    Response,
    ValidatedRecommend,
    ValidatedRequest,
)
from backlist_ranker.api.remote_encoder import patience
from backlist_ranker.api.responses import ListResponse
from backlist_ranker.telemetry.impressions import ImpressionLog
from backlist_ranker.telemetry.monitoring import Monitor

_ENCODER_LATE = DeadlineError("no answer from the encoder within the call's deadline")


class RankerService:
    descriptor = pb.DESCRIPTOR.services_by_name["RankerService"]

    def __init__(
        self, models: WatchedModels[Model[Any]], impressions: ImpressionLog | None, *, remote_encoder: bool
    ) -> None:
        self._models, self._impressions, self._remote_encoder = models, impressions, remote_encoder
        self._recommender = recommender = Recommender(models, Monitor())
        self._recommending: Batcher[ValidatedRecommend, pb.RecommendResponse] = self._batcher(
            lambda plans: recommender.recommend(plans).responses, blocks=remote_encoder
        )
        self._ranking, self._finding = self._batcher(recommender.rank), self._batcher(recommender.similar_items)
        # The part before the dash is this process's.
        self._request_ids = map(f"{secrets.token_hex(6)}-{{:x}}".format, count())

    def handlers(self) -> dict[str, Handler]:
        return {
            "Recommend": self._recommend,
            "BatchRecommend": self._batch_recommend,
            "Rank": self._rank,
            "SimilarItems": self._similar_items,
            "ListModels": self._list_models,
        }

    async def _recommend(self, request: pb.RecommendRequest, call: Call) -> pb.RecommendResponse:
        check = self._recommender.plan
        plan = check(request, call.deadline) if call.small else await call.compute(check, request, call.deadline)
        if call.stays_light(plan.cost):
            return await self._recommend_joined(plan)
        return (await call.compute(self._answer, [plan], await self._encode([plan], call))).responses[0]

    async def _batch_recommend(
        self, request: pb.BatchRecommendRequest, call: Call
    ) -> pb.BatchRecommendResponse | bytes:
        check = partial(self._recommender.plan_batch, request.requests, call.deadline)
        plans = check() if call.small and len(request.requests) <= MAX_JOINED else await call.compute(check)
        if call.stays_light(sum(plan.cost for plan in plans)):
            return pb.BatchRecommendResponse(responses=await asyncio.gather(*map(self._recommend_joined, plans)))
        return await call.join(self._recommend_in_slices(plans, call))

    def _rank(self, request: pb.RankRequest, call: Call) -> Awaitable[pb.RankResponse]:
        return _joined_or_alone(self._recommender.plan_rank, self._ranking, request, call)

    def _similar_items(self, request: pb.SimilarItemsRequest, call: Call) -> Awaitable[pb.SimilarItemsResponse]:
        return _joined_or_alone(self._recommender.plan_similar, self._finding, request, call)

    async def _list_models(self, request: pb.ListModelsRequest, call: Call) -> pb.ListModelsResponse:
        response = pb.ListModelsResponse()
        for model, labels in self._models.loaded():
            bundle = model.ranker.bundle
            response.models.add(
                name=bundle.model,
                version=bundle.version,
                labels=labels,
                method=bundle.manifest.method,
                items=bundle.catalogue.live_count,
                dimensions=bundle.dimensions,
            )
        return response

    def _recommend_joined(self, plan: ValidatedRecommend) -> Awaitable[pb.RecommendResponse]:
        result = self._recommending.submit(plan)
        return self._or_fallback(plan, result) if self._remote_encoder else result

    async def _or_fallback(
        self, plan: ValidatedRecommend, result: asyncio.Future[pb.RecommendResponse]
    ) -> pb.RecommendResponse:
        """Joined calls share one call to the encoder, but each stops waiting for it by its own deadline."""
        timer = result.get_loop().call_later(patience(plan.deadline), self._fall_back, plan, result)
        try:
            return await result
        finally:
            timer.cancel()

    def _fall_back(self, plan: ValidatedRecommend, result: asyncio.Future[pb.RecommendResponse]) -> None:
        if not result.done():
            plans, plan.abandoned = [replace(plan)], True
            try:
                result.set_result(self._answer(plans, self._recommender.encode(plans, _ENCODER_LATE)).responses[0])
            except Exception as error:
                result.set_exception(error)

    async def _recommend_in_slices(self, plans: Sequence[ValidatedRecommend], call: Call) -> AsyncIterator[bytes]:
        late: BacklistError | None = None
        for some in costs.slices(plans, [plan.cost for plan in plans]):
            groups = await self._encode(some, call, late)
            # A second wait for a hung encoder would use up the time that is left for the fallback.
            late = next((group.error for group in groups if isinstance(group.error, DeadlineError)), None)
            yield (await call.compute(self._answer, some, groups)).SerializeToString()

    async def _encode(
        self, plans: Sequence[ValidatedRecommend], call: Call, late: BacklistError | None = None
    ) -> list[Encoded]:
        """Encodes a heavy call's plans. It waits for a remote encoder without holding up the other heavy calls."""
        if self._remote_encoder and not late:
            try:
                async with asyncio.timeout(patience(call.deadline)):
                    return await call.wait(self._recommender.encode, plans)
            except TimeoutError:
                late = _ENCODER_LATE
        return await call.compute(self._recommender.encode, plans, late)

    def _answer(self, plans: Sequence[ValidatedRecommend], groups: Sequence[Encoded]) -> pb.BatchRecommendResponse:
        batch = self._recommender.answer(groups)
        self._record(plans, batch.responses)
        return batch

    def _batcher(
        self, answer: Callable[[Sequence[ValidatedRequest[Request]]], Sequence[Response]], *, blocks: bool = False
    ) -> Batcher[ValidatedRequest[Request], Response]:
        def work(plans: Sequence[ValidatedRequest[Request]]) -> Sequence[Response]:
            self._record(plans, responses := answer(plans)[:])
            return responses

        return Batcher("ranker", work, blocks=blocks)

    def _record(self, plans: Sequence[ValidatedRequest[Any]], responses: Sequence[ListResponse]) -> None:
        for response in responses:
            response.request_id = next(self._request_ids)
        if self._impressions:
            pairs = zip(plans, responses, strict=True)
            self._impressions.write([(plan.request.model, response) for plan, response in pairs if not plan.abandoned])


async def _joined_or_alone(
    check: Callable[[Request], ValidatedRequest[Request]],
    batcher: Batcher[ValidatedRequest[Request], Response],
    request: Request,
    call: Call,
) -> Response:
    plan = check(request) if call.small else await call.compute(check, request)
    if call.stays_light(plan.cost):
        return await batcher.submit(plan)
    return (await call.compute(batcher.work, [plan]))[0]
