"""Turns users' attributes into one-hot columns, alike for a user file and for a request."""

import math
import re
from bisect import bisect_right
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

AGE_CUTS = [18, 25, 35, 45, 50, 56]
# An attribute with more values is an id of some kind, unless it is a number and can be cut into bands.
MAX_VALUES = 50
_BANDS = 7
_AROUND_A_NUMBER = re.compile(r"^[$€£¥₹]|(?<=\d)\D+$")


def as_number(value: str) -> float:
    """Parses a number, ignoring a currency sign before it or a unit after it. Anything else gives NaN."""
    try:
        return float(_AROUND_A_NUMBER.sub("", value))
    except ValueError:
        return math.nan


class AttributeCoder:
    """Gives each value of each attribute a one-hot column. Numbers are cut into bands."""

    def __init__(self, spec: dict[str, dict[str, Any]]) -> None:
        """`spec` has each attribute's `first` column, and either its `values` or the `cuts` between its bands."""
        self.spec = spec
        self.width = sum(len(own["values"]) if "values" in own else len(own["cuts"]) + 1 for own in spec.values())

    @classmethod
    def fit(cls, counts: Mapping[str, Mapping[str, int]]) -> Self:
        """Chooses the columns, from how many users have each value of each attribute."""
        coder = cls({})
        for name, values in counts.items():
            numbers = np.repeat(list(map(as_number, values)), list(values.values()))
            is_age, numeric = _key(name) == "age", len(numbers) and np.isfinite(numbers).all()
            own: dict[str, Any]
            if numeric and (is_age or len(values) > MAX_VALUES):
                own = {"cuts": AGE_CUTS if is_age else np.quantile(numbers, np.arange(1, _BANDS) / _BANDS).tolist()}
            elif 1 < len(values) <= MAX_VALUES:
                own = {"values": sorted(set(map(_key, values)))}
            else:
                continue
            coder = cls({**coder.spec, _key(name): {"first": coder.width, **own}})
        return coder

    def column(self, name: str, value: str) -> int | None:
        """Returns a value's column, or None for an attribute or a value that training did not have."""
        own = self.spec.get(_key(name), {})
        if "cuts" in own and math.isfinite(number := as_number(value)):
            return int(own["first"] + bisect_right(own["cuts"], number))
        if _key(value) in own.get("values", ()):
            return int(own["first"] + own["values"].index(_key(value)))
        return None


def _key(text: str) -> str:
    return text.strip().casefold()
