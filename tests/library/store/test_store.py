import hashlib
import io
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from backlist.bundle.format import unpack
from backlist.errors import BundleError, InputError, NotFoundError, UnavailableError
from backlist.store import Store
from backlist.store.blobs import Blobs
from backlist.store.pruning import prune
from support import METHODS, save_copy


def folder_of(store, model, version=None):
    return Path(store.location, model, "versions", store.resolve(model, version))


@pytest.mark.parametrize("model", METHODS)
def test_bundles_hold_no_pickle_and_no_local_path(store, model):
    for file in folder_of(store, model).iterdir():
        assert file.suffix in (".json", ".npy", ".onnx", ".faiss")
        assert b"site-packages" not in file.read_bytes()
        if file.suffix == ".npy":
            assert np.load(file, allow_pickle=False).dtype != object


def test_an_object_array_is_refused_even_with_a_right_checksum(store):
    np.save(buffer := io.BytesIO(), np.array([{}]), allow_pickle=True)
    files = {file.name: file.read_bytes() for file in folder_of(store, "pnw").iterdir()}
    files["items.vectors.npy"] = buffer.getvalue()
    manifest = json.loads(files["manifest.json"])
    manifest["checksums"]["items.vectors.npy"] = hashlib.sha256(buffer.getvalue()).hexdigest()
    content = json.dumps(manifest).encode()
    version = f"v-{hashlib.sha256(content).hexdigest()[:8]}"
    with pytest.raises(BundleError, match="not a plain array"):
        unpack(content, lambda _, name, __: memoryview(files[name]), "pnw", version, False)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("index.serialized.faiss", lambda content: None, "missing"),
        ("items.vectors.npy", lambda content: content[:-4], "truncated or altered"),
        ("catalogue.ids.json", lambda content: content.replace(b"B0001", b"B000X"), "truncated or altered"),
        ("manifest.json", lambda content: content.replace(b'"pool": 30', b'"pool": 31'), "altered"),
        ("manifest.json", lambda content: content[:100], "damaged"),
        (
            "manifest.json",
            lambda content: re.sub(rb'"format_version": \d+', b'"format_version": 99', content),
            "format 99.*upgrade",
        ),
    ],
)
def test_a_damaged_version_is_named(own_store, name, damage, message):
    file = folder_of(own_store, "pnw") / name
    content = damage(file.read_bytes())
    file.write_bytes(content) if content else file.unlink()
    with pytest.raises(BundleError, match=message):
        own_store.load("pnw")


@pytest.mark.parametrize("name", ["../x", "a/b", "..", ".scratch", "", "/etc", "a\n", "x" * 101])
def test_no_name_escapes_the_store(store, name):
    for attempt in (lambda: store.load(name), lambda: store.manifest("pnw", name), lambda: store.label("pnw", name)):
        with pytest.raises(InputError, match="no valid"):
            attempt()


class Killed(BaseException):
    pass


def test_a_kill_at_any_step_of_publishing_leaves_a_store_that_loads(own_store, monkeypatch):
    first, saved, write = own_store.resolve("pnw"), None, own_store.blobs.write
    monkeypatch.setattr(own_store.blobs, "delete", lambda path: None)  # A killed process tidies nothing.
    for steps in range(100):
        allowed = iter(range(steps))

        def dying(path, content, allowed=allowed, **options):
            if next(allowed, None) is None:
                raise Killed
            write(path, content, **options)

        monkeypatch.setattr(own_store.blobs, "write", dying)
        try:
            own_store.promote("pnw", saved := save_copy(own_store, "pnw"))
            break
        except Killed:
            assert own_store.load("pnw").version in (first, saved)
            assert all(own_store.load("pnw", version) for version in own_store.versions("pnw"))
    assert steps > 10
    assert own_store.load("pnw").version != first


def test_a_failed_write_leaves_nothing_behind(own_store, monkeypatch):
    before, write = sorted(Path(own_store.location).rglob("*")), own_store.blobs.write

    def full_disk(path, content):
        if path.endswith("manifest.json"):
            raise UnavailableError("no space left")
        write(path, content)

    monkeypatch.setattr(own_store.blobs, "write", full_disk)
    with pytest.raises(UnavailableError):
        save_copy(own_store, "pnw")
    assert sorted(Path(own_store.location).rglob("*")) == before


def test_publishers_at_once_lose_no_version_and_no_block(own_store):
    def publish(number):
        store = Store(own_store.location)
        store.promote("pnw", version := save_copy(store, "pnw"))
        store.set_blocked("pnw", [str(number)], True)
        return version

    with ThreadPoolExecutor(6) as threads:
        versions = set(threads.map(publish, range(6)))
    assert len(versions) == 6
    assert versions < set(own_store.versions("pnw"))
    assert own_store.load("pnw").version in versions
    assert own_store.blocked("pnw") == set("012345")


@pytest.mark.parametrize("size", [0, 99, 100, 101, 300, 333])
def test_a_blob_of_several_chunks_is_read_whole(tmp_path, monkeypatch, size):
    monkeypatch.setattr("backlist.store.blobs._CHUNK", 100)
    blobs, content = Blobs(tmp_path), np.random.default_rng(0).bytes(size)
    blobs.write("blob", content)
    blobs.download("blob", tmp_path / "copy")
    assert bytes(blobs.read("blob")) == (tmp_path / "copy").read_bytes() == content


def test_rollbacks_walk_back_and_hold(own_store):
    versions = [own_store.resolve("pnw"), save_copy(own_store, "pnw"), save_copy(own_store, "pnw")]
    for version in versions:
        own_store.promote("pnw", version)
    assert [own_store.roll_back("pnw"), own_store.roll_back("pnw")] == [versions[1], versions[0]]
    assert own_store.label("pnw").held
    with pytest.raises(NotFoundError, match="no earlier"):
        own_store.roll_back("pnw")


def test_prune_spares_labelled_and_recently_labelled_versions(own_store):
    versions = [own_store.resolve("pnw"), *(save_copy(own_store, "pnw") for _ in range(5))]
    for version in versions[:4]:
        own_store.promote("pnw", version)
    own_store.promote("pnw", versions[4], "canary")
    for file in Path(own_store.location, "pnw/versions").rglob("*"):
        os.utime(file, (1e9, 1e9))
    assert prune(own_store, "pnw", 0, timedelta(hours=1)) == [versions[5]]
    assert set(prune(own_store, "pnw", 0, timedelta(0))) == set(versions[:2])
    assert set(own_store.versions("pnw")) == set(versions[2:5])
