"""Trains RecTools' SASRec on given sequences. Runs in the peers' environment.

It prints as JSON the test figures after every few epochs, with the seconds of training until then.
"""

import argparse
import json
import logging
import sys
import time

import numpy as np
import pandas as pd
import pytorch_lightning
from rectools.dataset import Dataset
from rectools.models import SASRecModel

PATIENCE = 5

parser = argparse.ArgumentParser()
parser.add_argument("events", help="a CSV file of `session` and `item`, in order. Each session's last row is its test")
parser.add_argument("settings", type=json.loads)
parser.add_argument("--every", type=int, default=2, help="epochs between tests")
parser.add_argument("--seconds", type=float, default=np.inf, help="stop after this much training")
arguments = parser.parse_args()
logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
pytorch_lightning.seed_everything(0, verbose=False)

events = pd.read_csv(arguments.events).rename(columns={"session": "user_id", "item": "item_id"})
events = events.assign(weight=1, datetime=pd.to_datetime(np.arange(len(events)), unit="s"))
is_training = events.duplicated("user_id", keep="last")
dataset, test = Dataset.construct(events[is_training]), events[~is_training]
model, curve, spent = SASRecModel(**arguments.settings), [], 0.0
while spent < arguments.seconds and (not curve or np.argmax([point["ndcg"] for point in curve[::-1]]) < PATIENCE):
    start = time.perf_counter()
    model.fit_partial(dataset, arguments.every, arguments.every)
    spent += time.perf_counter() - start
    lists = model.recommend(test["user_id"], dataset, k=10, filter_viewed=True, on_unsupported_targets="ignore")
    ranks = lists.merge(test, on=["user_id", "item_id"])["rank"]
    figures = {"hit_rate": len(ranks) / len(test), "ndcg": float((1 / np.log2(ranks + 1)).sum() / len(test))}
    curve.append({"epochs": (len(curve) + 1) * arguments.every, "seconds": spent, **figures})
    print(curve[-1], file=sys.stderr, flush=True)
print(json.dumps(curve))
