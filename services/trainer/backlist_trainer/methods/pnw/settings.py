"""The settings of PNW."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from backlist_trainer.fitting.settings import Settings


class PnwSettings(Settings):
    """Holds the settings of PNW's novelty weights and of its three base models."""

    SEARCH: ClassVar[dict[str, dict[str, list[Any]]]] = {
        "default": {
            "dimensions": [96, 192, 384],
            "strength": [0.3, 0.6, 1.0],
            "hardest_of": [50, 200, 800],
            "row_learning_rate": [0.03, 0.06, 0.12],
            "power": [3.0, 4.0, 6.0],
        },
        "published": {"strength": [0.1, 0.25, 0.5], "power": [2.0, 4.0, 7.0], "learning_rate": [0.001, 0.003]},
    }
    PUBLISHED: ClassVar[dict[str, Any]] = {
        "dimensions": 50,
        "batch_size": 256,
        "learning_rate": 1e-3,
        "width": 2.5,
        "power": 2.0,
        "strength": 0.25,
        "patience": 3,
    }

    base: Literal["gmf", "neumf", "cmn"] = "gmf"
    weighting: Literal["gamma", "batch", "none"] = "gamma"
    parts: Literal["both", "matching", "scaling"] = "both"  # The other two are the paper's ablations.
    strength: float = Field(0.6, ge=0)  # Sets gamma from the data: the weights' standard deviation.
    gamma: float | None = Field(None, ge=0)  # The paper's own number, in place of `strength`.
    width: float = Field(5.0, gt=0)
    power: float = Field(4.0, ge=0)

    dimensions: int = Field(192, ge=2, le=1024)
    epochs: int = Field(30, ge=1)
    patience: int = Field(2, ge=1)
    batch_size: int | None = Field(None, ge=1)  # In chosen items. By default up to 4,096, and less for a small log.

    # For the default GMF.
    row_learning_rate: float = Field(0.06, gt=0)
    shared_negatives: int = Field(2048, ge=1)
    scale: float | None = Field(None, gt=0)  # Of a cosine. By default it grows with the catalogue over a history.
    hardest_of: int = Field(200, ge=1)  # A pair's second item is the soft maximum of about this many.

    # For the published GMF, NeuMF and CMN.
    learning_rate: float = Field(3e-3, gt=0)
    negatives: int = Field(6, ge=1)
    neighbours: int = Field(16, ge=1)  # The most users of an item that CMN attends to.
    rescore_depth: int = Field(300, ge=1, le=5000)
