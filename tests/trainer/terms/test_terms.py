from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import backlist
from backlist.v1.types_pb2 import Subject
from backlist_encoder.encoder import Encoder
from backlist_trainer.fitting.neighbours import fit_neighbours
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.terms.content import fit_content
from backlist_trainer.terms.weights import Weights
from support import METHODS, QUICK, SESSION, ids, indexed


def dense(rows, values, width):
    table = np.zeros((len(rows), width))
    table[rows.row_of_value, rows.values] = values
    return table


def test_content_compares_words_and_categories_but_no_numbers(store):
    names = ["Red Wine", "red wine glass", "Wine, red", "绿茶", "绿茶杯", None]
    attributes = {"price": {"5": [0, 3], "7": [1, 2, 4, 5]}, "shelf": {"Kitchen": [1, 5]}}
    six = {"ids": list("abcdef"), "clicks": np.array([0, 1, 3, 30, 30, 30])}
    term = fit_content(replace(store.load("pnw").catalogue, **six, names=names, attributes=attributes))
    assert term.scales[:3] == pytest.approx(2 * term.scales[3:], rel=0.01)
    vectors = dense(term.tokens, term.values, term.vocabulary_size)
    cosines = vectors @ vectors.T
    assert cosines.diagonal() == pytest.approx(1)
    assert cosines[0, 2] > cosines[1, 2] > 0 == cosines[0, 3]
    assert min(cosines[3, 4], cosines[1, 5]) > 0
    assert fit_content(replace(store.load("pnw").catalogue, names=None, attributes={})) is None


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("x", [1, 0.1])
def test_a_pool_holds_the_best_sums_of_the_terms(store, method, x):
    bundle = replace(store.load(method), neighbour_term=None, content_term=None, popularity_term=None)
    catalogue, count, unit = bundle.catalogue, len(bundle.catalogue), bundle.manifest.ranking.temperature
    queries = Encoder(bundle).encode_messages([Subject(session=SESSION)])[0]
    histories = store.load("pnw").users.seen

    plain = indexed(bundle, queries, 1.0).pool(queries, count, "all")
    expected = np.full(count, -np.inf)
    expected[plain.items[0, : plain.sizes[0]]] = plain.logits[0, : plain.sizes[0]]
    neighbours, content = fit_neighbours(histories, count, Worker()), fit_content(catalogue)
    Weights(
        2 * unit,
        0.5 * unit,
        3 * unit,
        neighbour_decay=0.9,
        neighbour_power=1.4,
        neighbour_discount=0.25,
        content_decay=0.7,
    ).apply(bundle, neighbours, content)

    seen = catalogue.rows_of(SESSION)
    sums = np.array([0.81, 0.9, 1]) @ dense(neighbours.items, neighbours.strengths**1.4, count)[seen]
    clicks = np.maximum(catalogue.clicks, 1)
    sums *= clicks**-0.25
    sums[seen] = 0
    vectors = dense(content.tokens, content.values, content.vocabulary_size)
    profile, logs = np.array([0.49, 0.7, 1]) @ vectors[seen], np.log(clicks)
    centre = logs[catalogue.clicks > 0].mean()
    terms = 2 * np.log1p(sums / np.sort(sums)[-30:].mean() / 0.3)
    terms += (
        3
        * np.exp(-0.3 * (np.log(np.maximum(clicks, 3)) - centre))
        * np.sqrt(vectors @ profile / np.linalg.norm(profile))
    )
    expected += unit * (terms + 0.5 * (logs - centre))
    pool = indexed(bundle, queries, 1.0).pool(queries, 30, "all", x=x)
    np.testing.assert_allclose(pool.logits[0], expected[pool.items[0]], rtol=1e-3, atol=1e-3 * unit)
    expected += unit * (1 - x) / (1 + x) * np.log(bundle.long_tail.novelty)
    assert len(set(pool.items[0]) & set(np.argsort(-expected)[:30])) >= 29


def niches(random, named):
    """Users who each keep to one of 300 niches of six items: more than two dimensions can tell apart."""
    rows = [
        (user, 6 * (user % 300) + item) for user in range(600 if named else 2400) for item in random.permutation(6)[:4]
    ]
    items = pd.DataFrame({"item_id": range(1800), "name": [f"niche{item // 6} book" for item in range(1800)]})
    return pd.DataFrame(rows, columns=["user_id", "item_id"]).assign(rating=lambda own: 3 + own.index % 3), items


@pytest.mark.parametrize("method", METHODS[1:])
@pytest.mark.parametrize("named", [False, True])
def test_terms_find_what_the_vectors_cannot(tmp_path, method, named):
    events, items = niches(np.random.default_rng(0), named)
    settings = {**QUICK[method], "dimensions" if method == "pnw" else "exposure_rank": 2, "holdout": 0.25}
    plain, bundle = (
        backlist.train(
            events,
            method=method,
            items=items if named else None,
            store=tmp_path,
            model=name,
            settings=settings | {"terms": on},
        ).trained.bundle
        for name, on in (("plain", False), ("default", True))
    )
    assert Weights.of(plain) == Weights()
    assert bundle.content_term or bundle.neighbour_term
    assert named or not bundle.content_term
    before, after = (own.manifest.measured.results["x=1"] for own in (plain, bundle))
    assert after.ndcg > 1.3 * before.ndcg
    client, niche = backlist.LocalClient(tmp_path), {str(item) for item in range(6)}
    assert set(ids(client.recommend(session=["0", "1"], count=2, x=1))) < niche
    assert set(ids(client.similar_items("default", "0", count=2, x=1))) < niche
    assert "2" not in ids(client.recommend(session=["0", "1"], exclude=["2"]))
    if method != "pnw":
        hated = client.recommend(history=[{"item_id": item, "rating": 3} for item in "01"], count=4, x=1)
        assert not set(ids(hated)) <= niche


def test_terms_that_do_not_help_leave_nothing_in_the_bundle(tmp_path):
    random = np.random.default_rng(0)
    events = pd.DataFrame({"user_id": np.arange(8000) // 10, "item_id": random.integers(300, size=8000)})
    items = pd.DataFrame({"item_id": range(300), "shelf": random.choice(list("abcdefgh"), 300)})
    backlist.train(events, items=items, store=tmp_path, settings=QUICK["pnw"])
    assert not list(tmp_path.rglob("*_term*"))


def test_a_published_variant_has_no_terms(tmp_path):
    events, items = niches(np.random.default_rng(0), named=True)
    release = backlist.train(events, method="tfpgm", items=items, store=tmp_path, settings={"variant": "published"})
    assert Weights.of(release.trained.bundle) == Weights()


def test_content_finds_items_that_nobody_chose_together(tmp_path):
    """Each item has about two events, so the log says almost nothing of which go together. Their names do."""
    random = np.random.default_rng(0)
    rows = [(user, 40 * (user % 60) + item) for user in range(900) for item in random.permutation(40)[:4]]
    items = pd.DataFrame({"item_id": range(2400), "name": [f"topic{item // 40} book" for item in range(2400)]})
    events, settings = (
        pd.DataFrame(rows, columns=["user_id", "item_id"]),
        {**QUICK["pnw"], "holdout": 0.25},
    )
    without, with_names = (
        backlist.train(events, items=own, store=tmp_path, model=name, settings=settings).trained.bundle
        for name, own in (("without", None), ("with", items))
    )
    assert with_names.content_term.weight > 0
    assert (
        with_names.manifest.measured.results["x=1"].hit_rate > 1.3 * without.manifest.measured.results["x=1"].hit_rate
    )


def test_terms_leave_a_subject_without_items_to_the_method(shop, store, local, tmp_path):
    sides = {"items": shop / "items.csv", "users": shop / "users.csv"}
    settings = {**QUICK["mc-timesvd"], "terms": False}
    backlist.train(shop / "train.csv", method="mc-timesvd", store=tmp_path, settings=settings, **sides)
    assert Weights.of(store.load("mc-timesvd")) != Weights()
    subjects = [{"attributes": {"club": "club1"}}, {"user_id": "U1"}, {}]
    batch = local.batch_recommend(backlist.recommend_request("mc-timesvd", x=1, **subject) for subject in subjects)
    assert list(map(ids, batch)) == [ids(local.recommend("mc-timesvd", x=1, **subject)) for subject in subjects]
    # The two indexes differ, and either may miss an item.
    assert len(set(ids(batch[0])) - set(ids(backlist.LocalClient(tmp_path).recommend(x=1, **subjects[0])))) <= 1


@pytest.mark.parametrize(
    "subject", [{"attributes": {"club": "club1"}}, {"history": [{"item_id": "B0000", "rating": 1}]}]
)
def test_novelty_does_not_drown_a_subject_who_likes_no_item_yet(local, subject):
    best = set(ids(local.recommend("mc-timesvd", x=1, **subject)))
    assert len(best.intersection(ids(local.recommend("mc-timesvd", **subject)))) >= 17
    assert set(ids(local.recommend("mc-timesvd", x=-1, **subject))) != best
