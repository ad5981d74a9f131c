import asyncio

from backlist.errors import InputError
from backlist.serving.load.batching import Batcher


def test_one_calls_fault_or_cancellation_spares_its_neighbours():
    batches = []

    def halve(numbers):
        batches.append(list(numbers))
        if 3 in numbers:
            raise InputError("odd")
        return [number // 2 for number in numbers]

    async def submit():
        batcher = Batcher("test", halve)
        results = [batcher.submit(number) for number in (2, 3, 4, 6)]
        results.pop().cancel()
        return await asyncio.gather(*results, return_exceptions=True)

    first, second, third = asyncio.run(submit())
    assert (first, type(second), third, batches[0]) == (1, InputError, 2, [2, 3, 4])
