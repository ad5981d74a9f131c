"""The description of a bundle: `manifest.json`."""

from datetime import datetime
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

FORMAT_VERSION = 2

Scoring = Literal["novelty", "personalized", "long_tail"]
Mode = Literal["accurate", "balanced", "novel"]
ExcludeSeen = Literal["none", "last", "all"]

SCORINGS: tuple[Scoring, ...] = get_args(Scoring)
MODES: tuple[Mode, ...] = get_args(Mode)
EXCLUDE_SEEN: tuple[ExcludeSeen, ...] = get_args(ExcludeSeen)

# Each mode's x: by scoring, by `exclude_seen`, by list length and by pool.
ModeXs = dict[Scoring, dict[ExcludeSeen, dict[int, dict[int, dict[Mode, float]]]]]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DataSummary(Record):
    fingerprint: str
    events: int
    items: int
    users: int
    sessions: int


class Ranking(Record):
    """What the ranker does unless a request says otherwise."""

    scoring: Scoring
    pool: int
    exclude_seen: ExcludeSeen
    temperature: float = 1.0  # Divides a method's scores into logits.
    width: float
    power: float
    population_mean: float
    population_spread: float


class IndexPlan(Record):
    factory: str  # In the notation of `faiss.index_factory`.
    oversample: float = 1  # Candidates that are scored exactly, for each one wanted.
    probes: int | None = None
    recall: float | None = None


class OperatingPoint(Record):
    """A mode's x, and what it gave on validation data."""

    x: float
    hit_rate: float
    tail_share: float
    coverage: float


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    created_at: datetime
    method: str
    settings: dict[str, Any]
    data: DataSummary
    latest_event_time: float | None = None  # In seconds since 1970.
    dislikes_below: float = 0.0  # A rating under this is a dislike.
    encoder: str  # The kind of encoder that reads this bundle.
    encoder_options: dict[str, Any]
    state_width: int = 0
    rescore_depth: int = 0  # How many candidates a rescorer sees.
    live_items: int  # The first rows of the catalogue. The others are retired, and count only in histories.
    ranking: Ranking
    index: IndexPlan
    calibration: dict[Scoring, dict[int, dict[Mode, OperatingPoint]]] = {}  # By list length, at the model's defaults.
    mode_xs: ModeXs = {}
    metrics: dict[str, Any] = {}
    metrics_measured: Literal["on validation data, before catch-up"] = "on validation data, before catch-up"
    checksums: dict[str, str] = {}
