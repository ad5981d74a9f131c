"""`backlist.v1.RankerService`."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from typing import Any

from backlist.serving.batching import Batcher
from backlist.serving.calls import Handler
from backlist.serving.watching import WatchedModels
from backlist.v1 import ranker_pb2 as pb
from backlist_ranker.impressions import ImpressionLog
from backlist_ranker.model import Model
from backlist_ranker.monitoring import Monitor
from backlist_ranker.recommender import Plan, Recommender, RecommendPlan, Request, Response
from backlist_ranker.responses import ListResponse


class RankerService:
    descriptor = pb.DESCRIPTOR.services_by_name["RankerService"]

    def __init__(
        self, models: WatchedModels[Model[Any]], impressions: ImpressionLog | None, *, remote_encoder: bool
    ) -> None:
        self._models, self._impressions = models, impressions
        self._recommender = recommender = Recommender(models, Monitor())
        self._recommending: Batcher[RecommendPlan, pb.RecommendResponse] = self._batcher(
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

    def _recommend(self, request: pb.RecommendRequest, deadline: float) -> Awaitable[pb.RecommendResponse]:
        return self._recommending.submit(self._recommender.plan(request, deadline))

    async def _batch_recommend(self, request: pb.BatchRecommendRequest, deadline: float) -> pb.BatchRecommendResponse:
        def answer() -> pb.BatchRecommendResponse:
            plans = self._recommender.plan_batch(request.requests, deadline)
            batch = self._recommender.recommend(plans)
            self._record(plans, batch.responses)
            return batch

        return await asyncio.to_thread(answer)

    def _rank(self, request: pb.RankRequest, deadline: float) -> Awaitable[pb.RankResponse]:
        return self._ranking.submit(self._recommender.plan_rank(request))

    def _similar_items(self, request: pb.SimilarItemsRequest, deadline: float) -> Awaitable[pb.SimilarItemsResponse]:
        return self._finding.submit(self._recommender.plan_similar(request))

    async def _list_models(self, request: pb.ListModelsRequest, deadline: float) -> pb.ListModelsResponse:
        response = pb.ListModelsResponse()
        for model, labels in self._models.loaded():
            bundle = model.ranker.bundle
            response.models.add(
                name=bundle.model,
                version=bundle.version,
                labels=labels,
                method=bundle.manifest.method,
                items=bundle.manifest.live_items,
                dimensions=bundle.arrays["item_vectors"].shape[1],
            )
        return response

    def _batcher(
        self, answer: Callable[[Sequence[Plan[Request]]], Sequence[Response]], *, blocks: bool = False
    ) -> Batcher[Plan[Request], Response]:
        def work(plans: Sequence[Plan[Request]]) -> Sequence[Response]:
            self._record(plans, responses := answer(plans)[:])
            return responses

        return Batcher("ranker", work, blocks=blocks)

    def _record(self, plans: Sequence[Plan[Any]], responses: Sequence[ListResponse]) -> None:
        for response in responses:
            response.request_id = next(self._request_ids)
        if self._impressions:
            self._impressions.write([plan.request.model for plan in plans], responses)
