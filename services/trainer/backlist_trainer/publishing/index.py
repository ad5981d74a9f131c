"""Chooses and builds the FAISS index: the cheapest to search of those that reach the recall asked for."""

import math
from collections.abc import Iterator
from itertools import product

import faiss
import numpy as np
import torch

from backlist.bundle.manifest import IndexPlan
from backlist.bundle.parts import SearchIndex
from backlist.core.arrays import Floats, Ints, Ragged
from backlist.core.queries import Embeddings
from backlist_ranker.candidates.index import Index, with_biases
from backlist_ranker.candidates.retrieval import Retriever, with_bias_weight
from backlist_ranker.scoring.relevance import ScoredCandidates, product_logits

RECALL_DEPTH = 30

# Fewer vectors than this are too few to learn codes from.
_CODED_ITEMS = 1000
# From this many items on, an IVF index can pay.
_IVF_ITEMS = 200_000
_SAMPLE = 100_000
_OVERSAMPLES = (2, 2.5, 3, 4, 6, 8, 12, 16, 24, 32)
_PROBES = (16, 32, 64, 128, 256, 512)
# Rough nanoseconds on one core, which only put the plans in order: to read a code or a plain number, to prepare a
# search among codes, and to keep a candidate.
_CODE_COST, _NUMBER_COST, _TABLE_COST, _CANDIDATE_COST = 0.012, 0.2, 10_000, 150


class ExactIndex(Index):
    """Searches exactly by one matrix product, which for many queries is far faster than a scan for each."""

    def __init__(self, indexed: Floats, rows: Ints) -> None:
        self._vectors, self.rows, self._row_of_id, self.oversample = indexed, rows, np.append(rows, -1), 2

    def _search(self, vectors: Floats, count: int) -> Ints:
        ids: Ints = faiss.knn(vectors, self._vectors, count, faiss.METRIC_INNER_PRODUCT)[1]
        return ids


def build_index(
    vectors: Floats,
    rows: Ints,
    queries: Embeddings,
    hidden: Ragged,
    recall: float,
    first: str = "",
    biases: Floats | None = None,
) -> tuple[SearchIndex, IndexPlan]:
    """Indexes the vectors of these rows. The recall is that of the ranker's own pools, for these queries.

    The factory `first` is tried before any cheaper one, which saves building those again for a similar model.
    """
    held = with_biases(vectors, biases)
    live, indexed = len(rows), held if len(rows) == len(held) else held[rows]
    asked = queries.vectors if biases is None else with_bias_weight(queries.vectors, 1)

    def pools(index: Index) -> ScoredCandidates:
        retriever = Retriever(index, vectors, np.ones(len(vectors), np.float32), biases)
        candidates = retriever.nearest(queries, hidden, None, RECALL_DEPTH)
        logits = product_logits(queries, vectors, candidates)
        logits += 0 if biases is None else biases[candidates.items.values]
        return ScoredCandidates.best(candidates, logits, RECALL_DEPTH)

    exact = pools(ExactIndex(indexed, rows))
    # Where lengths differ, the few long vectors fill most pools. Codes learned from a plain sample would clip them.
    random, size = np.random.default_rng(0), min(live, _SAMPLE // 2)
    sample = held[np.concatenate([random.choice(rows, size, replace=False), random.choice(exact.items.ravel(), size)])]
    built: dict[str, tuple[SearchIndex, Index]] = {}
    for _, plan in sorted(_plans(indexed), key=lambda pair: (pair[1].factory != first, pair[0])):
        if plan.factory not in built:
            stored = SearchIndex(rows=rows, serialized=_serialized(plan.factory, indexed, sample, asked))
            built[plan.factory] = stored, Index(stored, plan)
        stored, index = built[plan.factory]
        index.set_effort(plan)
        found = shared_shares(pools(index), exact)
        # Other queries will differ a little from these, so this leaves a margin.
        if (
            found.mean() - 3 * found.std() / math.sqrt(len(found)) >= recall + (1 - recall) / 4
            or plan.factory == "Flat"
        ):
            return stored, plan.model_copy(update={"recall": float(found.mean())})
    raise AssertionError("one of the plans is exact")


def shared_shares(found: ScoredCandidates, exact: ScoredCandidates) -> Floats:
    """Returns, for each query, the share of the exact pool that was found."""
    places = np.arange(exact.items.shape[1])
    found_items = np.where(places < found.sizes[:, np.newaxis], found.items, -1)
    present = (exact.items[:, :, np.newaxis] == found_items[:, np.newaxis]).any(2) & (
        places < exact.sizes[:, np.newaxis]
    )
    shares: Floats = np.where(exact.sizes > 0, present.sum(1) / np.maximum(exact.sizes, 1), 1)
    return shares


def _plans(vectors: Floats) -> Iterator[tuple[float, IndexPlan]]:
    """Each index at each effort, with what a search would cost."""
    items, dimensions = vectors.shape
    # All codes share one scale. Where some dimensions are far wider than others, a random rotation evens them out.
    narrow, wide = np.quantile(vectors[:: 1 + items // 10_000].std(0), [0.05, 0.95])
    transform = "RR" if wide > 1.25 * narrow else "Pad"
    pool_cost = RECALL_DEPTH * (_CANDIDATE_COST + 2 * _NUMBER_COST * dimensions)
    yield _NUMBER_COST * items * dimensions + pool_cost, IndexPlan(factory="Flat")
    # Four bits for two numbers, or for each: short codes suit only vectors of about one length.
    for group in (2, 1) if items >= _CODED_ITEMS else ():
        codes = 2 * math.ceil(dimensions / group / 2)
        widened, coding, scan_cost = f"{transform}{codes * group}", f"PQ{codes}x4fs", _CODE_COST * items * codes
        for oversample in _OVERSAMPLES:
            plan = IndexPlan(factory=f"{widened},{coding}", oversample=oversample)
            yield _TABLE_COST + scan_cost + oversample * pool_cost, plan
        lists = 2 ** round(math.log2(2 * math.sqrt(items)))
        for probes, oversample in product(_PROBES, (4, 12)) if items >= _IVF_ITEMS else ():
            plan = IndexPlan(factory=f"{widened},IVF{lists},{coding}", oversample=oversample, probes=probes)
            probing_cost = _NUMBER_COST * lists * dimensions + 2 * scan_cost * probes / lists
            yield _TABLE_COST + probing_cost + oversample * pool_cost, plan


def _serialized(factory: str, vectors: Floats, sample: Floats, queries: Floats) -> bytes:
    # Learning codes is hundreds of tiny jobs, which threads only slow down.
    faiss.omp_set_num_threads(torch.get_num_threads() if "IVF" in factory else 1)
    dimensions, rotated = vectors.shape[1], factory.startswith("RR")
    index = faiss.index_factory(dimensions, factory, faiss.METRIC_INNER_PRODUCT)
    if "IVF" in factory and faiss.get_num_gpus():
        # Finding the IVF centroids is most of the work. What is stored is still a form that a CPU loads.
        on_gpu = faiss.index_cpu_to_all_gpus(faiss.IndexFlatIP(faiss.extract_index_ivf(index).d))
        faiss.extract_index_ivf(index).clustering_index = on_gpu
    scales = _balancing_scales(sample, queries) if rotated else np.ones(dimensions, np.float32)
    index.train(sample / scales)
    for part in np.array_split(vectors, 1 + len(vectors) // _SAMPLE):
        index.add(part / scales)
    if rotated:
        # From here on the rotation sees only queries, and gives them the scales that the items lost.
        matrix = faiss.downcast_VectorTransform(index.chain.at(0)).A  # type: ignore[attr-defined]
        faiss.copy_array_to_vector((faiss.vector_to_array(matrix).reshape(-1, dimensions) * scales).ravel(), matrix)
    return bytes(faiss.serialize_index(index))


def _balancing_scales(items: Floats, queries: Floats) -> Floats:
    """Taken from the items and given to the queries, they make each dimension as wide on both sides.

    That keeps every product, and makes the codes' error in it least.
    """
    # What all items share costs nothing to code, but what all queries share weighs on every error.
    item_widths, query_widths = (
        np.maximum(widths, 1e-3 * widths.max() + 1e-12)
        for widths in (items.std(0), np.sqrt(np.square(queries).mean(0)))
    )
    scales: Floats = np.sqrt(item_widths / query_widths)
    return scales
