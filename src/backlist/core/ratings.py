"""The formula that the rating methods rank by."""

import math

import numpy as np

from backlist.core.arrays import Floats, Ints
from backlist.core.kernels import kernel


@kernel
def times_chance_of_liking(
    items: Ints, products: Floats, state: Floats, vectors: Floats, variances: Floats, liked_from: float, noise: float
) -> Floats:
    """Multiplies each positive product by the Gaussian probability that the user rates the item above `liked_from`.

    `items` and `products` are [queries, candidates]. A row of `state` is a user's factors, then their variances.
    """
    scores, size = products.copy(), vectors.shape[1]
    for row in range(len(items)):
        for place, item in enumerate(items[row]):
            rating, variance = np.float32(0), np.float32(noise)
            for at in range(size):
                user, user_variance = state[row, at], state[row, size + at]
                rating += user * vectors[item, at]
                variance += vectors[item, at] ** 2 * user_variance + variances[item, at] * (user**2 + user_variance)
            if products[row, place] > 0:
                # A caller's own query may hold any numbers, so the variance has a floor.
                scores[row, place] *= 0.5 + 0.5 * math.erf(
                    (rating - liked_from) / math.sqrt(2 * max(float(variance), noise))
                )
    return scores
