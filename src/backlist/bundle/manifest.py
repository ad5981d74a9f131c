"""The description of a bundle: `manifest.json`."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from backlist.bundle.metrics import OperatingPoint, TrainingMetrics
from backlist.core.choices import ExcludeSeen, Kind, Mode, Scoring
from backlist.core.records import Record

FORMAT_VERSION = 2

# Each mode's x: by scoring, by `exclude_seen`, by list length and by pool.
ModeXs = dict[Scoring, dict[ExcludeSeen, dict[int, dict[int, dict[Mode, float]]]]]
# What each mode gave at the model's defaults: by scoring and by list length.
Calibration = dict[Scoring, dict[int, dict[Mode, OperatingPoint]]]


class DataSummary(Record):
    """Holds an event log's counts, and a hash by which the same log is recognised."""

    fingerprint: str
    events: int
    items: int
    users: int
    sessions: int


class Budget(Record):
    """Holds the accuracy that a mode may give up, which is the smaller of these two."""

    points: float = Field(ge=0, le=100)  # Of hit rate.
    percent: float = Field(ge=0, le=100)  # Of the hits.

    def allowed_loss(self, hit_rate: float) -> float:
        """Returns how much of this hit rate may be lost, as a share of all targets."""
        return min(self.points, self.percent * hit_rate) / 100


class Ranking(Record):
    """Holds the ranker's defaults, and the constants of its scorings."""

    scoring: Scoring
    pool: int
    exclude_seen: ExcludeSeen
    temperature: float = 1.0  # Divides a method's scores into logits.
    # Each event of a session counts this much of all of a subject's events. At 0 they are merely the latest.
    session_weight: float = Field(0.0, ge=0)
    width: float  # PERSONALIZED's, in standard deviations of a subject's rarities.
    power: float  # PERSONALIZED's, on an item's scaled rarity.
    population_mean: float  # Of the rarity of the items in all histories.
    population_spread: float
    budgets: dict[Mode, Budget] = Field(default_factory=dict)  # Without them, the fallback ignores the dial.


class IndexPlan(Record):
    """Says which FAISS index a bundle has, and how hard to search it."""

    factory: str  # In the notation of `faiss.index_factory`.
    oversample: float = 1  # Candidates that are scored exactly, for each one wanted.
    probes: int | None = None  # How many IVF lists are scanned.
    recall: float | None = None


class Lineage(Record):
    """Says what an update was derived from. The rest of its manifest describes the training run."""

    parent: str
    trained: str
    trained_at: datetime
    refused: bool = False  # Whether it was stored without a label.


class Manifest(Record):
    """Says how a version was trained, what was measured of it, and which files it has."""

    format_version: int = FORMAT_VERSION  # As it was stored.
    created_at: datetime
    method: str
    settings: dict[str, Any]
    data: DataSummary
    latest_event_time: float | None = None  # In seconds since 1970.
    log_seconds: float | None = None  # From the first event to the latest.
    dislikes_below: float = 0.0  # A rating under this is a dislike.
    ranking: Ranking
    index: IndexPlan
    calibration: Calibration = Field(default_factory=dict)
    mode_xs: ModeXs = Field(default_factory=dict)
    # What other kinds of subject need, at the default pool. A mode's x is never below that of its subject's kind.
    kind_xs: dict[Kind, ModeXs] = Field(default_factory=dict)
    metrics: TrainingMetrics | None = None  # None only while the trainer measures them.
    metrics_measured: Literal["on validation data, before catch-up"] = "on validation data, before catch-up"
    update: Lineage | None = None
    checksums: dict[str, str] = Field(default_factory=dict)
    shared: dict[str, str] = Field(default_factory=dict)  # For a file in another version's folder, that version.

    @property
    def trained_at(self) -> datetime:
        """When the training run ended, which for an update is before its own making."""
        return self.update.trained_at if self.update else self.created_at

    @property
    def measured(self) -> TrainingMetrics:
        """The metrics of a finished version."""
        assert self.metrics is not None
        return self.metrics
