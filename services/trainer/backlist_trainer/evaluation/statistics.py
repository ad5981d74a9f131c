"""Sampling error, where cases come in dependent groups: the clicks of a session, the events of a user."""

import numpy as np

from backlist.core.arrays import Array, Ints

Z_95 = 1.96


def clustered_errors(sums: Array, squares: Array, weighted: Array, sizes: Ints) -> Array:
    """Returns the cluster-robust standard errors of means.

    It takes three sums over the groups: of a group's total, of that squared, and of that times the group's size.
    """
    means = sums / sizes.sum()
    errors: Array = np.sqrt(np.maximum(squares - 2 * means * weighted + means**2 * (sizes @ sizes), 0)) / sizes.sum()
    return errors


def standard_error(values: Array, groups: Ints) -> float:
    """Returns the cluster-robust standard error of the values' mean."""
    totals, sizes = np.bincount(groups, values), np.bincount(groups)
    return float(clustered_errors(np.asarray(totals.sum()), totals @ totals, totals @ sizes, sizes))
