import faiss
import numpy as np

from backlist_trainer.publishing.codes import trained_index


def test_the_gpus_clustering_index_is_freed(monkeypatch):
    """A CPU's index stands in for the GPUs'."""
    made, vectors = [], np.random.default_rng(0).normal(size=(1000, 8)).astype(np.float32)
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "index_cpu_to_all_gpus", lambda flat: made.append(flat) or flat)
    index = trained_index("RR8,IVF4,Flat", vectors, vectors)
    assert (made[0].ntotal, made[0].thisown, faiss.extract_index_ivf(index).clustering_index) == (4, True, None)
