from itertools import product

from backlist import recommend_request
from backlist_ranker.api.options import OptionsReader


def test_cached_options_equal_those_that_are_read_afresh(store):
    manifest = store.manifest("pnw", store.resolve("pnw"))
    reader = OptionsReader(manifest)
    novelties = [
        {},
        {"x": -0.0},
        {"x": 0},
        {"mode": "novel"},
        {"scoring": "long_tail"},
        {"pool": 200},
        {"order_by_relevance": True},
    ]
    for count, exclude_seen, novelty in [*product((None, 5), (None, "none", "last"), novelties)] * 2:
        request = recommend_request("pnw", count=count, exclude_seen=exclude_seen, **novelty)
        expected = OptionsReader(manifest).read(request, request.filter)
        assert repr(reader.read(request, request.filter if exclude_seen else None)) == repr(expected)
