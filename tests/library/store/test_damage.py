"""Damage to one small file stays local, is named, and can be repaired."""

import json
import threading
import time
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from prometheus_client import REGISTRY

from backlist import LocalClient
from backlist.errors import BundleError, NotFoundError
from backlist.serving.model_watcher import ModelWatcher
from backlist.store import Store
from backlist.store.pruning import prune
from backlist.store.repair import Repair
from support import DAMAGES, command, damage, drop_backups, eventually, save_copy


class Served(SimpleNamespace):
    def block(self, item_ids):
        self.blocked = item_ids


def start(store, *names):
    """What a server holds after its start."""
    models = ModelWatcher(Store(store.location), lambda bundle: Served(version=bundle.version), names)
    models.refresh(with_previous=False)
    return models


def serving(models, label=""):
    models.refresh()
    return models.resolve("pnw", label=label)[0]


def mend(store):
    return [found.mend() for found in list(Repair(store, "pnw").damage())]


@pytest.fixture
def versions(own_store):
    """Three versions that were stable in turn, and a canary."""
    made = [own_store.resolve("pnw"), *(save_copy(own_store, "pnw") for _ in range(3))]
    for version in made[1:3]:
        own_store.promote("pnw", version)
    own_store.promote("pnw", made[3], "canary", 0.5)
    own_store.set_blocked("pnw", ["a", "b", "last one"], True)
    return made


def block_file(store):
    return f"pnw/blocks/{next(iter(store.blobs.under('pnw/blocks')))}"


@pytest.mark.parametrize("how", DAMAGES)
@pytest.mark.parametrize("kind", ["stable", "canary", "block", "manifest", "mark"])
def test_one_damaged_file_stops_nothing_and_is_mended(own_store, versions, kind, how):
    path = {
        "stable": "pnw/labels/stable",
        "canary": "pnw/labels/canary",
        "block": block_file(own_store),
        "manifest": f"pnw/versions/{versions[0]}/manifest.json",
        "mark": f"pnw/labelled/{versions[2]}",
    }[kind]
    running, sound = start(own_store), own_store.blobs.find(path)
    damage(own_store, path, how)
    own_store.set_blocked("pnw", ["c"], True)
    for models in (running, start(own_store)):
        assert models.complete()
        assert (serving(models).version, serving(models, "canary").version) == (versions[2], versions[3])
        assert serving(models).blocked == {"a", "b", "last one", "c"}
    assert [path in found.problem for found in Repair(own_store, "pnw").damage()] == [True]
    assert len(mend(own_store)) == 1
    assert own_store.blobs.find(path) == sound

    damage(own_store, path, how)
    assert own_store.roll_back("pnw") == serving(running).version == versions[1]


def test_the_commands_name_the_damage_and_repair_it(own_store):
    where = ("--store", own_store.location)
    first, second = own_store.resolve("pnw"), save_copy(own_store, "pnw")
    own_store.promote("pnw", second)
    drop_backups(own_store, "pnw")
    damage(own_store, "pnw/labels/canary")
    running = start(own_store)
    assert REGISTRY.get_sample_value("backlist_damaged_files", {"model": "pnw"}) == 1

    listing = command("models", "list", "--json", *where)
    assert [row["labels"] for row in json.loads(listing.stdout)] == [[], ["stable"], ["stable"]]
    assert "pnw/labels/canary" in listing.stderr
    command("models", "block", "B0001", "--model=pnw", *where)
    command("models", "rollback", "--model=pnw", *where)
    assert (serving(running).version, serving(running).blocked) == (first, {"B0001"})

    assert "pnw/labels/canary" in command("models", "repair", "--dry-run", *where, status=1).stdout
    assert "removed" in command("models", "repair", *where).stdout
    assert command("models", "repair", *where).stdout == "pnw has no damage\nsrgnn has no damage\n"
    assert [name.partition("/")[2] for name in own_store.blobs.under("pnw/damaged")] == ["labels/canary"]
    assert own_store.blobs.find(f"pnw/backups/versions/{first}/manifest.json")
    running.refresh()
    assert REGISTRY.get_sample_value("backlist_damaged_files", {"model": "pnw"}) == 0


def test_a_lost_stable_label_is_never_guessed(own_store, versions):
    running = start(own_store)
    drop_backups(own_store, "pnw")
    damage(own_store, "pnw/labels/stable")
    own_store.set_blocked("pnw", ["c"], True)
    assert (serving(running).version, "c" in serving(running).blocked, running.complete()) == (versions[2], True, True)
    restarted = start(own_store)
    assert not restarted.complete()
    assert restarted.resolve("srgnn")
    for attempt in (
        lambda: own_store.label("pnw"),
        lambda: own_store.roll_back("pnw"),
        lambda: own_store.promote("pnw", versions[0], unless_held=True),
    ):
        with pytest.raises(BundleError, match="pnw/labels/stable"):
            attempt()
    assert "models promote" in command("models", "repair", "--store", own_store.location, status=1).stdout
    own_store.promote("pnw", versions[2])
    assert (serving(restarted).version, restarted.complete()) == (versions[2], True)


def test_the_only_version_that_was_ever_labelled_needs_no_backup(own_store):
    version, _ = own_store.resolve("pnw"), save_copy(own_store, "pnw")
    drop_backups(own_store, "pnw")
    damage(own_store, "pnw/labels/stable")
    assert serving(start(own_store)).version == version
    assert LocalClient(own_store.location).recommend("pnw", user_id="U1").model_version == version


def test_a_backup_from_before_the_last_move_is_not_trusted(own_store, versions):
    backup = Path(own_store.location, "pnw/backups/labels/stable")
    backup.rename(old := Path(own_store.location, ".old"))
    own_store.roll_back("pnw")
    old.rename(backup)
    damage(own_store, "pnw/labels/stable")
    assert "stable" not in own_store.labels("pnw")


def test_a_removed_label_does_not_come_back_from_its_backup(own_store, versions):
    own_store.remove_label("pnw", "canary")
    damage(own_store, "pnw/labels/canary")
    assert list(own_store.labels("pnw")) == ["stable"]
    own_store.remove_label("pnw", "canary")
    assert not own_store.has_label("pnw", "canary")


def test_a_block_without_a_backup_holds_on_a_running_server_even_after_a_repair(own_store, versions):
    running = start(own_store)
    drop_backups(own_store, "pnw")
    damage(own_store, block_file(own_store), "cut off")
    assert serving(running).blocked == {"a", "b", "last one"}
    assert serving(start(own_store)).blocked == {"a", "b"}
    assert "may be listed" in command("models", "blocked", "--store", own_store.location, "--model=pnw").stderr
    assert "2 of its ids" in mend(own_store)[0]
    assert serving(running).blocked == {"a", "b", "last one"}


def test_a_label_with_an_unknown_field_is_not_damaged(own_store):
    version = own_store.resolve("pnw")
    own_store.blobs.write("pnw/labels/stable", json.dumps({"version": version, "author": "x"}).encode())
    assert (own_store.label("pnw").version, mend(own_store)) == (version, [])


def test_a_manifest_without_a_backup_is_set_aside_unless_its_format_is_newer(own_store, versions):
    drop_backups(own_store, "pnw")
    damage(own_store, f"pnw/versions/{versions[0]}/manifest.json")
    own_store.blobs.write(f"pnw/versions/{versions[1]}/manifest.json", b'{"format_version": 99}')
    assert ["withdrawn" in done for done in mend(own_store)] == [True]
    assert set(own_store.versions("pnw")) == set(versions[1:])


def test_prune_deletes_nothing_while_a_label_is_damaged(own_store, versions):
    damage(own_store, "pnw/labels/canary")
    with pytest.raises(BundleError, match="pnw/labels/canary"):
        prune(own_store, "pnw", 0, timedelta(0))
    assert len(own_store.versions("pnw")) == 4
    mend(own_store)
    assert prune(own_store, "pnw", 0, timedelta(0)) == versions[:1]


def test_a_rollback_skips_damaged_versions_and_fails_if_none_is_sound(own_store, versions, caplog):
    for version in versions[:2]:
        damage(own_store, f"pnw/versions/{version}/items.vectors.npy", "cut off")
    with pytest.raises(BundleError, match="no sound earlier version"):
        own_store.roll_back("pnw")
    assert (own_store.resolve("pnw"), own_store.label("pnw").held) == (versions[2], False)
    own_store.promote("pnw", versions[1])
    own_store.promote("pnw", versions[3])
    assert own_store.roll_back("pnw") == versions[2]
    assert f"skipped a version: pnw/{versions[1]}" in caplog.text


def test_a_restart_never_serves_the_version_that_a_rollback_rejected(own_store, versions):
    own_store.roll_back("pnw")
    damage(own_store, f"pnw/versions/{versions[1]}/manifest.json")
    assert serving(start(own_store)).version == versions[0]


def test_readiness_waits_for_the_models_of_the_start_and_no_later_ones(own_store):
    assert not start(own_store, "pnw", "unborn").complete()
    running = start(own_store)
    damage(own_store, "later/labels/stable")
    running.refresh()
    assert running.complete()
    with pytest.raises(NotFoundError):
        running.resolve("later")
    restarted = start(own_store)
    assert not restarted.complete()
    own_store.remove_label("later", "stable")
    restarted.refresh()
    assert restarted.complete()


def test_a_stalled_look_at_the_store_stops_the_gauge_that_the_alert_reads(own_store):
    stalled, resumed, stopped = threading.Event(), threading.Event(), threading.Event()

    def build(bundle):
        stalled.set()
        resumed.wait(60)
        return Served()

    def checked():
        return REGISTRY.get_sample_value("backlist_store_checked_seconds")

    began, thread = time.time(), threading.Thread(target=ModelWatcher(own_store, build).watch, args=(0.01, stopped))
    thread.start()
    try:
        assert stalled.wait(60)
        during = time.time()
        assert began <= checked() <= during
        resumed.set()
        eventually(lambda: checked() > during)
    finally:
        resumed.set()
        stopped.set()
        thread.join()
