"""A bundle whose checksums are right, but whose parts do not fit together, is refused before a kernel reads it."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest

from backlist import LocalClient
from backlist.bundle.format import MANIFEST_FILE, pack, parse_manifest, unpack
from backlist.bundle.parts import ItemNeighbours
from backlist.core.arrays import Ragged
from backlist.errors import BundleError
from backlist.store import Store
from support import METHODS


def reloaded(bundle):
    version, files = pack(bundle)
    return unpack(files[MANIFEST_FILE], lambda _, name, __: memoryview(files[name]), "shop", version, to_serve=False)


@pytest.mark.parametrize("method", METHODS)
def test_a_bundle_comes_back_as_it_was_saved(store, method):
    bundle = store.load(method)
    assert pack(reloaded(bundle)) == pack(bundle)
    assert pack(bundle)[0] == bundle.version


@pytest.mark.parametrize("method", METHODS)
def test_every_array_that_lost_a_row_is_refused(store, method):
    bundle, refused = store.load(method), 0
    for name, part in bundle.named():
        for field, value in list(vars(part).items()):
            if isinstance(value, np.ndarray) and len(value) and name != "index":
                with pytest.raises(BundleError, match="cannot be used"):
                    reloaded(replace(bundle, **{name: replace(part, **{field: value[:-1]})}))
                refused += 1
    assert refused >= 9


@pytest.mark.parametrize(
    ("name", "field", "change", "message"),
    [
        ("items", "vectors", lambda vectors: vectors.astype(np.float64), "items.vectors is not float32"),
        ("items", "vectors", lambda vectors: vectors[:, :-1], "dimensions, where the rest"),
        ("users", "seen", lambda seen: Ragged(seen.values + 10**6, seen.offsets), "users.seen has row numbers outside"),
        ("users", "seen", lambda seen: Ragged(-seen.values, seen.offsets), "users.seen has row numbers outside"),
        ("users", "seen", lambda seen: Ragged(seen.values[:-1], seen.offsets), "users.seen has offsets"),
        ("baseline", "items", lambda items: items + 10**6, "baseline.items has row numbers outside"),
        ("catalogue", "ids", lambda ids: [ids[0], *ids[:-1]], "an id twice"),
        ("catalogue", "ids", lambda ids: [7, *ids[1:]], "valid string"),
        ("catalogue", "attributes", lambda _: {"shelf": {"Travel": [10**6]}}, "row numbers outside.*'shelf'"),
        ("catalogue", "clicks", lambda _: None, "catalogue.clicks is missing"),
        ("index", "rows", lambda rows: rows[:-1], "its index is not of its live items"),
    ],
)
def test_a_part_that_does_not_fit_is_named(store, tmp_path, name, field, change, message):
    bundle, own = store.load("tfpgm"), Store(tmp_path)
    part = getattr(bundle, name)
    version = own.save("shop", replace(bundle, **{name: replace(part, **{field: change(getattr(part, field))})}))
    with pytest.raises(BundleError, match=message):
        own.load("shop", version), LocalClient(tmp_path).recommend("shop", version=version)


@pytest.mark.parametrize("name", ["ratings", "clusters", "graph_filter", "user_vectors", "catalogue", "index"])
def test_a_missing_part_is_refused(store, name):
    with pytest.raises(BundleError, match="cannot be used"):
        reloaded(replace(store.load("mc-timesvd"), **{name: None}))


def test_a_part_of_an_unknown_kind_asks_for_an_upgrade(store):
    bundle = store.load("pnw")
    bundle.embedder.KIND = "transformer"
    with pytest.raises(BundleError, match=r"kind 'transformer'.*upgrade"):
        reloaded(bundle)


def test_a_manifest_with_unknown_fields_is_not_damaged(store):
    fields = json.loads(pack(store.load("pnw"))[1][MANIFEST_FILE])
    content = json.dumps(fields | {"author": "cron", "ranking": fields["ranking"] | {"tempo": 2}}).encode()
    manifest = parse_manifest(content, "pnw", f"20270101-000000-{hashlib.sha256(content).hexdigest()[:8]}")
    assert manifest == store.load("pnw").manifest


def test_selecting_items_renumbers_a_table_of_neighbours():
    neighbours = ItemNeighbours(items=np.array([[2], [0], [0]], np.int32), similarities=np.array([[0.1], [0.2], [0.3]]))
    selected = neighbours.select("items", np.array([2, 0]), 3)
    assert (selected.items.tolist(), selected.similarities.tolist()) == ([[1], [0]], [[0.3], [0.1]])
