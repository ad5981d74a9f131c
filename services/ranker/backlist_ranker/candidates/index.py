"""The FAISS index. It only proposes candidates: their scores always come from the plain item vectors."""

import math
import threading

import faiss
import numpy as np

from backlist.core.arrays import Floats, Ints
from backlist.bundle.manifest import IndexPlan
from backlist.host.system import gpu_number

# FAISS's limit for a search on a GPU.
_GPU_MOST_RESULTS = 2048
# An index's probes were chosen for about this many results. More of them lie in more cells.
_USUAL_COUNT = 128


def search_gpu(device: str) -> int | None:
    return gpu_number(device, faiss.get_num_gpus(), ", or FAISS cannot use it without the extra backlist[serve-gpu]")


class Index:
    def __init__(self, serialized: bytes, plan: IndexPlan) -> None:
        self._index = faiss.deserialize_index(np.frombuffer(serialized, np.uint8))
        self.set_effort(plan)

    def set_effort(self, plan: IndexPlan) -> None:
        self.oversample, self._probes = plan.oversample, plan.probes

    def __len__(self) -> int:
        return int(self._index.ntotal)

    def search(self, vectors: Floats, count: int) -> Ints:
        """Best first. A short row is padded with -1."""
        # OpenMP's limit belongs to the calling thread, and servers call from several.
        faiss.omp_set_num_threads(1)
        if self._probes:
            return self._search_cells(vectors, count, self._probes * max(math.isqrt(count // _USUAL_COUNT), 1))
        candidates: Ints = self._index.search(vectors, count)[1]
        return candidates

    def _search_cells(self, vectors: Floats, count: int, probes: int) -> Ints:
        """Cells around the longest vectors hold few items, so a query whose cells run out looks in more."""
        effort = faiss.SearchParametersIVF()
        effort.nprobe = probes
        candidates: Ints = self._index.search(vectors, count, params=effort)[1]
        if len(short := np.flatnonzero(candidates[:, -1] < 0)) and probes < faiss.extract_index_ivf(self._index).nlist:
            candidates[short] = self._search_cells(vectors[short], count, 4 * probes)
        return candidates


class GpuIndex(Index):
    """The stored index's fast-scan codes have no GPU form. A GPU compares with every vector instead."""

    def __init__(self, serialized: bytes, plan: IndexPlan, vectors: Floats, gpu: int) -> None:
        super().__init__(serialized, plan)
        flat = faiss.IndexFlatIP(vectors.shape[1])
        flat.add(vectors[: len(self)])
        self._resources = faiss.StandardGpuResources()
        self._on_gpu = faiss.index_cpu_to_gpu(self._resources, gpu, flat)
        self._lock = threading.Lock()  # GPU resources are not safe to share between threads.

    def search(self, vectors: Floats, count: int) -> Ints:
        if count > _GPU_MOST_RESULTS:
            return super().search(vectors, count)
        with self._lock:
            candidates: Ints = self._on_gpu.search(vectors, count)[1]
        return candidates
