"""Event log in, published bundle out."""

import os

# OpenMP reads this once, as torch or FAISS loads. By default a thread spins for milliseconds while it waits for
# another, and on a busy machine that keeps the other from running: a step then takes up to four times as long.
OPENMP_SETTINGS = {"GOMP_SPINCOUNT": os.environ.setdefault("GOMP_SPINCOUNT", "300")}
