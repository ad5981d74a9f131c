"""The settings of SR-GNN."""

from typing import Any, ClassVar, override

from pydantic import Field

from backlist.core.choices import ExcludeSeen
from backlist_trainer.dataset.cases import MAX_PREFIX
from backlist_trainer.fitting.settings import Settings


class SrgnnSettings(Settings):
    """Holds the settings of both variants of SR-GNN."""

    SEARCH: ClassVar[dict[str, dict[str, list[Any]]]] = {
        "default": {
            "dimensions": [64, 96, 128],
            "dropout": [0.1, 0.2, 0.35],
            "scale": [10.0, 12.0, 14.0],
            "recency": [0.0, 1.3, 2.5],
            "item_learning_rate": [0.08, 0.15, 0.3],
        },
        "published": {"dimensions": [50, 100, 200], "learning_rate": [0.0005, 0.001, 0.003]},
    }
    PUBLISHED: ClassVar[dict[str, Any]] = {
        "dimensions": 100,
        "batch_size": 100,
        "learning_rate": 1e-3,
        "max_clicks": MAX_PREFIX,
        "epochs": 30,
        "patience": 3,
        "min_item_events": 5,
    }

    holdout: float = Field(0.08, gt=0, le=0.5)
    exclude_seen: ExcludeSeen = "last"

    dimensions: int = Field(96, ge=2, le=1024)
    max_clicks: int | None = Field(None, ge=1, le=MAX_PREFIX)  # By default 30, and 12 where sessions are long.
    epochs: int = Field(10, ge=1)
    patience: int = Field(2, ge=1)
    batch_size: int | None = Field(None, ge=1)  # By default it grows with the log, up to 2,048 on one CPU worker.
    learning_rate: float = Field(3e-3, gt=0)

    # The default variant's own.
    know_users: bool = True  # If not, the bundle holds no user's id or events.
    item_learning_rate: float = Field(0.15, gt=0)
    negatives: int = Field(4096, ge=1)
    dropout: float = Field(0.2, ge=0, lt=1)
    scale: float = Field(12.0, gt=0)
    recency: float = Field(1.3, ge=0, le=20)
    averaging: float = Field(1.5, gt=0)

    @property
    @override
    def reads_pasts(self) -> bool:
        return self.know_users and self.variant == "default"
