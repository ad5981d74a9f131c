"""Names, attributes and reasons, and the search for items."""

import numpy as np
import pytest

import backlist
from backlist.v1.types_pb2 import Reason
from support import METHODS, SESSION, command, ids


def kinds(item):
    return [Reason.Kind.Name(reason.kind) for reason in item.reasons]


def test_items_come_with_what_is_asked_for_and_no_more(local, catalogue):
    asked = {"session": SESSION, "allow": ["B0005", "B0500"]}
    for item in local.recommend("pnw", **asked, names=True, item_attributes=["shelf", "price"]).items:
        row = catalogue.loc[item.id]
        assert (item.name, item.reasons[:]) == (row["name"], [])
        assert {name: own.values[:] for name, own in item.attributes.items()} == {
            "shelf": [row.shelf],
            "price": [str(row.price)],
        }
    assert not any(item.HasField("name") or item.attributes for item in local.recommend("pnw", **asked).items)


@pytest.mark.parametrize("method", METHODS)
def test_taking_the_first_reason_away_costs_an_item_more_than_taking_another_item(local, catalogue, method):
    random, wins = np.random.default_rng(0), []
    for _ in range(8):
        session = [f"B{60 * topic + random.integers(5):04}" for topic in random.choice(len(catalogue) // 60, 3, False)]
        listed = local.recommend(method, session=session, x=1, count=8, exclude_seen="all", reasons=True).items
        scores = {}
        for gone in session:
            rest = {"session": [one for one in session if one != gone], "exclude": session}
            scores[gone] = {item.id: item.score for item in local.recommend(method, **rest, x=1, count=1000).items}
        for item in listed:
            if first := item.reasons[0].item_id:
                wins += [
                    scores[first].get(item.id, 0) < scores[other].get(item.id, 0) for other in set(session) - {first}
                ]
    assert len(wins) > 100
    assert np.mean(wins) >= 0.85


def test_each_other_kind_of_reason_is_given_where_it_holds(own_store, catalogue):
    book = catalogue.reset_index()[:1].assign(item_id="NEW")
    backlist.update(store=own_store.location, model="srgnn", changed_items=book)
    client = backlist.LocalClient(own_store.location)
    rules = {"pins": [{"item_id": "B0500", "position": 1}], "boosts": [{"where": {"price": "7"}, "factor": 2}]}
    allowed = ["B0500", "NEW", "B0007", "B0000"]
    response = client.recommend("srgnn", session=SESSION, allow=allowed, rules=rules, reasons=True, names=True)
    found = {item.id: kinds(item) for item in response.items}
    assert (found["B0500"], found["B0000"][0]) == (["PINNED"], "REPEAT")
    assert (found["NEW"][0], found["NEW"][-1], found["B0007"][0]) == ("OWN_ITEM", "NEW", "OWN_ITEM")
    assert "BOOSTED" in found["B0007"]
    own = [reason for item in response.items for reason in item.reasons if reason.item_id]
    assert all(reason.item_id in SESSION and reason.item_name == catalogue["name"][reason.item_id] for reason in own)
    assert {tuple(kinds(item)) for item in client.recommend("srgnn", reasons=True).items} == {("POPULAR",)}
    assert {item.reasons[0].item_id for item in client.similar_items("srgnn", "B0060", reasons=True).items} == {"B0060"}


def test_a_user_known_only_by_attributes_has_no_item_for_a_reason(local):
    response = local.recommend("mc-timesvd", attributes={"club": "club1"}, reasons=True)
    assert {kind for item in response.items for kind in kinds(item)} <= {"PROFILE", "POPULAR"}
    assert all(map(kinds, response.items))


def test_split_services_give_the_same_reasons(local, split):
    to_encoder, to_ranker = split
    asked = {"user_id": "U1", "session": SESSION}
    query, expected = to_encoder.encode("srgnn", **asked), local.recommend("srgnn", **asked, reasons=True)
    for response in (to_ranker.recommend("srgnn", **asked, reasons=True), to_ranker.rank("srgnn", query, reasons=True)):
        assert [item.reasons for item in response.items] == [item.reasons for item in expected.items]


def test_a_search_finds_every_word_in_any_case(client, catalogue):
    found = client.search_items("pnw", " BREAD  about", 1000)
    names = catalogue["name"]
    assert (
        {item.id: item.name for item in found}
        == dict(names[names.str.contains("About") & names.str.contains("Bread")])
        != {}
    )
    assert [item.id for item in client.search_items("pnw", "b0007")] == ["B0007"]
    assert [item.id for item in client.search_items("pnw", "")] == ids(client.recommend("pnw", x=1))


def test_the_command_prints_reasons(server):
    printed = command("recommend", "--target", server.address, "--model=srgnn", "--session=B0000", "--reasons").stdout
    assert "because of Bread" in printed or "because of The" in printed
