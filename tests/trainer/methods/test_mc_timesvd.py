"""MC-TimeSVD's sources and its fading."""

from dataclasses import replace

import numpy as np
import pandas as pd

from backlist_trainer.readers.dataset import read_dataset
from backlist_trainer.training.compute import Compute
from support import plan, trained


def test_mc_timesvd_uses_each_source_but_needs_none(dataset):
    def fitted(data):
        return plan(data, "mc-timesvd").fit(Compute()).final

    whole, bare = fitted(dataset), replace(dataset, items=None, users=None, log=replace(dataset.log, times=None))
    for without in ("items", "users"):
        assert not np.allclose(
            fitted(replace(dataset, **{without: None})).parts.clusters.size_logs, whole.parts.clusters.size_logs
        )
    results = trained(bare, "mc-timesvd").bundle.manifest.measured.results
    assert results["x=1"].hit_rate > 2 * results["popularity"].hit_rate


def test_the_decay_is_found_where_tastes_drift():
    """Each user walks along a ring of items."""
    starts = np.random.default_rng(0).integers(300, size=400)
    rows = [
        (user, (start + step) % 300, 1 + (user + step) % 5, 1e9 + 1e5 * step)
        for user, start in enumerate(starts)
        for step in range(40)
    ]
    drifting = read_dataset(pd.DataFrame(rows, columns=["user", "item", "rating", "time"]))[0]
    assert plan(drifting, "mc-timesvd").fit(Compute()).final.parts.graph_filter.recency > 0
