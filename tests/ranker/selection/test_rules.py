"""Caps, boosts, pins, diversity and pages."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st

import backlist
from backlist import recommend_request
from backlist.client.requests import similar_request
from backlist.core.choices import SCORINGS
from backlist.errors import InputError
from support import METHODS, SESSION, http, ids, save_copy


def cap(attribute, at_most):
    return {"attribute": attribute, "at_most": at_most}


def pin(item_id, position):
    return {"item_id": item_id, "position": position}


CAPS = st.lists(st.builds(cap, st.sampled_from(["shelf", "topic", "price"]), st.integers(1, 4)), max_size=2)
CONDITIONS = st.sampled_from([{"shelf": "Travel"}, {"topic": "Bread"}, {"price": {"at_most": 30}}])
BOOSTS = st.lists(
    st.fixed_dictionaries({"where": CONDITIONS, "factor": st.sampled_from([1e-3, 0.5, 3, 1e5])}), max_size=2
)
PINNED = st.sampled_from(["B0000", "B0003", "B0004", "B0061", "B0500", "B0990", "no such item"])
PINS = st.lists(st.builds(pin, PINNED, st.integers(1, 25)), max_size=3)
RULES = st.fixed_dictionaries({"caps": CAPS, "boosts": BOOSTS, "pins": PINS, "diversity": st.sampled_from([0, 0.5, 1])})
FILTERS = st.sampled_from(
    [
        ({}, "price >= 0"),
        ({"where": {"price": {"at_most": 4}}}, "price <= 4"),
        ({"where": {"shelf": {"none_of": "Cooking"}}}, "shelf != 'Cooking'"),
        ({"exclude": ["B0003", "B0005"]}, "item_id not in ('B0003', 'B0005')"),
        ({"allow": [f"B{number:04}" for number in range(70)]}, "item_id < 'B0070'"),
    ]
)


@settings(max_examples=120)
@given(
    method=st.sampled_from(METHODS),
    path=st.sampled_from(["model", "similar", "fallback"]),
    filtered=FILTERS,
    rules=RULES,
    counts=st.lists(st.integers(1, 25), min_size=1, max_size=3),
    scoring=st.sampled_from(SCORINGS),
)
def test_any_mix_gives_distinct_permitted_items_within_the_caps_over_both_transports(
    server, client, catalogue, method, path, filtered, rules, counts, scoring
):
    fields, query = filtered
    permitted = catalogue.drop({"model": SESSION, "similar": ["B0000"], "fallback": []}[path]).query(query)
    listed, token = [], ""
    for count in counts:
        asked = {**fields, "rules": rules, "count": count, "page_token": token, "scoring": scoring, "reasons": True}
        if path == "similar":
            over_grpc = client.similar_items(method, "B0000", **asked)
            answer = http(server, "/v1/similar-items", similar_request(method, "B0000", **asked))[2]
        else:
            asked |= {"session": SESSION * (path == "model"), "exclude_seen": "all"}
            over_grpc = client.recommend(method, **asked)
            answer = http(server, "/v1/recommend", recommend_request(method, **asked))[2]
        assert json_format.ParseDict(answer | {"requestId": over_grpc.request_id}, type(over_grpc)()) == over_grpc
        assert all(item.reasons for item in over_grpc.items)
        listed, token = listed + ids(over_grpc), over_grpc.next_page_token
        assert bool(token) == (len(over_grpc.items) == count)
        if not token:
            break
    assert len(set(listed)) == len(listed)
    shown, left = permitted.loc[listed], permitted.drop(listed)
    for own in rules["caps"]:
        uses = shown[own["attribute"]].value_counts()
        assert (uses <= own["at_most"]).all()
        left = left[~left[own["attribute"]].isin(uses.index[uses == own["at_most"]])]
    assert token or left.empty  # A short page has left out nothing that would fit.


@given(st.sampled_from(METHODS), st.sampled_from(SCORINGS), st.sampled_from([[], SESSION]))
def test_rules_that_do_not_bind_change_no_list(local, method, scoring, session):
    asked = {"session": session, "scoring": scoring, "mode": "novel"}
    rules = {"caps": [cap("shelf", 20)], "boosts": [{"where": {"shelf": "None"}, "factor": 9}], "pins": [pin("?", 1)]}
    assert ids(local.recommend(method, **asked, rules=rules)) == ids(local.recommend(method, **asked))


@pytest.mark.parametrize("method", ["srgnn", "pnw"])
@pytest.mark.parametrize("factor", [1e-4, 0.3, 2, 1e4])
def test_caps_and_boosts_give_about_what_a_walk_down_the_whole_ranking_does(local, catalogue, method, factor):
    asked = {"session": SESSION, "x": 1}
    everything = local.recommend(method, **asked, count=1000, pool=5000).items
    boosted = sorted(everything, key=lambda item: -item.score * (factor if catalogue.price[item.id] < 10 else 1))
    uses, expected = Counter(), []
    for item in boosted:
        uses[catalogue.topic[item.id]] += 1
        expected += [item.id] * (uses[catalogue.topic[item.id]] <= 4)
    rules = {"caps": [cap("topic", 4)], "boosts": [{"where": {"price": {"at_most": 9}}, "factor": factor}]}
    listed = ids(local.recommend(method, **asked, rules=rules))
    assert listed[:4] == expected[:4]
    assert len(set(listed) & set(expected[:20])) >= 16


def test_pins_take_their_places_over_all_pages_unless_something_forbids_it(own_store):
    own_store.set_blocked("srgnn", ["B0700"], True)
    client = backlist.LocalClient(own_store.location)
    plain = ids(client.recommend("srgnn", session=SESSION, x=1, count=8))
    pins = [pin("B0500", 2), pin("B0600", 2), pin(plain[0], 7), pin("B0700", 1), pin("B0800", 3), pin(SESSION[-1], 4)]
    asked = {"session": SESSION, "x": 1, "count": 4, "rules": {"pins": pins}, "exclude": ["B0800"]}
    first = client.recommend("srgnn", **asked)
    second = client.recommend("srgnn", **asked, page_token=first.next_page_token)
    assert ids(first) + ids(second) == [plain[1], "B0500", *plain[2:6], plain[0], plain[6]]
    assert first.items[1].score == 0 < second.items[2].score
    short = client.recommend("srgnn", allow=["B0500", "B0001"], rules={"pins": [pin("B0001", 50)]})
    assert ids(short) == ["B0500", "B0001"]


def test_a_row_of_repeats_obeys_rules_and_holds_nothing_else(local, catalogue):
    own = ids(local.recommend("srgnn", user_id="U1", repeats_only=True, count=1000))
    stranger = catalogue.drop(own).index[0]
    rules = {"caps": [cap("topic", 1)], "pins": [pin(stranger, 1)]}
    listed = ids(local.recommend("srgnn", user_id="U1", repeats_only=True, rules=rules))
    assert listed == list(catalogue.loc[own].drop_duplicates("topic").index) != own


def test_an_item_counts_for_each_of_its_values_and_one_with_none_is_free(own_store):
    bundle = own_store.load("pnw")
    rows = bundle.catalogue.rows_of(own := [f"B000{number}" for number in range(3, 8)]).tolist()
    tags = {"red": rows[:2], "big": rows[1:3]}
    bundle.catalogue = replace(bundle.catalogue, attributes={"tag": tags})
    own_store.promote("pnw", own_store.save("pnw", bundle))
    rules = {"caps": [cap("tag", 1)], "pins": [pin(own[1], 1), pin(own[0], 2)]}
    assert sorted(ids(backlist.LocalClient(own_store.location).recommend("pnw", allow=own, rules=rules))) == [
        own[1],
        *own[3:],
    ]


@pytest.mark.parametrize("method", ["srgnn", "pnw"])
def test_diversity_spreads_a_list_and_keeps_its_best_item(local, catalogue, method):
    lists = [ids(local.similar_items(method, "B0000", rules={"diversity": own})) for own in (0, 0.5, 0.9)]
    topics = [catalogue.topic[own].nunique() for own in lists]
    assert topics == sorted(topics)
    assert topics[-1] >= topics[0] + 3
    assert len({own[0] for own in lists}) == 1


def test_pages_repeat_nothing_across_a_release(own_store):
    listed, token = [], ""
    for _ in range(3):
        response = backlist.LocalClient(own_store.location).recommend("pnw", user_id="U1", count=400, page_token=token)
        listed, token = listed + ids(response), response.next_page_token
        own_store.promote("pnw", save_copy(own_store, "pnw", scrambled=True))
    assert len(set(listed)) == len(listed) > 1000


def test_a_list_is_the_same_alone_and_in_a_batch_of_other_filters_rules_and_pages(local, catalogue):
    random, requests = np.random.default_rng(0), []
    token = local.recommend("srgnn", session=SESSION).next_page_token
    for number in range(60):
        fields = {
            "session": random.choice(catalogue.index, number % 4).tolist(),
            "exclude": random.choice(catalogue.index, number % 3 * 200).tolist(),
            "where": {"price": {"at_most": number * 2}} if number % 5 else None,
            "rules": [None, {"caps": [cap("shelf", 2)], "boosts": [{"where": {"shelf": "Travel"}, "factor": 50}]}][
                number % 2
            ],
            "page_token": token * (number % 7 == 0),
        }
        requests.append(recommend_request("srgnn", **fields))
    assert list(map(ids, local.batch_recommend(requests))) == [ids(local.batch_recommend([one])[0]) for one in requests]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"rules": {"caps": [cap("colour", 1)]}}, "no item attribute 'colour'"),
        ({"rules": {"caps": [cap("shelf", 0)]}}, "1 or more"),
        ({"rules": {"caps": [cap("shelf", 1)] * 11}}, "over the limit"),
        ({"rules": {"boosts": [{"factor": 2}]}}, "needs a condition"),
        ({"rules": {"boosts": [{"where": {"shelf": "Travel"}}]}}, "factor must be"),
        ({"rules": {"pins": [pin("B0001", 0)]}}, "position must be"),
        ({"rules": {"diversity": float("nan")}}, "from 0 to 1"),
        ({"rules": {"cap": []}}, "rules takes"),
        ({"page_token": "abc"}, "page_token"),
        ({"page_token": "é"}, "page_token"),
        ({"item_attributes": ["colour"]}, "no item attribute"),
    ],
)
def test_wrong_rules_are_refused(local, fields, message):
    with pytest.raises(InputError, match=message):
        local.recommend("pnw", **fields)
