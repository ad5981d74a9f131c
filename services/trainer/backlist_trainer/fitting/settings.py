"""The settings that every method has. Each method's own class adds to these."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, ValidationError

from backlist.bundle.manifest import Budget
from backlist.core.choices import ExcludeSeen, Mode, Scoring
from backlist.core.records import Record
from backlist.errors import InputError
from backlist.limits import MAX_POOL

DEFAULT_BUDGETS: dict[Mode, Budget] = {
    "accurate": Budget(points=0.1, percent=0.2),
    "balanced": Budget(points=1, percent=2),
    "novel": Budget(points=5, percent=10),
}
NEW_ITEM_SHARE = 0.1


class Settings(Record):
    """Holds the settings that every method has. docs/methods.md explains them."""

    # What `variant=published` changes, unless the user sets it too.
    PUBLISHED: ClassVar[dict[str, Any]] = {}
    # For each variant, the values that `backlist tune` tries.
    SEARCH: ClassVar[dict[str, dict[str, list[Any]]]] = {}

    variant: Literal["default", "published"] = "default"
    seed: int = Field(0, ge=0, lt=2**32)
    holdout: float = Field(0.1, gt=0, le=0.5)
    min_item_events: int = Field(1, ge=1)
    retire_after_days: float | None = Field(None, gt=0)
    catch_up: bool = True
    terms: bool = True  # Whether relevance may gain neighbour, content, popularity and repeat terms.
    new_item_share: float = Field(NEW_ITEM_SHARE, ge=0, le=1)  # At 0, an item needs an event to be listed.

    scoring: Scoring = "long_tail"
    pool: int = Field(30, ge=1, le=MAX_POOL)
    exclude_seen: ExcludeSeen = "all"
    budgets: dict[Mode, Budget] = DEFAULT_BUDGETS
    personalized_width: float = Field(1.5, gt=0)
    personalized_power: float = Field(3.0, ge=0)
    index_recall: float = Field(0.995, gt=0, le=1)

    @property
    def has_terms(self) -> bool:
        """Whether the terms are fitted. A published variant stays as its paper has it."""
        return self.terms and self.variant == "default"

    @property
    def reads_pasts(self) -> bool:
        """Whether a model of sessions also learns from its users' earlier ones, and answers their ids."""
        return False

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Returns the settings from what the user set, nested or with dotted keys, or raises an `InputError`."""
        values: dict[str, Any] = {"budgets": {mode: budget.model_dump() for mode, budget in DEFAULT_BUDGETS.items()}}
        if given.get("variant") == "published":
            values |= {"new_item_share": 0, **cls.PUBLISHED}
        for key, value in given.items():
            _assign(values, str(key).split("."), value)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(explain(error, "setting", list(cls.model_fields))) from error


def explain(error: ValidationError, noun: str, known: list[str]) -> str:
    """Returns pydantic's first complaint as a sentence about a setting or an option."""
    problem = error.errors()[0]
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"there is no {noun} {name!r}; there are: {', '.join(sorted(known))}"
    return f"the {noun} {name} cannot be {problem['input']!r}: {problem['msg'].lower()}"


def _assign(values: dict[str, Any], path: list[str], value: Any) -> None:
    key, *rest = path
    if rest or isinstance(value, dict):
        inner = values[key] = values[key] if isinstance(values.get(key), dict) else {}
        for inner_path, inner_value in [(rest, value)] if rest else [([name], one) for name, one in value.items()]:
            _assign(inner, inner_path, inner_value)
    else:
        values[key] = value
