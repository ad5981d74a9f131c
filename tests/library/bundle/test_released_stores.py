"""What users stored with a release opens in every later one, and gives the same lists. `record.py` makes the files."""

import gzip
import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import backlist
from backlist.store import Store
from library.bundle.record import MODELS, PNW, answer, made_up_shop
from support import command

FORMATS = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def released(request, tmp_path):
    with tarfile.open(request.param / "store.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "store", json.loads(gzip.decompress((request.param / "answers.json.gz").read_bytes()))


@pytest.mark.parametrize("model", MODELS)
def test_it_gives_the_recorded_lists(released, model):
    store, answers = released
    client, own = backlist.LocalClient(store), [entry for entry in answers if entry[0] == model]
    assert len(own) >= 35
    for *question, recorded in own:
        given = answer(client, *question)
        assert (given["ids"], given["facts"]) == (recorded["ids"], recorded["facts"]), question
        np.testing.assert_allclose(given["numbers"], recorded["numbers"], rtol=2e-3, atol=1e-6)


def test_it_keeps_its_labels_and_blocks(released):
    listed = json.loads(command("models", "list", "--store", released[0], "--json").stdout)
    assert {row["model"] for row in listed if row["labels"] == ["stable"] and row["hit_rate"] > 0} == set(MODELS)
    own = [(row["labels"], row["held"]) for row in listed if row["model"] == "pnw"]
    assert own == [(["stable"], True), ([], False), (["canary"], False)]
    assert Store(released[0]).blocked("pnw") == {"I26"}


@pytest.mark.parametrize("model", MODELS)
def test_it_can_be_evaluated(released, model):
    figures = backlist.evaluate(made_up_shop()[0][-400:], store=released[0], model=model, exclude_seen="none")
    assert figures["results"]["item-knn"]["hit_rate"] > 0.3


def test_the_next_night_passes_the_gate(released):
    events, items, _ = made_up_shop()
    release = backlist.train(events, method="pnw", model="pnw-neumf", store=released[0], items=items, settings=PNW)
    assert (release.label, release.objections) == ("stable", [])


@pytest.mark.parametrize("model", MODELS)
def test_it_can_be_updated(released, model):
    Store(released[0]).release(model)
    events = made_up_shop()[0]
    visit = events[:2].assign(item_id=["I0", "NEW"], timestamp=events.timestamp.max() + 60, session_id="later")
    update = backlist.update(
        store=released[0], model=model, events=visit, changed_items=pd.DataFrame({"item_id": ["NEW"]})
    )
    assert (update.label, update.added_items) == ("stable", 1)
    response = backlist.LocalClient(released[0]).recommend(model, session=["I0"], allow=["NEW"])
    assert [item.id for item in response.items] == ["NEW"]
