"""The settings of MC-TimeSVD."""

from typing import Any, ClassVar

from pydantic import Field

from backlist_trainer.fitting.settings import Settings


class McTimeSvdSettings(Settings):
    """Holds the settings of both variants of MC-TimeSVD."""

    SEARCH: ClassVar[dict[str, dict[str, list[Any]]]] = {
        "default": {"clusters": [8, 22, 48], "exposure_rank": [32, 64, 128, 256], "regularization": [5.0, 8.0, 12.0]},
        "published": {"clusters": [4, 10, 22], "regularization": [0.05, 0.1, 0.15]},
    }
    PUBLISHED: ClassVar[dict[str, Any]] = {"factors": 40, "epochs": 18, "regularization": 0.1}

    clusters: int = Field(22, ge=1, le=256)
    factors: int = Field(12, ge=1, le=64)
    epochs: int = Field(2, ge=1)  # Of five passes each.
    regularization: float = Field(8.0, gt=0)
    multi_source: bool = True  # Without it, users are clustered by their ratings alone.

    # The default variant's own.
    exposure_rank: int = Field(64, ge=1, le=1024)

    # The published variant's own.
    learning_rate: float = Field(0.016, gt=0)
    decay_per_day: float | None = Field(0.005, ge=0)  # None turns the time term off.
