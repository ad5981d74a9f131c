"""What was measured of a model, for the manifest and for `--json`. docs/dial.md defines each metric."""

from typing import Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from backlist.core.choices import ExcludeSeen, Kind, Scoring
from backlist.core.records import Record

# The name of the results at x = 1, beside those of the modes and the baselines.
RELEVANCE_ONLY = "x=1"
# A live item is stale if it has had no event for this long.
STALE_DAYS = 90


class _Figures(Record):
    @model_serializer(mode="wrap")
    def _only_what_was_measured(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if name in self.model_fields_set}


class Headline(_Figures):
    """Holds the three figures by which a position of the dial is judged."""

    hit_rate: float
    tail_share: float
    coverage: float


class OperatingPoint(Headline):
    """Holds an x, and what it gave."""

    x: float


class SweepPoint(OperatingPoint):
    """Holds one step of a sweep of the dial."""

    min_max_novelty: float


class ListFigures(Headline):
    """Holds the metrics of one set of lists. Each `_margin` is half of a 95% confidence interval."""

    mrr: float
    ndcg: float
    recall: float
    precision: float
    f_measure: float
    tail_hits: int
    tail_hit_rate: float
    hit_rate_margin: float
    tail_share_margin: float
    mrr_margin: float
    ndcg_margin: float
    recall_margin: float

    # A version of format 1 has none of these three.
    rare_half_share: float | None = None
    well_shown_share: float | None = None
    gini: float | None = None

    # Only a version with items that have no event has these three.
    new_item_share: float | None = None
    new_item_hit_rate: float | None = None
    known_item_hit_rate: float | None = None

    # Training leaves out these slower ones.
    mean_popularity: float | None = None
    intra_list_distance: float | None = None
    unheard_share: float | None = None
    min_max_novelty: float | None = None
    unseen_share: float | None = None
    history_distance: float | None = None
    log_popularity: float | None = None
    self_information: float | None = None
    unpopularity: float | None = None
    popularity_gap: float | None = None
    redundancy: float | None = None
    discounted_novelty: float | None = None

    # A baseline has neither.
    x: float | None = None
    sacrifice_ratio: float | None = None


class Estimate(_Figures):
    """Holds a mean and its standard error."""

    mean: float
    error: float


class RatingErrors(_Figures):
    """Holds the errors of predicted ratings."""

    mae: float
    rmse: float


class Results(_Figures):
    """Holds a model's figures on one set of cases: at x = 1 and in each mode, beside the baselines."""

    protocol: str
    count: int
    pool: int
    scoring: Scoring
    exclude_seen: ExcludeSeen
    cases: int
    targets: int
    unknown_targets: int
    new_item_targets: int = 0
    results: dict[str, ListFigures]
    lead_over_popularity: Estimate | None = None  # In hit rate, at x = 1.
    ratings: RatingErrors | None = None

    @property
    def hit_rate_name(self) -> str:
        """What tables call `hit_rate`. It is the usual Hit@K only if each list has one event to find."""
        return f"{'Hit' if self.targets == self.cases else 'Events found'}@{self.count}"


class CatalogueFacts(_Figures):
    """Holds what a shop should know about its dead stock, and about items and events that the model leaves out."""

    live: int
    retired: int
    only_anonymous: int = 0
    outlier_events: int = 0
    listed_without_events: int = 0  # Of those, only the ones that are not served.
    new: int = 0  # Live items with no event, which are placed by their content.
    not_products: list[str] = Field(default_factory=list)  # The ids of live items that look like fees or services.
    hidden_repeats: int = 0  # Events in which a user returned to an item, if the default lists hide those.
    stale: int = 0
    stale_share: float = 0.0  # Their share of the lists.


class KindFigures(_Figures):
    """Holds what one kind of subject gets, at x = 1 and in each mode."""

    cases: int
    targets: int
    results: dict[str, OperatingPoint]


class Epoch(_Figures):
    """Holds one point of the learning curve."""

    loss: float
    validation: float
    seconds: float
    bytes_sent: int


class TrainingMetrics(Results):
    """Holds what a training run measured on its validation data."""

    lead_over_popularity: Estimate
    catalogue: CatalogueFacts
    kinds: dict[Kind, KindFigures] = Field(default_factory=dict)
    curve: list[Epoch]
    notes: dict[str, float]  # Figures that are particular to the method.
