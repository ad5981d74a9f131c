import json
import stat
from pathlib import Path

import pandas as pd
import pytest

import backlist
from backlist.errors import BundleError, InputError, NotFoundError
from backlist.serving.model_watcher import ModelWatcher
from backlist.store.repair import Repair
from backlist.v1.types_pb2 import Subject
from backlist_cli.processes import running
from backlist_local.placements import set_placement
from backlist_local.version import load_version
from support import SESSION, command, damage, drop_backups, eventually, ids

CHEAP = {"conditions": [{"attribute": "price", "at_most": 50}]}
HOME = {"count": 6, "novelty": {"x": 0.5}, "filter": CHEAP, "rules": {"caps": [{"attribute": "topic", "at_most": 2}]}}


def place(store, name="home", **settings):
    set_placement(store, "pnw", name, json.dumps(settings or HOME).encode())


def test_a_server_follows_placements_as_the_commands_change_them(own_store, catalogue):
    where = ("--store", own_store.location, "--model=pnw")
    command("placement", "set", "home", json.dumps(HOME), *where)
    assert json.loads(command("placement", "list", *where).stdout) == {"home": HOME}
    with (
        running("serve", *where[:2], "--models=pnw", "--poll-seconds=0.05") as server,
        backlist.Client(server.address) as client,
    ):
        query = client.encode("pnw", session=SESSION, placement="home")
        responses = (
            client.recommend("pnw", session=SESSION, placement="home"),
            client.rank("pnw", query, placement="home"),
        )
        for response in (*responses, client.similar_items("pnw", "B0000", placement="home")):
            shown = catalogue.loc[ids(response)]
            assert (len(shown), response.x, shown.topic.value_counts().max()) == (6, 0.5, 2)
            assert shown.price.max() <= 50
        place(own_store, count=3)
        eventually(lambda: len(client.recommend("pnw", placement="home").items) == 3)
        with pytest.raises(NotFoundError, match="no placement 'cart'; it has: home"):
            client.recommend("pnw", placement="cart")
    command("placement", "remove", "home", *where)
    assert own_store.placements.read("pnw").whole() == {}


def test_a_request_overrides_single_values_and_can_only_narrow_the_filter(own_store):
    allowed = {"allow_item_ids": ["B0003", "B0004", "B0005", "B0099"], **CHEAP}
    place(own_store, **HOME | {"filter": allowed, "rules": {"pins": [{"item_id": "B0003", "position": 1}]}})
    client = backlist.LocalClient(own_store.location)

    def ask(**fields):
        return client.recommend("pnw", session=SESSION, placement="home", **fields)

    assert (ids(ask(count=1)), ask(x=1).x) == (["B0003"], 1)
    assert ids(ask(count=1, rules={"pins": [{"item_id": "B0005", "position": 1}]})) == ["B0005"]
    assert ids(ask(allow=["B0004", "B0006", "B0099"])) == ["B0004"]
    assert ids(ask(allow=["B0006"])) == []
    assert ids(ask(where={"price": {"at_least": 5}})) == ["B0005"]


@pytest.mark.parametrize(
    "content", [b"{", b"7", b"\xff", b'{"cuont": 1}', b'{"count": 2000}', b'{"details": {"attributes": ["x"]}}']
)
def test_a_placement_that_could_not_be_served_is_not_stored(own_store, content):
    with pytest.raises(InputError):
        set_placement(own_store, "pnw", "home", content)
    assert own_store.placements.read("pnw").whole() == {}


def test_a_damaged_file_takes_no_placement_away(own_store):
    place(own_store)
    path, models = own_store.placements.path("pnw"), ModelWatcher(own_store, load_version, ("pnw",))
    assert not Path(own_store.location, path).stat().st_mode & stat.S_IROTH
    damage(own_store, path, "cut off")
    models.refresh()
    assert [own.mend().split(";")[0] for own in Repair(own_store, "pnw").damage()] == ["restored from its backup"]
    drop_backups(own_store, "pnw")
    damage(own_store, path)
    models.refresh()
    assert models.route("pnw", "", "", "home", Subject()).defaults.count == 6
    with pytest.raises(BundleError, match="models repair"):
        place(own_store, "cart")


def test_export_and_evaluate_take_a_placement(own_store, shop, catalogue, tmp_path):
    details = {"names": True, "attributes": ["shelf"], "reasons": True}
    place(own_store, **HOME, details=details)
    where = {"store": own_store.location, "model": "pnw", "placement": "home"}
    backlist.export(tmp_path / "lists.csv", **where)
    rows = pd.read_csv(tmp_path / "lists.csv").query("user_id == 'U1'")
    served = backlist.LocalClient(own_store.location).recommend("pnw", user_id="U1", placement="home")
    assert list(rows.item_id) == ids(served)
    assert list(rows.reason_item_id.fillna("")) == [item.reasons[0].item_id for item in served.items]
    assert rows[["name", "shelf"]].values.tolist() == catalogue.loc[rows.item_id, ["name", "shelf"]].values.tolist()
    figures = backlist.evaluate(shop / "test.csv", x=0.5, report=tmp_path / "report.html", **where)
    assert figures["count"] == 6
    assert 0 < figures["results"]["placement home"]["hit_rate"] < 0.8 * figures["results"]["x=0.5"]["hit_rate"]
    assert "PLACEMENT HOME" in (tmp_path / "report.html").read_text()
