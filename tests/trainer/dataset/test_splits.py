"""What decides a split, and what must not."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from backlist_trainer.dataset.splits import hold_out
from trainer.readers.reading import START, frame, read


def split_of(data):
    """Each audience's held-out events, by their times, which no renaming changes."""
    log, _ = read(data)
    return [
        log.times[hold_out(log, audience, 0.2, 0)].tolist() for audience in ("sessions", "users")
    ], log.items.tolist()


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_row_order_names_and_format_change_no_split(tmp_path_factory, seed):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("split")
    events = frame(
        user=random.integers(6, size=200),
        item=random.integers(30, size=200),
        time=START + 100 * random.permutation(1000)[:200],
    )
    expected = split_of(events)
    assert all(expected[0])
    events.to_parquet(folder / "a.parquet")
    events.assign(time=pd.to_datetime(events.time, unit="s")).to_csv(folder / "a.csv", sep=";", index=False)
    for changed in (
        events.sample(frac=1, random_state=0),
        events.assign(item=100 - events.item),
        folder / "a.parquet",
        folder / "a.csv",
    ):
        assert split_of(changed) == expected
    # With ties too, an item's id must decide nothing.
    tied = events.assign(time=events.time // 300 * 300, position=range(200))
    assert split_of(tied.assign(item=100 - tied.item)) == split_of(tied)
