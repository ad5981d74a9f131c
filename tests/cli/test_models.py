import json

import backlist
from backlist import LocalClient
from backlist.store import Store
from support import command, damage, ids, save_copy


def test_the_models_commands(own_store):
    where = ("--store", own_store.location, "--model", "pnw")
    first, second = own_store.resolve("pnw"), save_copy(own_store, "pnw")
    command("models", "promote", second, "--label", "canary", "--share", 0.3, *where)
    assert own_store.label("pnw", "canary").share == 0.3
    command("models", "promote", *where)
    assert {name: label.version for name, label in own_store.labels("pnw").items()} == {"stable": second}
    command("models", "rollback", *where)
    listed = {
        row["version"]: (row["labels"], row["held"])
        for row in json.loads(command("models", "list", "--json", *where).stdout)
    }
    assert listed == {first: (["stable"], True), second: ([], False)}
    command("models", "release", *where)
    table = command("models", "list", *where).stdout
    assert "held" not in table
    assert "Events found@20" in table
    assert json.loads(command("models", "show", *where).stdout)["version"] == first
    assert command("models", "prune", "--keep", 0, *where).stdout == "pnw has nothing to delete\n"

    best = ids(LocalClient(own_store.location).recommend("pnw", user_id="U1"))[0]
    assert "does not know typo" in command("models", "block", best, "typo", *where).stderr
    command("models", "unblock", "typo", *where)
    assert command("models", "blocked", *where).stdout.split() == [best]
    assert best not in ids(LocalClient(own_store.location).recommend("pnw", user_id="U1"))


def test_a_block_can_apply_to_every_model(own_store):
    store = ("--store", own_store.location)
    command("models", "block", "B0001", "--all-models", *store)
    command("models", "block", "B0002", "--model", "pnw", *store)
    client = backlist.LocalClient(own_store.location)
    listed = [ids(client.recommend(model, allow=["B0001", "B0002"])) for model in own_store.models()]
    assert listed == [[], ["B0002"]]
    assert "add --all-models" in command("models", "unblock", "B0001", "--model", "pnw", *store).stderr
    (change,) = own_store.blobs.under("_all/blocks")
    damage(own_store, f"_all/blocks/{change}")
    assert "restored from its backup" in command("models", "repair", *store).stdout
    assert command("models", "blocked", "--all-models", *store).stdout.split() == ["B0001"]
    command("models", "unblock", "B0001", "--all-models", *store)
    assert Store(own_store.location).blocked("pnw") == {"B0002"}
