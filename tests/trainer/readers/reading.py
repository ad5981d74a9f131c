"""Helpers of the reader's tests."""

import pandas as pd

from backlist_trainer.readers.dataset import read_dataset
from backlist_trainer.readers.options import ReadOptions

# 2026-01-13 08:00:00 UTC.
START = 1_768_291_200


def written(folder, content, name="events.csv", encoding="utf-8"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return folder / name


def read(data, **options):
    dataset, readings = read_dataset(data, options=ReadOptions(**options))
    return dataset.log, readings["events"]


def sessions_of(log):
    rows, _ = log.session_rows()
    return [[log.item_ids[item] for item in rows[row]] for row in range(len(rows))]


def frame(**columns):
    return pd.DataFrame({name: list(values) for name, values in columns.items()})
