"""The statistics of an experiment. The visitor is the unit, since their lists and clicks depend on each other."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from backlist.core.arrays import Array, Ints
from backlist_trainer.evaluation.statistics import Z_95, clustered_errors

FALSE_VERDICTS, POWER = 0.05, 0.9
# The split is checked at every look, and must hardly ever raise a false alarm.
_FALSE_ALARMS = 0.001
# With fewer visitors who did what counts, the goal's spread is not yet known.
_FEWEST_SUCCESSES = 30

type Outcome = Literal["better", "worse", "no difference"]


class Rate(NamedTuple):
    """Holds a ratio of two sums over visitors, and its standard error."""

    value: float
    error: float

    @classmethod
    def of(cls, counts: Array, bases: Array) -> Rate:
        """Takes each visitor's part of the numerator, and of the denominator."""
        if not bases.sum():
            return cls(0.0, 0.0)
        counts, bases = counts.astype(float), bases.astype(float)
        error = clustered_errors(np.asarray(counts.sum()), counts @ counts, counts @ bases, bases)
        return cls(float(counts.sum() / bases.sum()), float(error))

    def interval(self) -> dict[str, float]:
        """Returns the value with the ends of its 95% confidence interval."""
        return {"value": self.value, "low": self.value - Z_95 * self.error, "high": self.value + Z_95 * self.error}

    def over(self, control: Rate) -> Rate | None:
        """Returns by what share it exceeds the control's, or None if that is 0."""
        if not control.value:
            return None
        ratio = self.value / control.value
        return Rate(ratio - 1, math.hypot(self.error, ratio * control.error) / control.value)


class Verdict(NamedTuple):
    """Holds what may be concluded so far."""

    state: Literal["uneven split", "too early", "decided"]
    needed_visitors: int | None  # In all arms together. None while too little has happened to tell.
    outcomes: list[Outcome]  # Once it is decided, of each arm but the control.


def judge(arms: Ints, counts: Array, bases: Array, shares: Sequence[float], lift: float) -> Verdict:
    """Compares each arm with the first. It takes each visitor's arm, and their parts of the goal's ratio.

    It is a fixed-horizon test, which decides only once the visitors suffice to find a `lift` with `POWER`.
    """
    threshold = _quantile(FALSE_VERDICTS / (len(shares) - 1))
    needed = _needed_visitors(counts, bases, shares, lift, threshold)
    if _is_uneven(np.bincount(arms, minlength=len(shares)), np.array(shares)):
        return Verdict("uneven split", needed, [])
    if needed is None or len(arms) < needed:
        return Verdict("too early", needed, [])
    control, *others = (Rate.of(counts[arms == arm], bases[arms == arm]) for arm in range(len(shares)))
    outcomes: list[Outcome] = []
    for own in others:
        is_clear = abs(own.value - control.value) > threshold * math.hypot(own.error, control.error)
        outcomes.append("no difference" if not is_clear else "better" if own.value > control.value else "worse")
    return Verdict("decided", needed, outcomes)


def _needed_visitors(counts: Array, bases: Array, shares: Sequence[float], lift: float, threshold: float) -> int | None:
    """It goes by all arms together, since the control's luck alone would then decide when to stop."""
    if np.count_nonzero(counts) < _FEWEST_SUCCESSES or not min(shares):
        return None
    pooled = Rate.of(counts, bases)
    # A real lift raises the pooled rate and its variance, which the last factor allows for.
    variance = len(counts) * (pooled.error / pooled.value) ** 2 * (1 + lift)
    span = (threshold + NormalDist().inv_cdf(POWER)) / lift
    return math.ceil(span**2 * variance * (1 / shares[0] + 1 / min(shares[1:])))


def _is_uneven(sizes: Ints, shares: Array) -> bool:
    """Says whether the arms' sizes are further from their shares than chance allows: a sample ratio mismatch."""
    spreads = np.sqrt(sizes.sum() * shares * (1 - shares))
    return bool((np.abs(sizes - sizes.sum() * shares) - 1 > _quantile(_FALSE_ALARMS / len(shares)) * spreads).any())


def _quantile(two_sided: float) -> float:
    return NormalDist().inv_cdf(1 - two_sided / 2)
