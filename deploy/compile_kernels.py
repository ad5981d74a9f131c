"""Trains and serves a small model of each method, so that numba compiles every kernel that an image will need."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import backlist
from backlist_cli.processes import running
from backlist_trainer.dataset.simulation import simulate_shop

SETTINGS = {"srgnn": {"epochs": 2}, "pnw": {"epochs": 2}, "tfpgm": {}, "mc-timesvd": {"clusters": 8}}
SESSION = ["B0000", "B0001", "B0002"]


def add_ratings(events: Path) -> None:
    """Gives each event a rating, which two of the methods need."""
    header, *rows = csv.reader(events.read_text().splitlines())
    with events.open("w", newline="") as file:
        csv.writer(file).writerows([[*header, "rating"], *([*row, 2 + int(row[2][1:]) % 4] for row in rows)])


def ask(address: str) -> None:
    """Makes the calls whose kernels a server's own warm-up does not reach."""
    with backlist.Client(address, timeout=120) as client:
        for model in SETTINGS:
            client.recommend(model, user_id="U1", session=SESSION, where={"shelf": "Cooking"}, exclude=SESSION)
            client.recommend(model, history=SESSION, scoring="personalized", exclude_seen="none")
            client.similar_items(model, SESSION[0])
            client.batch_recommend([backlist.recommend_request(model, session=SESSION)] * 200)


with TemporaryDirectory() as folder:
    shop, store = simulate_shop(Path(folder), sessions=6000), f"{folder}/store"
    add_ratings(shop.events)
    for method, settings in SETTINGS.items():
        backlist.train(shop.events, items=shop.items, method=method, store=store, model=method, settings=settings)
        backlist.update(store=store, model=method, events=shop.events, items=shop.items)
    with running("serve", "--store", store) as server:
        ask(server.address)
    with (
        running("encoder", "--store", store) as encoder,
        running("ranker", "--store", store, "--encoder", encoder.address) as ranker,
    ):
        ask(ranker.address)
