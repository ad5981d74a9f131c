import gc
import json
import shutil
import weakref
from pathlib import Path

import psutil
import pytest

from backlist import Client, LocalClient, recommend_request
from backlist.errors import VersionNotLoadedError
from backlist.serving.model_watcher import ModelWatcher
from backlist.v1.types_pb2 import Source
from backlist_cli.processes import running
from backlist_local.version import load_version
from support import (
    NOT_SERVING,
    SERVING,
    SESSION,
    damage,
    drop_backups,
    eventually,
    ids,
    metric,
    probe,
    save_copy,
    steady_load,
)


@pytest.fixture
def watched(own_store):
    arguments = ("--store", own_store.location, "--poll-seconds=0.05", "--keep-seconds=0", "--metrics-port=0")
    with (
        running("serve", *arguments, "--impression-log", f"{own_store.location}/.impressions") as server,
        Client(server.address) as client,
    ):
        yield server, client


def stable_version(client):
    return client.recommend("srgnn").model_version


def test_twenty_releases_under_load_fail_no_call_and_mix_no_versions(own_store):
    versions = [
        own_store.resolve("srgnn"),
        *(save_copy(own_store, "srgnn", scrambled=number % 2 == 0) for number in range(14)),
    ]
    local = LocalClient(own_store.location)
    expected = {version: ids(local.recommend("srgnn", session=SESSION, version=version)) for version in versions}
    assert expected[versions[0]] != expected[versions[1]]
    where = ("--store", own_store.location, "--models=srgnn", "--keep-seconds=2")
    with (
        running("encoder", *where, "--poll-seconds=0.35") as encoder,
        running("ranker", *where, "--poll-seconds=0.1", "--encoder", encoder.address) as ranker,
        Client(ranker.address) as client,
    ):
        with steady_load(lambda: client.recommend("srgnn", session=SESSION)) as outcomes:
            processes = [psutil.Process(service.process.pid) for service in (encoder, ranker)]
            before, waiting = [process.memory_info().rss for process in processes], iter(versions[1:])
            for step in range(20):
                own_store.roll_back("srgnn") if step % 3 == 2 else own_store.promote("srgnn", next(waiting))
                eventually(lambda: getattr(outcomes[-1], "model_version", None) == own_store.resolve("srgnn"))
        assert [
            outcome for outcome in outcomes if isinstance(outcome, Exception) or outcome.source != Source.MODEL
        ] == []
        assert all(ids(outcome) == expected[outcome.model_version] for outcome in outcomes)
        eventually(lambda: len(client.list_models()) == 2)
        eventually(
            lambda: all(process.memory_info().rss < 1.1 * size for process, size in zip(processes, before, strict=True))
        )


def test_a_query_outlives_one_release_and_is_refused_after_two(own_store, watched):
    _, client = watched
    query = client.encode("srgnn", session=SESSION)
    expected = ids(client.rank("srgnn", query))

    def release():
        own_store.promote("srgnn", version := save_copy(own_store, "srgnn", scrambled=True))
        eventually(lambda: stable_version(client) == version)

    release()
    assert ids(client.rank("srgnn", query)) == expected
    release()
    with pytest.raises(VersionNotLoadedError):
        client.rank("srgnn", query)


def test_a_damaged_release_or_a_lost_store_leaves_the_current_version_serving(own_store, watched):
    server, client = watched
    current, damages = (
        stable_version(client),
        {"items.vectors.npy": b"\x93NUMPY", "manifest.json": b'{"format_version": 99}'},
    )
    versions = [save_copy(own_store, "srgnn") for _ in damages]
    for count, (version, (name, content)) in enumerate(zip(versions, damages.items(), strict=True), 1):
        Path(own_store.location, "srgnn/versions", version, name).write_bytes(content)
        Path(own_store.location, "srgnn/labels/stable").write_text(json.dumps({"version": version}))
        eventually(lambda version=version: any(f"cannot load srgnn/{version}" in line for line in server.log))
        assert metric(server, "backlist_load_failures_total", model="srgnn") >= count
        assert stable_version(client) == current
    before = metric(server, "backlist_store_failures_total")
    shutil.rmtree(own_store.location)
    eventually(lambda: metric(server, "backlist_store_failures_total") > before + 2)
    assert client.recommend("srgnn", session=SESSION).model_version == current


def test_a_canary_gets_its_share_and_keeps_its_subjects(own_store, watched):
    server, client = watched
    own_store.promote("srgnn", canary := save_copy(own_store, "srgnn"), "canary", 0.25)
    eventually(lambda: metric(server, "backlist_model_version", label="canary", version=canary))

    def served(session):
        return client.batch_recommend(
            recommend_request("srgnn", visitor_id=f"v{number}", session=session) for number in range(800)
        )

    first, again = served(SESSION[:1]), served(SESSION[::-1])
    assert [one.model_version for one in first] == [one.model_version for one in again]
    on_canary = sum(one.model_version == canary for one in first)
    assert 160 < on_canary < 240
    assert metric(server, "backlist_lists_total", version=canary) == 2 * on_canary
    impressions = Path(own_store.location, ".impressions").read_text()
    logged = {
        entry["request_id"]: (entry["version"], entry["items"]) for entry in map(json.loads, impressions.splitlines())
    }
    assert all(logged[one.request_id] == (one.model_version, ids(one)) for one in first)
    assert '"v1"' not in impressions
    own_store.remove_label("srgnn", "canary")
    eventually(lambda: canary not in {one.model_version for one in served([])})


def test_a_block_reaches_every_path_and_survives_releases(own_store, watched):
    _, client = watched

    def lists():
        query = client.encode("srgnn", session=SESSION)
        responses = [
            client.recommend("srgnn", session=SESSION),
            client.recommend("srgnn"),
            client.similar_items("srgnn", "B0000"),
            client.rank("srgnn", query),
        ]
        return list(map(ids, responses))

    blocked = {item for listed in lists() for item in listed[:3]}
    own_store.set_blocked("srgnn", blocked, True)
    eventually(lambda: not any(blocked.intersection(listed) for listed in lists()))
    for move in (
        lambda: own_store.promote("srgnn", save_copy(own_store, "srgnn")),
        lambda: own_store.roll_back("srgnn"),
    ):
        move()
        eventually(lambda: stable_version(client) == own_store.resolve("srgnn"))
        assert all(len(listed) == 20 and blocked.isdisjoint(listed) for listed in lists())
    assert ids(client.recommend("srgnn", session=SESSION, allow=blocked)) == []
    own_store.set_blocked("srgnn", blocked, False)
    eventually(lambda: blocked.intersection(lists()[0]))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_server_that_lacks_a_model_serves_the_rest_and_is_not_ready_until_it_is_mended(own_store, workers):
    own_store.promote("pnw", version := save_copy(own_store, "pnw"))
    drop_backups(own_store, "pnw")
    damage(own_store, "pnw/labels/stable")
    arguments = ("--store", own_store.location, f"--workers={workers}", "--poll-seconds=0.05", "--health-port=0")
    with running("serve", *arguments) as server, Client(server.address) as client:
        assert client.recommend("srgnn", session=SESSION).source == Source.MODEL
        assert probe(server) == NOT_SERVING
        assert any("pnw/labels/stable" in line for line in server.log)
        own_store.promote("pnw", version)
        eventually(lambda: probe(server) == SERVING)
        assert client.recommend("pnw", user_id="U1").model_version == version


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_an_unloaded_version_is_freed_and_garbage_is_collected_only_if_that_takes_it(
    own_store, monkeypatch, in_a_cycle
):
    watcher, collections, collect = ModelWatcher(own_store, load_version, ("pnw",), keep_seconds=0), [], gc.collect
    monkeypatch.setattr(gc, "collect", lambda: collections.append(collect()))
    watcher.refresh()
    (first,) = watcher.resolve("pnw")
    bundle = weakref.ref(first.ranker.bundle)
    gc.disable()
    try:
        if in_a_cycle:
            first.itself = first
        del first
        for _ in range(2):
            own_store.promote("pnw", save_copy(own_store, "pnw"))
            watcher.refresh()
        assert (bundle(), len(collections)) == (None, in_a_cycle)
    finally:
        gc.enable()
