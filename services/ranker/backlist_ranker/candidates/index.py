"""The FAISS index. It only proposes candidates: their scores always come from the plain item vectors."""

import math
import threading

import faiss
import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.manifest import IndexPlan
from backlist.bundle.parts import SearchIndex
from backlist.core.arrays import Floats, Ints
from backlist.errors import BundleError
from backlist.host.system import gpu_number

# FAISS's limit for a search on a GPU.
_GPU_MOST_RESULTS = 2048
_GPU_SCRATCH_BYTES = 2**27  # FAISS would reserve 1.5 GiB for each loaded version.
# An index's probes were chosen for about this many results. More of them lie in more IVF lists.
_USUAL_COUNT = 128


def search_gpu(device: str) -> int | None:
    """Returns the number of the GPU that `device` names, or None for the CPU."""
    return gpu_number(device, faiss.get_num_gpus(), ", or FAISS cannot use it without the extra backlist[serve-gpu]")


def deserialized(content: bytes) -> faiss.Index:
    """Returns the FAISS index that these bytes hold."""
    return faiss.deserialize_index(np.frombuffer(content, np.uint8))


class Index:
    """Searches a stored index on the CPU, and answers in catalogue rows."""

    def __init__(self, stored: SearchIndex, plan: IndexPlan) -> None:
        self._index = stored.loaded("serialized", deserialized)
        self.rows = stored.rows
        self._row_of_id = np.append(stored.rows, -1)  # FAISS pads with -1, which so stays -1.
        self.set_effort(plan)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of indexed vectors, and their length."""
        return self._index.ntotal, self._index.d

    def set_effort(self, plan: IndexPlan) -> None:
        """Sets how many IVF lists a search scans, and how many candidates it proposes for each one wanted."""
        self.oversample, self._probes = plan.oversample, plan.probes

    def search(self, vectors: Floats, count: int) -> Ints:
        """Returns items [queries, count], best first. A short row is padded with -1."""
        return self._row_of_id.take(self._search(vectors, count))

    def _search(self, vectors: Floats, count: int) -> Ints:
        # OpenMP's limit belongs to the calling thread, and servers call from several.
        faiss.omp_set_num_threads(1)
        if self._probes:
            return self._search_lists(vectors, count, self._probes * max(math.isqrt(count // _USUAL_COUNT), 1))
        ids: Ints = self._index.search(vectors, count)[1]
        return ids

    def _search_lists(self, vectors: Floats, count: int, probes: int) -> Ints:
        """The IVF lists around the longest vectors hold few items, so a query whose lists run out scans more."""
        effort = faiss.SearchParametersIVF()
        effort.nprobe = probes
        ids: Ints = self._index.search(vectors, count, params=effort)[1]
        if len(short := np.flatnonzero(ids[:, -1] < 0)) and probes < faiss.extract_index_ivf(self._index).nlist:
            ids[short] = self._search_lists(vectors[short], count, 4 * probes)
        return ids


class GpuIndex(Index):
    """Compares a query with every vector on a GPU, since the stored index's fast-scan codes have no GPU form."""

    def __init__(self, stored: SearchIndex, plan: IndexPlan, vectors: Floats, gpu: int) -> None:
        super().__init__(stored, plan)
        flat = faiss.IndexFlatIP(vectors.shape[1])
        flat.add(vectors[self.rows])
        self._resources = faiss.StandardGpuResources()
        self._resources.setTempMemory(_GPU_SCRATCH_BYTES)
        self._on_gpu = faiss.index_cpu_to_gpu(self._resources, gpu, flat)
        self._lock = threading.Lock()  # GPU resources are not safe to share between threads.

    def _search(self, vectors: Floats, count: int) -> Ints:
        if count > _GPU_MOST_RESULTS:
            return super()._search(vectors, count)
        with self._lock:
            ids: Ints = self._on_gpu.search(vectors, count)[1]
        return ids


def load_index(bundle: Bundle, gpu: int | None) -> Index:
    """Loads a bundle's index, which must hold exactly its live items."""
    stored, plan, vectors = bundle.index, bundle.manifest.index, bundle.items.vectors
    assert stored is not None
    offsets = bundle.item_offsets()[:, : 2 * bundle.long_tail.indexed]
    index = Index(stored, plan) if gpu is None else GpuIndex(stored, plan, np.hstack([vectors, offsets]), gpu)
    live = np.flatnonzero(bundle.catalogue.live)
    if index.shape != (len(live), bundle.dimensions + offsets.shape[1]) or not np.array_equal(
        np.sort(index.rows), live
    ):
        raise BundleError(f"{bundle.model}/{bundle.version} cannot be used: its index is not of its live items")
    return index
