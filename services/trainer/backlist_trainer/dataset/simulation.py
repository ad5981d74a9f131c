"""A made-up bookshop, for the demo and for tests: a few bestsellers on every shelf, and a long tail behind them."""

import csv
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

_SHELVES = {
    "Cooking": ["Bread", "Soups", "Noodles", "Pickles", "Pies", "Curries", "Salads", "Cheese"],
    "Gardening": ["Roses", "Ferns", "Orchards", "Herbs", "Ponds", "Cacti", "Hedges", "Bulbs"],
    "Travel": ["Peru", "Iceland", "Japan", "Sicily", "Kenya", "Nepal", "Wales", "Oman"],
    "Science": ["Comets", "Fossils", "Tides", "Atoms", "Fungi", "Glaciers", "Genes", "Magnets"],
}
TOPICS = [topic for topics in _SHELVES.values() for topic in topics]
_TITLES = [
    "{} Today",
    "All About {}",
    "Simply {}",
    "The Book of {}",
    "A Year of {}",
    "{} in Pictures",
    "Notes on {}",
    "Secret {}",
    "The Story of {}",
    "{} Revisited",
]
_EDITIONS = ["", " II", " III", " IV", " V", " VI"]
_START = 1_767_225_600  # The first second of 2026.
_DAYS = 60


@dataclass(frozen=True)
class Shop:
    """Holds the paths of a simulated shop's files."""

    events: Path
    items: Path


def simulate_shop(folder: Path, sessions: int = 12_000, seed: int = 0) -> Shop:
    """Writes an event log and an item file, in which visitors keep to their topics and go on to sequels."""
    random = np.random.default_rng(seed)
    topics = [(shelf, topic) for shelf, own in _SHELVES.items() for topic in own]
    titles = [title + edition for edition, title in product(_EDITIONS, _TITLES)]
    shop = Shop(folder / "events.csv", folder / "items.csv")
    with shop.items.open("w", newline="") as file:
        rows = (
            [f"B{number:04}", title.format(topic), shelf, topic]
            for number, ((shelf, topic), title) in enumerate(product(topics, titles))
        )
        csv.writer(file).writerows([["item_id", "name", "shelf", "topic"], *rows])

    appeal = 1 / np.arange(2, len(titles) + 2)
    appeal /= appeal.sum()
    per_shelf = len(topics) // len(_SHELVES)
    favourites = random.integers(len(topics), size=(max(sessions // 6, 1), 2))
    with shop.events.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["session_id", "user_id", "item_id", "timestamp"])
        for session, start in enumerate(np.sort(random.integers(_DAYS * 86_400, size=sessions)).tolist()):
            user = random.integers(len(favourites))
            topic, title = random.choice(favourites[user]), 0
            for click in range(1 + random.geometric(0.3)):
                chance = random.random()
                if click and chance < 0.15:  # A look along the same shelf.
                    topic = topic // per_shelf * per_shelf + random.integers(per_shelf)
                if click and chance > 0.7 and title + len(_TITLES) < len(titles):  # The next volume.
                    title += len(_TITLES)
                else:
                    title = random.choice(len(titles), p=appeal)
                writer.writerow(
                    [f"S{session}", f"U{user}", f"B{topic * len(titles) + title:04}", _START + start + 40 * click]
                )
    return shop
