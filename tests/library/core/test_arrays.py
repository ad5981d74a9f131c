from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backlist.core import novelty
from backlist.core.arrays import Ragged
from backlist.core.contexts import Contexts
from backlist.core.graphs import REPEAT_LEVELS, build_graphs
from backlist.core.histories import distinct_with_ratings, history_weights
from backlist.core.topk import highest, push, sort_heap

rows = st.lists(st.lists(st.integers(0, 6), max_size=8), min_size=1, max_size=6)
sessions = st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=15), min_size=1, max_size=6)


def as_lists(ragged):
    return [ragged[row].tolist() for row in range(len(ragged))]


@given(rows)
def test_ragged_rows_behave_like_lists(lists):
    ragged = Ragged.of(lists)
    assert as_lists(ragged.take(np.arange(len(lists))[::-1])) == lists[::-1]
    assert as_lists(ragged.where(ragged.values > 2)) == [[value for value in row if value > 2] for row in lists]
    assert as_lists(ragged.distinct()) == [list(dict.fromkeys(row[::-1]))[::-1] for row in lists]
    assert as_lists(ragged.beside(Ragged.of(lists[::-1]))) == [
        one + other for one, other in zip(lists, lists[::-1], strict=True)
    ]


@given(sessions, st.integers(1, 12))
def test_packed_graphs_equal_a_slow_reference(lists, max_clicks):
    clicks = Ragged.of(lists)
    graphs = build_graphs(Contexts.of_sessions(clicks), max_clicks)
    for number, whole in enumerate(lists):
        session = whole[-max_clicks:]
        nodes = np.flatnonzero(graphs.sessions == number)
        assert sorted(graphs.items[nodes]) == sorted(set(session))
        assert (graphs.items[graphs.last[number]], graphs.lengths[number]) == (session[-1], len(session) - 1)
        for item, role in zip(graphs.items[nodes], graphs.roles[nodes], strict=True):
            assert divmod(role, REPEAT_LEVELS) == (
                session[::-1].index(item),
                min(session.count(item), REPEAT_LEVELS) - 1,
            )
        edges = Counter(pairwise(session))
        incoming, outgoing = Counter(), Counter()
        for edge in np.flatnonzero(np.isin(graphs.sources, nodes)):
            pair = (graphs.items[graphs.sources[edge]], graphs.items[graphs.targets[edge]])
            incoming[pair] += graphs.in_weights[edge]
            outgoing[pair] += graphs.out_weights[edge]
        assert incoming == pytest.approx({pair: count / session[1:].count(pair[1]) for pair, count in edges.items()})
        assert outgoing == pytest.approx({pair: count / session[:-1].count(pair[0]) for pair, count in edges.items()})


def test_equal_popularity_gives_finite_novelty():
    clicks = np.full(5, 7)
    assert novelty.min_max_novelty(clicks).tolist() == [1] * 5
    assert novelty.log_clicks(clicks) == pytest.approx(0)
    assert novelty.rarity_scale(novelty.rarity(clicks, 10), 2).tolist() == [1] * 5


def test_a_short_history_is_shrunk_toward_the_population():
    histories = Ragged.of([[], [0], [0] * 99])
    means = novelty.profiles(histories.values, histories.offsets, np.array([4], np.float32), 2.0, 1.0, 1.0)[:, 0]
    assert means == pytest.approx([2, 3, 3.98])


def test_history_weights_add_up_and_favour_the_latest():
    weights = history_weights(np.array([0, 0, 30]), 0.4)
    assert weights.sum() == pytest.approx(1)
    assert (weights[-1] - 0.6 / 30) / (weights[-11] - 0.6 / 30) == pytest.approx(2, 1e-4)


def test_a_repeat_without_a_rating_keeps_the_earlier_one():
    histories, ratings = distinct_with_ratings(
        Ragged.of([[1, 2, 1, 2], [1]]), np.array([5, 1, np.nan, 3, np.nan], np.float32)
    )
    assert as_lists(histories) == [[1, 2], [1]]
    np.testing.assert_array_equal(ratings, [5, 3, np.nan])


@given(st.lists(st.integers(-3, 3)), st.integers(1, 12), st.randoms())
def test_the_heap_keeps_the_best_in_order_whatever_their_arrival(values, count, random):
    items, scores, size = np.zeros(count, np.int64), np.zeros(count, np.float32), 0
    for item in random.sample(range(len(values)), len(values)):
        size = push(items, scores, size, item, np.float32(values[item]))
    sort_heap(items, scores, size)
    assert items[:size].tolist() == sorted(range(len(values)), key=lambda item: -values[item])[:count]


@given(st.lists(st.sampled_from([-np.inf, 0, 1e-4, 2e-4, 1, 1000]), max_size=40), st.integers(0, 45))
def test_the_highest_keys_are_those_of_a_stable_sort(keys, count):
    keys = np.array(keys, np.float32)
    expected = [place for place in np.argsort(-keys, kind="stable")[:count] if keys[place] > -np.inf]
    assert sorted(highest(keys, count)) == sorted(expected)
