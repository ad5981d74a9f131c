"""What `update` does with item files."""

import numpy as np
import pandas as pd
import pytest

import backlist
from backlist.errors import InputError
from backlist.v1.types_pb2 import FALLBACK
from support import METHODS, SESSION, command, ids


def topics(response):
    return [0 if item == "NEW" else int(item[1:]) // 60 for item in ids(response)]


@pytest.mark.parametrize("method", METHODS)
def test_a_new_item_works_in_every_role(copy, method):
    shop = copy(method)
    update = shop.update(changed_items=shop.books("NEW"))
    assert (update.label, update.added_items, update.retired_items) == ("stable", 1, 0)
    assert "NEW" in ids(shop.recommend(session=SESSION, count=60))
    assert "NEW" not in ids(shop.recommend(session=["B1500", "B1501", "B1502"], count=60))
    similar = backlist.LocalClient(shop.store.location).similar_items(method, "NEW", count=10)
    for response in (similar, shop.recommend(session=["NEW"], count=10), shop.recommend(history=["NEW"], count=10)):
        assert response.source != FALLBACK
        assert not response.unknown_item_ids
        assert topics(response).count(0) >= 7


def test_the_whole_catalogue_adds_changes_and_retires(copy):
    shop = copy()
    first = ids(shop.recommend(session=SESSION))[0]
    items = pd.concat([shop.items[shop.items.item_id != first], shop.books("NEW")])
    items.loc[items.item_id == "B0005", "price"] = 500
    update = shop.update(items=items)
    assert (update.added_items, update.retired_items, update.changed_rows) == (1, 1, 3)
    assert first not in ids(shop.recommend(session=SESSION, count=100))
    assert set(ids(shop.recommend(session=SESSION, where={"price": {"at_least": 500}}))) == {"NEW", "B0005"}
    assert not shop.recommend(session=[first]).unknown_item_ids
    assert not shop.update(items=items).is_new
    assert shop.update(items=shop.items).added_items == 1
    assert ids(shop.recommend(session=SESSION))[0] == first


def test_changed_rows_leave_other_columns_and_other_files_alone(copy):
    shop = copy()
    bundle = shop.update(changed_items=pd.DataFrame({"item_id": ["B0005", "B0006"], "price": [500, None]})).bundle
    assert ids(shop.recommend(session=SESSION, where={"price": {"at_least": 500}, "topic": "Bread"})) == ["B0005"]
    assert not shop.recommend(session=SESSION, allow=["B0006"], where={"price": {"at_least": 0}}).items
    assert bundle.catalogue.names == shop.trained.catalogue.names
    own = shop.store.blobs.under(f"pnw/versions/{bundle.version}")
    assert {name for name in own if not name.startswith("journal.")} == {"manifest.json", "catalogue.attributes.json"}


def test_an_item_without_usable_content_waits_for_its_events(copy, tmp_path):
    shop = copy()
    pd.DataFrame({"item_id": ["ODD"], "name": ["Zzyzx"], "price": [777]}).to_csv(tmp_path / "odd.csv", index=False)
    said = command("update", "--store", shop.store.location, "--model", "pnw", "--changed-items", tmp_path / "odd.csv")
    assert "1 listed items are not served until they have events: they share no word" in said.stdout
    assert shop.recommend(session=["ODD"]).unknown_item_ids == ["ODD"]
    shop.update(events=shop.later[:2].assign(item_id=["B0001", "ODD"]))
    assert ids(shop.recommend(session=SESSION, where={"price": "777"})) == ["ODD"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(lambda items: items[:1300], "cut off"), (lambda items: items.drop(columns="price"), "lacks the item attributes")],
)
def test_the_gate_refuses_a_broken_item_file_and_keeps_only_the_latest_refusal(copy, tmp_path, spoil, cause):
    shop = copy()
    assert shop.update(items=spoil(shop.items)).label is None
    spoil(shop.items).to_csv(tmp_path / "items.csv", index=False)
    said = command("update", "--store", tmp_path, "--model", "pnw", "--items", tmp_path / "items.csv", status=3)
    assert cause in said.stderr
    trained, refused = shop.store.versions("pnw")
    assert shop.store.resolve("pnw") == trained
    assert f"models promote {refused}" in said.stderr
    assert shop.store.verify("pnw", refused) is None


def test_a_wrong_or_empty_item_file_changes_nothing(copy):
    shop = copy()
    with pytest.raises(InputError, match="no item is left"):
        shop.update(items=pd.DataFrame({"item_id": ["x", "y"]}))
    with pytest.raises(InputError, match="'Price' would not change the attribute 'price'"):
        shop.update(changed_items=pd.DataFrame({"item_id": ["B0001"], "Price": [3]}))
    assert not shop.update(changed_items=shop.items[:0]).is_new
    with pytest.raises(InputError, match="nothing to update with"):
        shop.update()
    assert len(shop.store.versions("pnw")) == 1


@pytest.mark.parametrize("method", ["srgnn", "pnw"])
def test_a_flood_of_new_items_does_not_take_over_the_lists(copy, method):
    shop = copy(method)
    flood = pd.concat([shop.items.assign(item_id=f"N{edition}-" + shop.items.item_id) for edition in range(3)])
    shop.update(changed_items=flood)
    client = backlist.LocalClient(shop.store.location)
    listed = [item for user in shop.trained.users.ids[:200] for item in ids(client.recommend(method, user_id=user))]
    assert np.mean([item.startswith("N") for item in listed]) < 0.25
