"""Learns a FAISS index's codes, and fills it with items."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import faiss
import numpy as np

from backlist.core.arrays import Floats, Ints

_ITEMS_PER_PASS = 100_000


def trained_index(factory: str, items: Floats, queries: Floats) -> faiss.Index:
    """Returns an empty index whose codes suit these samples."""
    dimensions = items.shape[1]
    index = faiss.index_factory(dimensions, factory, faiss.METRIC_INNER_PRODUCT)
    if (matrix := _rotation(index)) is not None:
        scales = _balancing_scales(items, queries)
        with _clustering_on_gpus(index):
            index.train(items / scales)
        # From here on the rotation gives the queries the scales that the items lost.
        faiss.copy_array_to_vector((faiss.vector_to_array(matrix).reshape(-1, dimensions) * scales).ravel(), matrix)
    return index


@contextmanager
def _clustering_on_gpus(index: faiss.Index) -> Iterator[None]:
    """Finding the IVF centroids is most of the work. What is stored is still a form that a CPU loads."""
    if not faiss.get_num_gpus() or (lists := faiss.try_extract_index_ivf(index)) is None:
        yield
        return
    lists.clustering_index = on_gpus = faiss.index_cpu_to_all_gpus(faiss.IndexFlatIP(lists.d))
    # The assignment took it from Python, and FAISS would never free it.
    on_gpus.thisown = True  # type: ignore[attr-defined]
    try:
        yield
    finally:
        lists.clustering_index = None  # type: ignore[assignment]


def filled(index: faiss.Index, vectors_of: Callable[[Ints], Floats], rows: Ints) -> bytes:
    """Adds these items to the index, and returns it serialized."""
    matrix = _rotation(index)
    # The lengths of the rotation's columns are the scales, which an item must first lose and then not be given.
    squares = 1 if matrix is None else np.square(faiss.vector_to_array(matrix).reshape(-1, index.d)).sum(0)
    for part in np.array_split(rows, 1 + len(rows) // _ITEMS_PER_PASS):
        index.add(vectors_of(part) / squares)
    return bytes(faiss.serialize_index(index))


def _rotation(index: faiss.Index) -> Any:
    """Returns the matrix that the index first applies to a vector, or None if it has none."""
    first = faiss.downcast_VectorTransform(index.chain.at(0)) if isinstance(index, faiss.IndexPreTransform) else None
    return first.A if isinstance(first, faiss.LinearTransform) else None  # Format 1 may only pad.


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
