import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from backlist.core.queries import Source
from backlist_ranker.scoring.novelty import ScoreTerms
from backlist_ranker.scoring.relevance import ScoredCandidates
from backlist_ranker.selection.dial import ranks_by_x, select
from backlist_trainer.publishing.calibration import XS


@given(st.integers(0, 2**32), st.integers(1, 80), st.sampled_from([2, 10**6]))
def test_calibrations_ranks_are_those_of_the_selection_that_serves(seed, width, levels):
    """With two levels, most scores tie."""
    random, shape = np.random.default_rng(seed), (6, width)
    relevance, novelty = (
        np.log((1 + random.integers(levels, size=shape)) / levels, dtype=np.float32) for _ in range(2)
    )
    relevance = np.ascontiguousarray(np.sort(relevance)[:, ::-1])
    pool = ScoredCandidates(np.tile(np.arange(width), (6, 1)), relevance, random.integers(width + 1, size=6))
    terms, sources = ScoreTerms(relevance, novelty, relevance, novelty), random.choice(list(Source), 6)
    rows, places = np.nonzero(np.arange(width) < pool.sizes[:, np.newaxis])
    xs = random.choice(XS, 5)
    for x, ranks in zip(xs, ranks_by_x(pool, terms, sources, rows, places, xs).T, strict=True):
        count = random.integers(1, width + 1)
        listed = ranks < count
        assert (
            select(pool, terms, sources, x, count).items[rows[listed], ranks[listed]].tolist()
            == places[listed].tolist()
        )
        assert listed.sum() == np.minimum(pool.sizes, count).sum()
