"""Records a release's store and its answers, which every later release must then open and repeat.

Run it with the released code installed: python tests/library/bundle/record.py tests/library/bundle/format-N
"""

import gzip
import json
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import backlist
from backlist_cli.main import app

SRGNN, PNW = {"dimensions": 8, "epochs": 4}, {"dimensions": 8, "epochs": 4, "rescore_depth": 70}
PUBLISHED = {"variant": "published", "learning_rate": 0.02}
MODELS = {
    "srgnn": ("srgnn", SRGNN),
    "srgnn-published": ("srgnn", SRGNN | PUBLISHED),
    "pnw": ("pnw", PNW),
    "pnw-published": ("pnw", PNW | PUBLISHED),
    "pnw-neumf": ("pnw", PNW | {"base": "neumf"}),
    "pnw-cmn": ("pnw", PNW | PUBLISHED | {"base": "cmn", "neighbours": 3}),
    "tfpgm": ("tfpgm", {"factors": 3, "exposure_rank": 8}),
    "tfpgm-published": ("tfpgm", {"variant": "published"}),
    "mc-timesvd": ("mc-timesvd", {"factors": 3, "exposure_rank": 8, "clusters": 3}),
    "mc-timesvd-published": ("mc-timesvd", {"variant": "published", "factors": 3, "clusters": 2}),
}
SUBJECTS = [
    {},
    {"user_id": "U1"},
    {"user_id": "U2", "session": ["I3", "I40"]},
    {"session": ["I0", "I1", "?", "I99", "I2"]},
    {"history": [{"item_id": "I30", "rating": 5}, {"item_id": "I55", "rating": 1}]},
    {"attributes": {"club": "club1"}},
]
OPTIONS = [
    {},
    {"x": 1, "count": 50},
    {"mode": "novel", "count": 8},
    {"mode": "novel", "count": 3, "scoring": "personalized", "exclude_seen": "none"},
    {"x": -0.5, "scoring": "novelty", "pool": 40, "where": {"genre": ["genre0", "genre1"]}},
]


def made_up_shop():
    """A hundred items in four genres, of which the last item is retired, and users who each like one genre."""
    random, rows = np.random.default_rng(0), []
    appeal = 1 / np.arange(3, 28)
    for session in range(900):
        user = session % 120
        for click, rank in enumerate(random.choice(25, 4, replace=False, p=appeal / appeal.sum())):
            item = 25 * (user % 4 if random.random() < 0.9 else random.integers(4)) + rank
            rating = 1 + user % 2 + 2 * (item % 2) + random.integers(2)
            rows.append((f"S{session}", f"U{user}", f"I{item}", rating, 1_767_225_600 + 3600 * session + click))
    items = [(f"I{item}", f"Book {item}", f"genre{item // 25}", item % 10) for item in range(99)]
    users = [(f"U{user}", f"club{user % 4}", 20 + user % 40) for user in range(120)]
    return (
        pd.DataFrame(rows, columns=["session_id", "user_id", "item_id", "rating", "timestamp"]),
        pd.DataFrame(items, columns=["item_id", "name", "genre", "price"]),
        pd.DataFrame(users, columns=["user_id", "club", "age"]),
    )


def fill(store):
    events, items, users = made_up_shop()
    for model, (method, settings) in MODELS.items():
        backlist.train(events, method=method, model=model, store=store, items=items, users=users, settings=settings)
    # One model also gets a rollback, a canary and a block list.
    where = ["--store", str(store), "--model", "pnw"]
    for seed, label in ((1, "stable"), (2, "canary")):
        options = {"items": items, "settings": PNW | {"seed": seed}, "label": label}
        assert backlist.train(events, method="pnw", model="pnw", store=store, **options).label == label
    for arguments in (["rollback"], ["block", "I4", "I26"], ["unblock", "I4"]):
        app(["models", *arguments, *where], standalone_mode=False)


def answer(client, model, call, fields):
    response = getattr(client, call)(model, **fields)
    return {
        "ids": [item.id for item in response.items],
        "numbers": [[item.score, item.relevance, item.novelty, item.predicted_rating] for item in response.items],
        "facts": [response.model_version, response.source, response.x, list(response.unknown_item_ids)],
    }


def questions():
    for model in MODELS:
        for options in OPTIONS:
            yield from ((model, "recommend", subject | options) for subject in SUBJECTS)
            yield model, "similar_items", {"item_id": "I27"} | options
    yield "pnw", "recommend", {"user_id": "U1", "label": "canary"}


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    with TemporaryDirectory() as scratch:
        fill(store := Path(scratch, "store"))
        client = backlist.LocalClient(store)
        answers = [[*question, answer(client, *question)] for question in questions()]
        with tarfile.open(folder / "store.tar.xz", "w:xz") as archive:
            archive.add(store, "store")
    (folder / "answers.json.gz").write_bytes(gzip.compress(json.dumps(answers).encode()))
