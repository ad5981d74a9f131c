import asyncio

import pytest

from backlist import AsyncClient, recommend_request
from backlist.errors import NotFoundError
from support import SESSION, ids, metric


def test_the_async_client_and_concurrent_calls_are_batched(server, client, local):
    async def ask():
        async with AsyncClient(server.address) as own:
            query = await own.encode("srgnn", session=SESSION)
            assert ids(await own.rank("srgnn", query)) == ids(
                (await own.batch_recommend([recommend_request("srgnn", session=SESSION)]))[0]
            )
            assert [model.labels for model in await own.list_models()] == [["stable"]] * 4
            with pytest.raises(NotFoundError):
                await own.similar_items("nothing", "B0000")
            return await asyncio.gather(*(own.recommend("pnw", user_id=f"U{user}") for user in range(200)))

    def passes():
        return metric(server, "backlist_batch_size_count", service="ranker")

    before = passes()
    assert list(map(ids, asyncio.run(ask()))) == [
        ids(local.recommend("pnw", user_id=f"U{user}")) for user in range(200)
    ]
    assert passes() - before < 200
