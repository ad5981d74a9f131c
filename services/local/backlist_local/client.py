"""Answers requests from a store in this process, for the command line and for notebooks."""

from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

from backlist.client.requests import RecommendFields, SimilarFields, recommend_request, similar_request
from backlist.limits import DEFAULT_MODEL, DEFAULT_STORE
from backlist.store import Store
from backlist.store.resolver import OnDemandResolver
from backlist.v1 import ranker_pb2 as pb
from backlist_local.version import load_version
from backlist_ranker.api.recommender import Recommender
from backlist_ranker.api.validation import RequestValidator


class LocalClient:
    """Answers as `backlist.Client` does, from a store and with no server."""

    def __init__(self, store: str | Path = DEFAULT_STORE) -> None:
        self.models = OnDemandResolver(Store(store), load_version)
        self._validator, self._recommender = RequestValidator(self.models), Recommender()

    def recommend(self, model: str = DEFAULT_MODEL, **fields: Unpack[RecommendFields]) -> pb.RecommendResponse:
        """Returns a list for a session, a user or both."""
        request = self._validator.recommend(recommend_request(model, **fields))
        return self._recommender.recommend([request]).responses[0]

    def batch_recommend(self, requests: Iterable[pb.RecommendRequest]) -> list[pb.RecommendResponse]:
        """Returns a list for each request, in order. `recommend_request` builds them."""
        return list(self._recommender.recommend(self._validator.batch_recommend(list(requests))).responses)

    def similar_items(self, model: str, item_id: str, **fields: Unpack[SimilarFields]) -> pb.SimilarItemsResponse:
        """Returns the items that are most like one item, or that are bought together with it."""
        request = similar_request(model, item_id, **fields)
        return self._recommender.similar_items([self._validator.similar_items(request)])[0]
