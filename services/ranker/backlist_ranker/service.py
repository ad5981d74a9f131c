"""`backlist.v1.RankerService`."""

import asyncio
import secrets
from collections.abc import Sequence
from itertools import count
from typing import Any

from backlist.serving.batching import Batcher
from backlist.serving.calls import Handler
from backlist.serving.watching import WatchedModels
from backlist.v1 import ranker_pb2 as pb
from backlist_ranker.impressions import ImpressionLog
from backlist_ranker.monitoring import Monitor
from backlist_ranker.recommender import Model, Plan, Recommender
from backlist_ranker.responses import ListResponse


class RankerService:
    descriptor = pb.DESCRIPTOR.services_by_name["RankerService"]

    def __init__(
        self, models: WatchedModels[Model[Any]], impressions: ImpressionLog | None, *, remote_encoder: bool
    ) -> None:
        self._models, self._impressions = models, impressions
        self._recommender = Recommender(models, Monitor())
        self._batcher: Batcher[Plan, pb.RecommendResponse] = Batcher(
            "ranker", lambda plans: self._answer(plans).responses, blocks=remote_encoder
        )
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

    def _recommend(self, request: pb.RecommendRequest, deadline: float) -> asyncio.Future[pb.RecommendResponse]:
        return self._batcher.submit(self._recommender.plan(request, deadline))

    async def _batch_recommend(self, request: pb.BatchRecommendRequest, deadline: float) -> pb.BatchRecommendResponse:
        return await asyncio.to_thread(lambda: self._answer(self._recommender.plan_batch(request.requests, deadline)))

    async def _rank(self, request: pb.RankRequest, deadline: float) -> pb.RankResponse:
        self._record([request.model], [response := self._recommender.rank(request)])
        return response

    async def _similar_items(self, request: pb.SimilarItemsRequest, deadline: float) -> pb.SimilarItemsResponse:
        self._record([request.model], [response := self._recommender.similar_items(request)])
        return response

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

    def _answer(self, plans: Sequence[Plan]) -> pb.BatchRecommendResponse:
        batch = self._recommender.recommend(plans)
        self._record([plan.request.model for plan in plans], batch.responses)
        return batch

    def _record(self, models: Sequence[str], responses: Sequence[ListResponse]) -> None:
        for response in responses:
            response.request_id = next(self._request_ids)
        if self._impressions:
            self._impressions.write(models, responses)
