"""Fits implicit's ALS or BPR on given pairs. Runs in the peers' environment.

It saves the factors at each of the given iterations, and prints as JSON each file and the seconds spent until then.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import threadpoolctl
from implicit.als import AlternatingLeastSquares
from implicit.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_matrix

MODELS = {"ALS": AlternatingLeastSquares, "BPR": BayesianPersonalizedRanking}

parser = argparse.ArgumentParser()
parser.add_argument("pairs", type=Path, help=".npz with users and items; the factors are saved beside it")
parser.add_argument("model", choices=MODELS)
parser.add_argument("settings", type=json.loads)
parser.add_argument("iterations", type=int, nargs="+")
arguments = parser.parse_args()
threadpoolctl.threadpool_limits(1, "blas")  # As implicit advises: it has threads of its own.

pairs = np.load(arguments.pairs)
matrix = csr_matrix((np.ones(len(pairs["users"]), np.float32), (pairs["users"], pairs["items"])))
model = MODELS[arguments.model](**arguments.settings, iterations=max(arguments.iterations), random_state=0)
spent, saved = [], []


def after_iteration(_: int, seconds: float, *rest: object) -> None:
    spent.append(seconds)
    if len(spent) in arguments.iterations:
        file = arguments.pairs.with_name(f"factors-{len(spent)}.npz")
        np.savez(file, users=model.user_factors, items=model.item_factors)
        saved.append({"iterations": len(spent), "seconds": sum(spent), "file": str(file)})


model.fit(matrix, show_progress=False, callback=after_iteration)
print(json.dumps(saved))
