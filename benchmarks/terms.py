"""What the neighbour, content and popularity terms gain on the standard split of Gowalla."""

import json

import numpy as np

from backlist.core.arrays import Ints
from backlist.core.queries import Subjects
from backlist.store import Store
from backlist_encoder.encoder import Encoder
from backlist_ranker.pipeline import Ranker
from backlist_trainer.publishing.index import RECALL_DEPTH, shared_shares
from common import backlist, parser, show


def pool_recall(store: str, model: str, users: Ints) -> float:
    """Returns the share of the best items, by every term over the whole catalogue, that the served pools hold."""
    bundle = Store(store).load(model)
    queries, ranker = Encoder(bundle).encode(Subjects.of_users(users)), Ranker(bundle)
    exact = ranker.pool(queries, len(bundle.catalogue), "all")
    served = ranker.pool(queries, RECALL_DEPTH, "all")
    return float(shared_shares(served, exact.reordered(exact.logits, RECALL_DEPTH)).mean())


options = parser(__doc__).parse_args()
where = ("--store", options.store, "--model", "gowalla")
training = backlist("train", options.data / "gowalla/train.tsv.gz", "--method", "pnw", "--set=terms=true", *where)
show("Gowalla: train, seconds", training.seconds, at_most=120)
show("Gowalla: train, peak GB", training.gigabytes, at_most=3)
results = json.loads(backlist("evaluate", options.data / "gowalla/test.tsv.gz", *where, "--json").output)["results"]
show("Gowalla, x = 1: Recall@20", results["x=1"]["recall"], at_least=0.195)
show("Gowalla, x = 1: NDCG@20", results["x=1"]["ndcg"], at_least=0.162)
for name in ("x=1", "balanced", "novel", "item-knn"):
    for metric in ("recall", "hit_rate", "tail_share"):
        show(f"Gowalla, {name}: {metric}", results[name][metric])
show(
    "Gowalla: recall of the pool against exact search",
    pool_recall(options.store, "gowalla", np.arange(300)),
    at_least=0.99,
)
