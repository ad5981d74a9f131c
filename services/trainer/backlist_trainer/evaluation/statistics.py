"""Sampling error, where cases come in dependent groups: the clicks of a session, the events of a user."""

import numpy as np

from backlist.core.arrays import Array, Ints

Z_95 = 1.96


def standard_errors(sums: Array, sizes: Ints, all_sizes: Ints) -> Array:
    """Returns the cluster-robust error of each column's mean. `sums` and `sizes` may leave out groups of zeros."""
    total = all_sizes.sum()
    means = sums.sum(0) / total
    squares = np.square(sums, dtype=np.float64).sum(0) - 2 * means * (sizes @ sums) + means**2 * (all_sizes @ all_sizes)
    errors: Array = np.sqrt(np.maximum(squares, 0)) / total
    return errors


def standard_error(values: Array, groups: Ints) -> float:
    """Returns the cluster-robust standard error of the values' mean."""
    sizes = np.bincount(groups)
    return float(standard_errors(np.bincount(groups, values)[:, np.newaxis], sizes, sizes)[0])
