"""Updates beside rollbacks, pruning, servers, each other and training runs."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

import backlist
from backlist.serving.model_watcher import ModelWatcher
from backlist.store import Store
from backlist.store.experimenting import ArmPlan, start_experiment
from backlist.store.pruning import prune
from backlist.v1.types_pb2 import FALLBACK
from backlist_cli.processes import running
from backlist_encoder.encoder import Encoder
from support import QUICK, SESSION, eventually, ids, save_copy, scrape, steady_load


def price(item_id, value):
    return pd.DataFrame({"item_id": [item_id], "price": [value]})


def size(store):
    return sum(file.stat().st_size for file in Path(store.location).rglob("*") if file.is_file())


def test_many_updates_neither_fill_the_store_nor_hide_the_trained_version(copy):
    shop, sizes = copy(), []
    for step in range(25):
        shop.update(changed_items=shop.books(f"NEW{step}") if step % 3 == 0 else price("B0005", 200 + step))
        sizes.append(size(shop.store))
        assert len(versions := shop.store.versions("pnw")) <= 4
    assert sizes[-1] < 1.1 * sizes[6]
    assert not any(shop.store.verify("pnw", version) for version in versions)
    assert [shop.store.roll_back("pnw") for _ in range(3)] == versions[-2::-1]
    assert versions[0] == shop.trained.version


def test_prune_keeps_what_the_versions_that_stay_share(copy):
    shop = copy()
    first = shop.update(changed_items=shop.books("NEW")).bundle.version
    for step in range(2):
        last = shop.update(changed_items=price("B0005", 200 + step)).bundle.version
    assert first in shop.store.manifest("pnw", last).shared.values()
    assert prune(shop.store, "pnw", 0, timedelta(0)) == [first]
    assert not any(shop.store.verify("pnw", version) for version in shop.store.versions("pnw"))
    assert shop.update(changed_items=price("B0005", 1)).label == "stable"
    assert ids(shop.recommend(session=SESSION, allow=["NEW"])) == ["NEW"]


def test_a_hold_stops_updates_and_a_canary_is_updated_apart(copy):
    shop = copy()
    shop.update(changed_items=shop.books("ONE"))
    shop.store.roll_back("pnw")
    held = shop.update(changed_items=shop.books("TWO"))
    assert (held.label, shop.store.resolve("pnw")) == (None, shop.trained.version)
    assert "rollback holds" in held.objections[0]
    shop.store.promote("pnw", shop.trained.version, "canary", 0.3)
    canary = shop.update(changed_items=shop.books("THREE"), label="canary").bundle.version
    labels = shop.store.labels("pnw")
    assert (labels["canary"].version, labels["canary"].share, labels["stable"].held) == (canary, 0.3, True)


def test_the_canary_and_running_arms_retire_what_stable_does(copy):
    shop = copy()
    shop.store.promote("pnw", save_copy(shop.store, "pnw"), "canary")
    shop.store.promote("pnw", shop.trained.version, "archive")
    arms = [ArmPlan("control"), ArmPlan("other", version=save_copy(shop.store, "pnw"))]
    start_experiment(shop.store, "pnw", "trial", arms)
    assert shop.update(items=shop.items[shop.items.item_id != "B0005"]).left_behind == {}
    listed = {
        label: ids(shop.recommend(session=SESSION, allow=["B0005"], label=label)) for label in shop.store.labels("pnw")
    }
    assert listed == {"stable": [], "canary": [], "trial.other": [], "archive": ["B0005"]}


def test_a_damaged_canary_is_named_and_does_not_stop_the_update(copy):
    shop = copy()
    shop.store.promote("pnw", canary := save_copy(shop.store, "pnw"), "canary")
    Path(shop.store.location, "pnw/versions", canary, "items.vectors.npy").write_bytes(b"")
    update = shop.update(changed_items=shop.books("NEW"))
    assert "truncated" in update.left_behind["canary"]
    assert ids(shop.recommend(session=SESSION, allow=["NEW"], label="stable")) == ["NEW"]


def test_updates_at_once_lose_nothing(copy):
    shop, new = copy(), [f"NEW{number}" for number in range(5)]
    events = np.array_split(np.arange(len(shop.later)), len(new))
    with ThreadPoolExecutor(len(new)) as threads:
        list(
            threads.map(
                lambda item, rows: shop.update(changed_items=shop.books(item), events=shop.later.iloc[rows]),
                new,
                events,
            )
        )
    assert set(ids(shop.recommend(session=SESSION, allow=new))) == set(new)
    assert len(shop.store.load("pnw").journal.keys) == len(shop.later)


def test_a_training_run_keeps_the_updates_that_came_meanwhile_and_no_older_row(copy):
    shop = copy()
    shop.update(changed_items=price("B0004", 444), events=shop.later[:300])
    log = pd.concat([shop.trained_on, shop.later[shop.later.timestamp <= shop.later.timestamp[:300].max()]])

    def meanwhile(_):
        shop.update(changed_items=pd.concat([shop.books("NEW"), shop.books("B0005")]), events=shop.later[300:])

    where = {"store": shop.store.location, "model": "pnw"}
    release = backlist.train(log, items=shop.items, settings=QUICK["pnw"], on_read=meanwhile, **where)
    stable = shop.store.load("pnw")
    assert (release.labelled, stable.trained_version) == (stable.version, release.trained.bundle.version)
    assert set(ids(shop.recommend(session=SESSION, where={"price": {"at_least": 400}}))) == {"NEW", "B0005"}
    assert stable.catalogue.clicks.sum() == shop.trained.catalogue.clicks.sum() + len(shop.later)


def test_a_server_holds_what_two_versions_share_once(copy):
    shop = copy("srgnn")
    watcher = ModelWatcher(Store(shop.store.location), Encoder)
    watcher.refresh()
    shop.update(changed_items=price("B0005", 500))
    watcher.refresh()
    after, before = (encoder.bundle for encoder in watcher.resolve("srgnn"))
    assert after.catalogue.attributes != before.catalogue.attributes
    assert all(getattr(after, part) is getattr(before, part) for part in ("items", "index", "embedder", "users"))
    assert after.catalogue.clicks is before.catalogue.clicks


def test_split_services_follow_updates_under_load(copy):
    shop, added_by = copy("srgnn"), {}
    where = ("--store", shop.store.location, "--poll-seconds=0.05", "--keep-seconds=1")
    with (
        running("encoder", *where) as encoder,
        running("ranker", *where, "--encoder", encoder.address, "--metrics-port=0") as ranker,
        backlist.Client(ranker.address) as client,
    ):
        with steady_load(
            lambda: client.recommend("srgnn", session=SESSION, where={"topic": "Bread"}, count=100)
        ) as answers:
            for step in range(5):
                version = shop.update(changed_items=shop.books(f"NEW{step}")).bundle.version
                added_by[version] = {f"NEW{earlier}" for earlier in range(step + 1)}
                eventually(lambda version=version: answers[-1].model_version == version)
        counted = {one.labels["version"] for one in scrape(ranker) if one.name == "backlist_lists_total"}
    assert counted == {shop.trained.version}
    for answer in answers:
        assert answer.source != FALLBACK
        assert {item for item in ids(answer) if item.startswith("NEW")} == added_by.get(answer.model_version, set())
