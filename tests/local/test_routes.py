import pytest

from backlist import recommend_request
from backlist.v1.encoder_pb2 import EncodeRequest
from support import METHODS, SESSION, ids

SUBJECTS = [
    {"session": ["?", *SESSION]},
    {"session": [*SESSION, "?"]},
    {"user_id": "U1"},
    {"user_id": "U1", "history": ["B0100"]},
    {"user_id": "U1", "session": [{"item_id": "B0100", "time": 1.8e9, "type": "cart"}, "?", "B0101"]},
    {"user_id": "U2", "history": ["B0100"], "session": SESSION},
    {},
]


def comparable(response):
    return (
        response.items,
        response.model_version,
        response.source,
        response.unknown_item_ids,
        response.x,
        response.scoring,
    )


@pytest.mark.parametrize("method", METHODS)
def test_every_route_gives_the_same_list(local, client, split, method):
    encoder, ranker = split
    for subject in SUBJECTS:
        expected = comparable(local.recommend(method, **subject, scoring="personalized", x=0))
        for route in (client, ranker):
            assert comparable(route.recommend(method, **subject, scoring="personalized", x=0)) == expected
        assert (
            comparable(ranker.rank(method, encoder.encode(method, **subject), scoring="personalized", x=0)) == expected
        )
        for choices in ({"exclude_seen": "none"}, {"repeats_only": True}):
            expected = comparable(local.recommend(method, **subject, **choices))
            assert comparable(ranker.recommend(method, **subject, **choices)) == expected
            assert comparable(ranker.rank(method, encoder.encode(method, **subject), **choices)) == expected
    assert comparable(ranker.similar_items(method, "B0000")) == comparable(local.similar_items(method, "B0000"))


def test_batches_keep_their_order_across_models(local, split):
    requests = [
        recommend_request(method, **subject, count=3 + at) for at, subject in enumerate(SUBJECTS) for method in METHODS
    ]
    responses = split[1].batch_recommend(requests)
    assert list(map(ids, responses)) == list(map(ids, local.batch_recommend(requests)))
    assert len({response.request_id for response in responses}) == len(requests)
    queries = split[0].batch_encode(EncodeRequest(model=one.model, subject=one.subject) for one in requests)
    assert [query.model_version for query in queries] == [response.model_version for response in responses]
    assert split[1].batch_recommend([]) == split[0].batch_encode([]) == []
