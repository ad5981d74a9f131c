"""Times implicit's ways to make one user's list from given factors. Runs in the peers' environment, and prints JSON.

Each user's row of seen items is ready before the clock starts, and no id is translated, in implicit's favour.
"""

import argparse
import json

import numpy as np
from implicit.als import AlternatingLeastSquares
from implicit.ann.faiss import FaissModel
from implicit.recommender_base import RecommenderBase
from scipy.sparse import csr_matrix

from timing import rate_of

COUNT, CELLS, PROBES = 20, 400, (10, 20, 30, 45, 70, 100, 150, 200)

parser = argparse.ArgumentParser()
parser.add_argument("pairs", help=".npz with users and items")
parser.add_argument("factors", help=".npz with the factors of users and items")
parser.add_argument("--recall", type=float, required=True, help="the share of the exact lists that an index must find")
parser.add_argument("--seconds", type=float, required=True)
arguments = parser.parse_args()

pairs, factors = np.load(arguments.pairs), np.load(arguments.factors)
matrix = csr_matrix((np.ones(len(pairs["users"]), np.float32), (pairs["users"], pairs["items"])))
users = list(enumerate(matrix))
# ALS and BPR share one `recommend`. With no iterations, fitting only builds the index.
exact = AlternatingLeastSquares(factors=factors["items"].shape[1], iterations=0, num_threads=1)
exact.user_factors, exact.item_factors = factors["users"], factors["items"]
indexed = FaissModel(exact, approximate_similar_items=False, nlist=CELLS)
indexed.fit(matrix, show_progress=False)


def lists(model: RecommenderBase) -> list[np.ndarray]:
    return [model.recommend(*user, N=COUNT)[0] for user in users[::10]]


def rate(model: RecommenderBase) -> float:
    return rate_of(lambda user: model.recommend(*user, N=COUNT), users, arguments.seconds)


rates, wanted = {"exact search": rate(exact)}, lists(exact)
for probes in PROBES:
    indexed.recommend_index.nprobe = probes
    if np.mean([np.isin(*pair) for pair in zip(wanted, lists(indexed), strict=True)]) >= arguments.recall:
        rates[f"FAISS with {probes} probes"] = rate(indexed)
        break
print(json.dumps(rates))
