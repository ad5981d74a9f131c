"""Typed clients of the two services, blocking and asyncio. They need only the plain install."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self, Unpack

from backlist.client.channels import AsyncChannels, BlockingChannels, StubMethod
from backlist.client.credentials import Credentials
from backlist.client.requests import (
    EncodeFields,
    ListFields,
    RecommendFields,
    SimilarFields,
    message_fields,
    recommend_request,
    similar_request,
)
from backlist.limits import RANKER_PORT
from backlist.v1 import encoder_pb2, ranker_pb2
from backlist.v1.types_pb2 import Item, Query


class _Connection[Channels: (BlockingChannels, AsyncChannels)]:
    _channels_type: type[Channels]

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
        self._timeout = timeout
        self._channels: Channels = self._channels_type(target, credentials, connections)


class Client(_Connection[BlockingChannels]):
    """Calls a server and waits for its answer. Threads may share one. A failed call raises a `BacklistError`."""

    _channels_type = BlockingChannels

    def recommend(self, model: str, **fields: Unpack[RecommendFields]) -> ranker_pb2.RecommendResponse:
        """Returns a list for a session, a user or both."""
        return self._call(lambda stubs: stubs.ranker.Recommend, recommend_request(model, **fields))

    def batch_recommend(self, requests: Iterable[ranker_pb2.RecommendRequest]) -> list[ranker_pb2.RecommendResponse]:
        """Returns a list for each request, in order. `recommend_request` builds them."""
        request = ranker_pb2.BatchRecommendRequest(requests=requests)
        return list(self._call(lambda stubs: stubs.ranker.BatchRecommend, request).responses)

    def similar_items(
        self, model: str, item_id: str, **fields: Unpack[SimilarFields]
    ) -> ranker_pb2.SimilarItemsResponse:
        """Returns the items that are most like one item, or that are bought together with it."""
        request = similar_request(model, item_id, **fields)
        return self._call(lambda stubs: stubs.ranker.SimilarItems, request)

    def encode(self, model: str, **fields: Unpack[EncodeFields]) -> Query:
        """Returns a subject's query. It needs the address of an encoder, or of `backlist serve`."""
        return self._call(
            lambda stubs: stubs.encoder.Encode, encoder_pb2.EncodeRequest(model=model, **message_fields(fields))
        ).query

    def batch_encode(self, requests: Iterable[encoder_pb2.EncodeRequest]) -> list[Query]:
        """Returns a query for each request, in order."""
        request = encoder_pb2.BatchEncodeRequest(requests=requests)
        return [response.query for response in self._call(lambda stubs: stubs.encoder.BatchEncode, request).responses]

    def rank(self, model: str, query: Query, **fields: Unpack[ListFields]) -> ranker_pb2.RankResponse:
        """Returns a list for a query that `encode` gave."""
        return self._call(
            lambda stubs: stubs.ranker.Rank, ranker_pb2.RankRequest(model=model, query=query, **message_fields(fields))
        )

    def search_items(self, model: str, text: str, count: int = 0) -> list[Item]:
        """Returns the most popular items whose name or id has each word of the text."""
        request = ranker_pb2.SearchItemsRequest(model=model, text=text, count=count)
        return list((self._call(lambda stubs: stubs.ranker.SearchItems, request)).items)

    def list_models(self) -> list[ranker_pb2.ModelVersion]:
        """Returns every version that the server has loaded, with its labels."""
        return list(self._call(lambda stubs: stubs.ranker.ListModels, ranker_pb2.ListModelsRequest()).models)

    def close(self) -> None:
        """Closes the connections."""
        self._channels.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call[Request, Response](self, method: StubMethod[Request, Response], request: Request) -> Response:
        return self._channels.call(method, request, self._timeout)


class AsyncClient(_Connection[AsyncChannels]):
    """Offers the calls of `Client` to asyncio. Make it inside the event loop that uses it."""

    _channels_type = AsyncChannels

    async def recommend(self, model: str, **fields: Unpack[RecommendFields]) -> ranker_pb2.RecommendResponse:
        """Returns a list for a session, a user or both."""
        return await self._call(lambda stubs: stubs.ranker.Recommend, recommend_request(model, **fields))

    async def batch_recommend(
        self, requests: Iterable[ranker_pb2.RecommendRequest]
    ) -> list[ranker_pb2.RecommendResponse]:
        """Returns a list for each request, in order. `recommend_request` builds them."""
        request = ranker_pb2.BatchRecommendRequest(requests=requests)
        return list((await self._call(lambda stubs: stubs.ranker.BatchRecommend, request)).responses)

    async def similar_items(
        self, model: str, item_id: str, **fields: Unpack[SimilarFields]
    ) -> ranker_pb2.SimilarItemsResponse:
        """Returns the items that are most like one item, or that are bought together with it."""
        request = similar_request(model, item_id, **fields)
        return await self._call(lambda stubs: stubs.ranker.SimilarItems, request)

    async def encode(self, model: str, **fields: Unpack[EncodeFields]) -> Query:
        """Returns a subject's query. It needs the address of an encoder, or of `backlist serve`."""
        request = encoder_pb2.EncodeRequest(model=model, **message_fields(fields))
        return (await self._call(lambda stubs: stubs.encoder.Encode, request)).query

    async def batch_encode(self, requests: Iterable[encoder_pb2.EncodeRequest]) -> list[Query]:
        """Returns a query for each request, in order."""
        request = encoder_pb2.BatchEncodeRequest(requests=requests)
        return [
            response.query
            for response in (await self._call(lambda stubs: stubs.encoder.BatchEncode, request)).responses
        ]

    async def rank(self, model: str, query: Query, **fields: Unpack[ListFields]) -> ranker_pb2.RankResponse:
        """Returns a list for a query that `encode` gave."""
        request = ranker_pb2.RankRequest(model=model, query=query, **message_fields(fields))
        return await self._call(lambda stubs: stubs.ranker.Rank, request)

    async def search_items(self, model: str, text: str, count: int = 0) -> list[Item]:
        """Returns the most popular items whose name or id has each word of the text."""
        request = ranker_pb2.SearchItemsRequest(model=model, text=text, count=count)
        return list((await self._call(lambda stubs: stubs.ranker.SearchItems, request)).items)

    async def list_models(self) -> list[ranker_pb2.ModelVersion]:
        """Returns every version that the server has loaded, with its labels."""
        return list((await self._call(lambda stubs: stubs.ranker.ListModels, ranker_pb2.ListModelsRequest())).models)

    async def close(self) -> None:
        """Closes the connections."""
        await self._channels.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call[Request, Response](self, method: StubMethod[Request, Response], request: Request) -> Response:
        return await self._channels.call(method, request, self._timeout)
