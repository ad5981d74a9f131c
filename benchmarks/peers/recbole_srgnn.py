"""Times RecBole's SRGNN, in training or in making lists. Runs in the peers' environment, and prints JSON.

The batches are ready before the clock starts, which leaves RecBole's data loader out, in its favour. For lists, a
batch is also padded only to its longest session.
"""

import argparse
import json
from types import SimpleNamespace

import numpy as np
import torch
from recbole.model.sequential_recommender import SRGNN

from timing import rate_of

Batch = dict[str, torch.Tensor]

parser = argparse.ArgumentParser()
parser.add_argument("examples", help=".npz with padded prefixes and targets; items count from 1")
parser.add_argument("--threads", type=int, required=True)
parser.add_argument("--batch", type=int, required=True, help="in training")
parser.add_argument("--dimensions", type=int, required=True)
parser.add_argument("--seconds", type=float, required=True)
parser.add_argument("--lists", type=int, nargs="+", help="time lists in batches of these sizes, and not training")
arguments = parser.parse_args()
torch.set_num_threads(arguments.threads)

data = np.load(arguments.examples)
prefixes, targets = (torch.from_numpy(data[name]) for name in ("prefixes", "targets"))
lengths = prefixes.count_nonzero(1)
config = {
    "USER_ID_FIELD": "session",
    "ITEM_ID_FIELD": "item",
    "LIST_SUFFIX": "_list",
    "ITEM_LIST_LENGTH_FIELD": "length",
    "NEG_PREFIX": "neg_",
    "MAX_ITEM_LIST_LENGTH": prefixes.shape[1],
    "embedding_size": arguments.dimensions,
    "step": 1,
    "loss_type": "CE",
    "device": torch.device("cpu"),
}
model = SRGNN(config, SimpleNamespace(num=lambda field: int(data["items"]) + 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-3)


def batches(size: int, *, trimmed: bool) -> list[Batch]:
    return [
        {"item_list": own[:, : length.max()].contiguous() if trimmed else own, "length": length, "item": target}
        for own, length, target in zip(prefixes.split(size), lengths.split(size), targets.split(size), strict=True)
        if len(own) == size
    ]


def train(batch: Batch) -> None:
    optimizer.zero_grad()
    model.calculate_loss(batch).backward()
    optimizer.step()


def answer(batch: Batch) -> None:
    model.full_sort_predict(batch).topk(20)


if arguments.lists:
    model.eval()
    with torch.inference_mode():
        rates = {
            size: size * rate_of(answer, batches(size, trimmed=True), arguments.seconds) for size in arguments.lists
        }
else:
    rates = {"training": arguments.batch * rate_of(train, batches(arguments.batch, trimmed=False), arguments.seconds)}
print(json.dumps(rates))
