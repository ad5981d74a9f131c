import faiss
import numpy as np
import pytest

from backlist_ranker.candidates.index import deserialized
from backlist_trainer.publishing.codes import filled, trained_index


@pytest.mark.parametrize("factory", ["Flat", "RR16,PQ16x4fs", "RR16,IVF4,PQ16x4fs", "Pad16,PQ16x4fs"])
def test_a_stored_index_takes_more_items_and_can_be_filled_anew(factory):
    random = np.random.default_rng(0)
    items, queries = (random.normal(size=(count, 14)).astype(np.float32) for count in (2000, 50))
    items *= np.linspace(0.2, 3, 14, dtype=np.float32)
    index = trained_index(factory, items, queries) if "Pad" not in factory else faiss.index_factory(14, factory, 0)
    if not index.is_trained:
        index.train(items)
    first, second = np.split(np.arange(2000), 2)
    stored = deserialized(filled(index, items.__getitem__, first))
    grown = deserialized(filled(stored, items.__getitem__, second))
    stored.reset()
    refilled = deserialized(filled(stored, items.__getitem__, np.arange(2000)))
    best = (queries @ items.T).argmax(1)[:, np.newaxis]
    for own in (grown, refilled):
        if "IVF" in factory:
            faiss.extract_index_ivf(own).nprobe = 4
        assert own.ntotal == 2000
        assert (own.search(queries, 10)[1] == best).any(1).mean() > 0.9
