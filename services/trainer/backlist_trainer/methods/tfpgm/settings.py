"""The settings of TFPGM."""

from typing import Any, ClassVar

from pydantic import Field

from backlist_trainer.fitting.settings import Settings


class TfpgmSettings(Settings):
    """Holds the settings of both variants of TFPGM."""

    SEARCH: ClassVar[dict[str, dict[str, list[Any]]]] = {
        "default": {
            "factors": [6, 12, 24],
            "exposure_rank": [32, 64, 128, 256],
            "popularity_discount": [0.0, 0.1, 0.3],
        },
        "published": {"factors": [1, 3, 10], "latent_variance": [0.04, 0.1, 0.4]},
    }
    PUBLISHED: ClassVar[dict[str, Any]] = {"factors": 1, "epochs": 20, "step": 0.3, "latent_variance": 0.1}

    factors: int = Field(12, ge=1, le=64)
    epochs: int = Field(4, ge=1)  # Of five sweeps each.
    three_factors: bool = True  # Without them it is the paper's PGMVI.
    step: float = Field(1.0, gt=0, le=1)  # The paper's rho.
    latent_variance: float = Field(0.6, gt=0)  # The paper's vz. The default variant learns it from here.
    popularity_variance: float = Field(0.2, gt=0)  # The paper's vc.

    # The default variant's own.
    exposure_rank: int = Field(64, ge=1, le=1024)
    popularity_discount: float = Field(0.1, ge=0, le=1)
