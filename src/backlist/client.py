"""Typed clients of the two services, blocking and asyncio. They need only the plain install."""

from collections.abc import Awaitable, Iterable
from itertools import cycle
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack, cast

import grpc

from backlist.channels import open_channels, raising_backlist_errors
from backlist.limits import RANKER_PORT
from backlist.messages import (
    EncodeFields,
    ListFields,
    RecommendFields,
    SimilarFields,
    message_fields,
    recommend_request,
)
from backlist.security import Credentials
from backlist.v1 import encoder_pb2, ranker_pb2
from backlist.v1.encoder_pb2_grpc import EncoderServiceStub
from backlist.v1.ranker_pb2_grpc import RankerServiceStub
from backlist.v1.types_pb2 import Query

Request = TypeVar("Request")
Response = TypeVar("Response")


class _Connection:
    def __init__(
        self,
        target: str = f"127.0.0.1:{RANKER_PORT}",
        *,
        timeout: float = 10.0,
        token: str | None = None,
        tls: bool = False,
        ca_file: str | Path | None = None,
        cert_file: str | Path | None = None,
        key_file: str | Path | None = None,
        connections: int = 4,
    ) -> None:
        """`timeout` is each call's deadline, in seconds. Use several `connections` for each of a server's workers."""
        credentials = Credentials(token, tls, ca_file, cert_file, key_file)
        self._target, self._timeout, self._metadata = target, timeout, credentials.metadata()
        self._channels = open_channels(self._transport(), target, credentials, connections)
        self._rankers = cycle(list(map(RankerServiceStub, self._channels)))
        self._encoders = cycle(list(map(EncoderServiceStub, self._channels)))

    def _transport(self) -> Any:
        return grpc


class Client(_Connection):
    """Safe to share between threads. A failed call raises a `BacklistError`."""

    def recommend(self, model: str, **fields: Unpack[RecommendFields]) -> ranker_pb2.RecommendResponse:
        return self._call(next(self._rankers).Recommend, recommend_request(model, **fields))

    def batch_recommend(self, requests: Iterable[ranker_pb2.RecommendRequest]) -> list[ranker_pb2.RecommendResponse]:
        request = ranker_pb2.BatchRecommendRequest(requests=requests)
        return list(self._call(next(self._rankers).BatchRecommend, request).responses)

    def similar_items(
        self, model: str, item_id: str, **fields: Unpack[SimilarFields]
    ) -> ranker_pb2.SimilarItemsResponse:
        request = ranker_pb2.SimilarItemsRequest(model=model, item_id=item_id, **message_fields(fields))
        return self._call(next(self._rankers).SimilarItems, request)

    def encode(self, model: str, **fields: Unpack[EncodeFields]) -> Query:
        """Needs the address of an encoder, or of `backlist serve`."""
        return self._call(
            next(self._encoders).Encode, encoder_pb2.EncodeRequest(model=model, **message_fields(fields))
        ).query

    def batch_encode(self, requests: Iterable[encoder_pb2.EncodeRequest]) -> list[Query]:
        request = encoder_pb2.BatchEncodeRequest(requests=requests)
        return [response.query for response in self._call(next(self._encoders).BatchEncode, request).responses]

    def rank(self, model: str, query: Query, **fields: Unpack[ListFields]) -> ranker_pb2.RankResponse:
        return self._call(
            next(self._rankers).Rank, ranker_pb2.RankRequest(model=model, query=query, **message_fields(fields))
        )

    def list_models(self) -> list[ranker_pb2.ModelVersion]:
        return list(self._call(next(self._rankers).ListModels, ranker_pb2.ListModelsRequest()).models)

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: "grpc.UnaryUnaryMultiCallable[Request, Response]", request: Request) -> Response:
        with raising_backlist_errors(self._target):
            return method(request, timeout=self._timeout, metadata=self._metadata)


class AsyncClient(_Connection):
    """`Client` for asyncio. Make it inside the event loop that uses it."""

    async def recommend(self, model: str, **fields: Unpack[RecommendFields]) -> ranker_pb2.RecommendResponse:
        return await self._call(next(self._rankers).Recommend, recommend_request(model, **fields))

    async def batch_recommend(
        self, requests: Iterable[ranker_pb2.RecommendRequest]
    ) -> list[ranker_pb2.RecommendResponse]:
        request = ranker_pb2.BatchRecommendRequest(requests=requests)
        return list((await self._call(next(self._rankers).BatchRecommend, request)).responses)

    async def similar_items(
        self, model: str, item_id: str, **fields: Unpack[SimilarFields]
    ) -> ranker_pb2.SimilarItemsResponse:
        request = ranker_pb2.SimilarItemsRequest(model=model, item_id=item_id, **message_fields(fields))
        return await self._call(next(self._rankers).SimilarItems, request)

    async def encode(self, model: str, **fields: Unpack[EncodeFields]) -> Query:
        request = encoder_pb2.EncodeRequest(model=model, **message_fields(fields))
        return (await self._call(next(self._encoders).Encode, request)).query

    async def batch_encode(self, requests: Iterable[encoder_pb2.EncodeRequest]) -> list[Query]:
        request = encoder_pb2.BatchEncodeRequest(requests=requests)
        return [response.query for response in (await self._call(next(self._encoders).BatchEncode, request)).responses]

    async def rank(self, model: str, query: Query, **fields: Unpack[ListFields]) -> ranker_pb2.RankResponse:
        request = ranker_pb2.RankRequest(model=model, query=query, **message_fields(fields))
        return await self._call(next(self._rankers).Rank, request)

    async def list_models(self) -> list[ranker_pb2.ModelVersion]:
        return list((await self._call(next(self._rankers).ListModels, ranker_pb2.ListModelsRequest())).models)

    async def close(self) -> None:
        for channel in self._channels:
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _transport(self) -> Any:
        return grpc.aio

    async def _call(self, method: "grpc.UnaryUnaryMultiCallable[Request, Response]", request: Request) -> Response:
        with raising_backlist_errors(self._target):
            return await cast(Awaitable[Response], method(request, timeout=self._timeout, metadata=self._metadata))
