import shutil

import pandas as pd
import pytest

import backlist
from backlist.store import Store


class Shop:
    """A copy of one model of the shop, with its files as data frames."""

    def __init__(self, folder, store, model, location):
        shutil.copytree(f"{store.location}/{model}", location / model)
        self.store, self.model = Store(location), model
        self.items, self.trained_on, self.later = (
            pd.read_csv(folder / f"{name}.csv") for name in ("items", "train", "test")
        )
        self.later = self.later[self.later.timestamp > self.trained_on.timestamp.max()]
        self.trained = self.store.load(model)

    def update(self, **given):
        return backlist.update(store=self.store.location, model=self.model, **given)

    def recommend(self, **request):
        return backlist.LocalClient(self.store.location).recommend(self.model, **request)

    def books(self, *item_ids, topic="Bread", shelf="Cooking"):
        return pd.DataFrame(
            {"item_id": item_ids, "name": f"More {topic}", "shelf": shelf, "topic": topic, "price": 500}
        )


@pytest.fixture
def copy(shop, store, tmp_path):
    return lambda model="pnw": Shop(shop, store, model, tmp_path)
