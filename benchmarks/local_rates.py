"""Times `LocalClient`. It uses only the public interface, so it also runs on a released commit.

As a script, it takes a file with the arguments of `local_rates` as JSON, and prints the rates as JSON.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from backlist import LocalClient, recommend_request
from peers.timing import rate_in_batches, rate_of

if TYPE_CHECKING:
    from backlist.client.requests import SubjectFields


def local_rates(
    store: str, model: str, subjects: list[SubjectFields], sizes: Sequence[int], seconds: float
) -> dict[int, float]:
    """Returns the lists a second for each batch size, from ids to ids, in the default mode."""
    client, requests = LocalClient(store), [recommend_request(model, **subject) for subject in subjects]
    assert all(len(answer.items) == 20 for answer in client.batch_recommend(requests[:1000]))
    return {
        size: rate_in_batches(client.batch_recommend, requests, size, seconds)
        if size > 1
        else rate_of(lambda subject: client.recommend(model, **subject), subjects, seconds)
        for size in sizes
    }


if __name__ == "__main__":
    print(json.dumps(local_rates(**json.loads(Path(sys.argv[1]).read_text()))))
