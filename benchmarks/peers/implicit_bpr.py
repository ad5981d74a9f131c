"""implicit's BPR and ALS on given pairs. Runs in the peers' environment, saves their factors and prints JSON."""

import json
import sys
import time

import numpy as np
import threadpoolctl
from implicit.als import AlternatingLeastSquares
from implicit.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_matrix

pairs_file, factors_file = sys.argv[1:]
pairs = np.load(pairs_file)
matrix = csr_matrix((np.ones(len(pairs["users"]), np.float32), (pairs["users"], pairs["items"])))
threadpoolctl.threadpool_limits(1, "blas")  # As implicit advises: it has threads of its own.
factors, seconds = {}, {}

bpr = BayesianPersonalizedRanking(factors=128, learning_rate=0.05, regularization=0.005, iterations=300, random_state=0)
spent = 0.0


def after_epoch(epoch, elapsed, *_):
    global spent
    spent += elapsed
    if (epoch + 1) % 50 == 0:
        name = f"bpr-{epoch + 1}"
        seconds[name], factors[f"{name}-users"], factors[f"{name}-items"] = (
            spent,
            bpr.user_factors.copy(),
            bpr.item_factors.copy(),
        )


bpr.fit(matrix, show_progress=False, callback=after_epoch)

als = AlternatingLeastSquares(factors=192, regularization=10, alpha=20, iterations=15, random_state=0)
start = time.perf_counter()
als.fit(matrix, show_progress=False)
seconds["als"], factors["als-users"], factors["als-items"] = (
    time.perf_counter() - start,
    als.user_factors,
    als.item_factors,
)
np.savez(factors_file, **factors)

rows = [matrix[user] for user in range(matrix.shape[0])]
start = time.perf_counter()
for user, row in enumerate(rows):
    als.recommend(user, row, N=20)
print(json.dumps({"seconds": seconds, "lists_per_second": len(rows) / (time.perf_counter() - start)}))
