"""Everything that `backlist inspect` shows."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import numpy as np

from backlist.core.novelty import tail_mask
from backlist_trainer.dataset.events import Dataset
from backlist_trainer.methods.registry import all_methods
from backlist_trainer.methods.suitability import objection
from backlist_trainer.readers.options import ReadReport


def describe(dataset: Dataset, reports: dict[str, ReadReport]) -> dict[str, Any]:
    """Returns how the files were read, the log's counts and long tail, and which methods suit it."""
    log = dataset.log
    counts = log.item_counts()
    objections = {name: objection(log, method) for name, method in all_methods().items()}
    facts = {
        **log.summary().model_dump(),
        **asdict(reports["events"]),
        "time_range": None if log.times is None else {"first": _iso(log.times.min()), "last": _iso(log.times.max())},
        "tail": {
            "head_share_of_events": float(counts[~tail_mask(counts)].sum() / len(log)),
            "median_events": float(np.median(counts)),
            "items_with_one_event": int(np.count_nonzero(counts == 1)),
        },
        "methods": [method for method, problem in objections.items() if problem is None],
        "objections": objections,
    }
    for kind, table in (("item", dataset.items), ("user", dataset.users)):
        if table is not None:
            facts[f"{kind}_file"] = {
                **asdict(reports[f"{kind}s"]),
                "ids": len(table.ids),
                "first_names": (table.names or [])[:5],
                "attribute_values": {name: len(values) for name, values in table.attributes.items()},
            }
    return facts


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
