import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backlist.core.choices import MODES, SCORINGS
from backlist.errors import InputError
from backlist.v1.types_pb2 import Condition, Subject
from support import METHODS, SESSION, ids


@given(
    st.sampled_from(SCORINGS),
    st.floats(-0.9, 1).map(lambda x: round(x, 2)),
    st.integers(1, 30),
    st.sampled_from(["srgnn", "pnw"]),
)
def test_lists_equal_a_slow_reference(local, scoring, x, count, method):
    model = local.models.resolve(method)[0]
    bundle = model.ranker.bundle
    catalogue, manifest, item_ids = bundle.catalogue, bundle.manifest, bundle.catalogue.ids
    queries, _ = model.encoder.encode_messages([Subject(session=SESSION)])
    everything, logits = model.ranker.pool(queries, len(catalogue), "none"), np.zeros(len(catalogue))
    logits[everything.items[0]] = everything.logits[0] / manifest.ranking.temperature
    # `test_terms.py` checks the logits. LONG_TAIL's pool is the best of the whole catalogue at x.
    searched = (1 + x) * logits + (1 - x) * np.log(bundle.long_tail.novelty.astype(float))
    pool = np.argsort(-(searched if scoring == "long_tail" else logits))[:30]
    pool = pool[np.argsort(-logits[pool])]
    shares = np.exp(logits[pool] - logits[pool].max())
    clicks, theta, (mean, spread) = catalogue.clicks, catalogue.rarities.astype(float), queries.profiles[0]
    match = np.exp(-((theta - mean) ** 2) / (2 * (manifest.ranking.width * spread) ** 2))
    novelties = {
        "novelty": np.maximum(1 - (clicks - clicks.min()) / np.ptp(clicks), 0.001),
        "long_tail": bundle.long_tail.novelty,
        "personalized": np.maximum(((theta - theta.min()) / np.ptp(theta)) ** manifest.ranking.power * match, 0.001),
    }[scoring][pool]
    scores = (100 * shares / shares.sum()) ** (1 + x) * (100 * novelties) ** (1 - x)
    best = np.argsort(-scores, kind="stable")[:count]

    asked = {"session": SESSION, "scoring": scoring, "x": x, "count": count, "pool": 30, "exclude_seen": "none"}
    response = local.recommend(method, **asked)
    assert ids(response) == [item_ids[item] for item in pool[best]]
    expected = np.column_stack([scores, shares / shares.sum(), novelties])[best]
    np.testing.assert_allclose([[item.score, item.relevance, item.novelty] for item in response.items], expected, 1e-3)
    assert ids(local.recommend(method, **asked, order_by_relevance=True)) == [
        item_ids[item] for item in pool[np.sort(best)]
    ]


def test_a_mode_takes_the_more_cautious_x_of_the_lengths_around_it(local, store):
    calibration = store.load("pnw").manifest.calibration
    for scoring in SCORINGS:
        for count, lengths in ((5, [5]), (9, [5, 10]), (20, [20])):
            xs = [local.recommend("pnw", user_id="U1", mode=mode, scoring=scoring, count=count).x for mode in MODES]
            assert xs == [max(calibration[scoring][length][mode].x for length in lengths) for mode in MODES]
            assert xs == sorted(xs, reverse=True)
    assert local.recommend("pnw", user_id="U1").x == calibration["long_tail"][20]["balanced"].x
    assert local.recommend("srgnn", session=SESSION, x=0).x == 0


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ({"price": {"at_most": 2}}, "price <= 2"),
        ({"price": {"at_least": 98}, "shelf": {"none_of": "Travel"}}, "price >= 98 and shelf != 'Travel'"),
        ({"topic": {"any_of": ("Pies", "Peru")}, "shelf": {"none_of": []}}, "topic in ('Pies', 'Peru')"),
    ],
)
def test_where_takes_bounds_and_exclusions(local, catalogue, where, query):
    assert set(ids(local.recommend("pnw", where=where, count=1000))) == set(catalogue.query(query).index) != set()


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"shelf": []}, "is empty"),
        ({"shelf": {}}, "is empty"),
        ({"shelf": {"any_of": iter([])}}, "is empty"),
        ({"price": {"under": 2}}, "at_least or at_most"),
        ({"price": 2}, "takes a text"),
        ({"shelf": {"at_most": 2}}, "holds no numbers"),
    ],
)
def test_a_where_that_cannot_mean_what_it_says_is_refused(local, where, message):
    with pytest.raises(InputError, match=message):
        local.recommend("pnw", where=where)


@given(
    data=st.data(),
    method=st.sampled_from(METHODS),
    path=st.sampled_from(["model", "similar", "fallback"]),
    count=st.integers(1, 60),
)
def test_any_filter_gives_a_full_and_right_list(local, catalogue, data, method, path, count):
    def ask(**fields):
        if path == "similar":
            return ids(local.similar_items(method, "B0000", **fields))
        return ids(local.recommend(method, session=SESSION * (path == "model"), exclude_seen="all", **fields))

    eligible, fields = catalogue.drop({"model": SESSION, "similar": ["B0000"], "fallback": []}[path]), {"where": []}
    if data.draw(st.booleans()):
        fields["exclude"] = [*ask(count=30, x=1), "no such item"]
        eligible = eligible.drop(fields["exclude"][:-1])
    if share := data.draw(st.sampled_from([0, 0.01, 0.5])):
        fields["allow"] = list(catalogue.sample(frac=share, random_state=count).index)
        eligible = eligible[eligible.index.isin(fields["allow"])]
    if data.draw(st.booleans()):
        fields["where"].append(Condition(attribute="shelf", any_of=["Cooking", "Travel"], none_of=["Travel"]))
        eligible = eligible[eligible.shelf == "Cooking"]
    if data.draw(st.booleans()):
        fields["where"].append(Condition(attribute="price", at_least=0, at_most=9.5))
        eligible = eligible[eligible.price < 10]
    listed = ask(count=count, **fields)
    assert len(listed) == len(set(listed)) == min(count, len(eligible))
    assert set(listed) <= set(eligible.index)


@pytest.mark.parametrize("method", METHODS)
def test_similar_items_are_of_the_same_topic(local, method):
    assert sum(item < "B0060" for item in ids(local.similar_items(method, "B0000", count=10))) >= 7
    assert local.similar_items(method, "?").unknown_item_ids == ["?"]


def test_the_first_and_the_last_item_can_both_be_listed(local, store):
    item_ids = store.load("srgnn").catalogue.ids
    assert set(ids(local.recommend("srgnn", session=["B0060"], allow=[item_ids[0], item_ids[-1]]))) == {
        item_ids[0],
        item_ids[-1],
    }
