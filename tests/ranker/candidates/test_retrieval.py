import faiss
import numpy as np
import pytest

from backlist.bundle.manifest import IndexPlan
from backlist.bundle.parts import SearchIndex
from backlist.core.arrays import Ragged
from backlist.core.queries import Embeddings, Queries, Source
from backlist.errors import InputError
from backlist_ranker.candidates.filters import Eligible
from backlist_ranker.candidates.index import Index, load_index, search_gpu
from backlist_ranker.candidates.retrieval import Retriever
from backlist_ranker.candidates.steering import PLAIN
from backlist_ranker.scoring.relevance import ScoredCandidates, product_logits
from backlist_trainer.publishing import index as indexing
from support import indexed, with_vectors


class Pools:
    """The candidates that an index proposes, in the order of their inner products."""

    def __init__(self, index, vectors):
        self.retriever, self.vectors = Retriever(index, vectors, np.zeros((len(vectors), 2), np.float32)), vectors

    def retrieve(self, queries, hidden, eligible, size):
        eligible = self.retriever.everything if eligible is None else Eligible.shared(eligible)
        candidates = self.retriever.nearest(queries, hidden, eligible, size, PLAIN)
        return ScoredCandidates.best(candidates, product_logits(queries, self.vectors, candidates), size)


@pytest.fixture(scope="module")
def index_of(store):
    def build(vectors, embeddings, recall, live=None):
        """Returns the ranker of a bundle with these vectors, and its index."""
        bundle = with_vectors(store.load("pnw"), vectors, live)
        return indexed(bundle, as_queries(embeddings), recall), load_index(bundle, None)

    return build


def as_queries(embeddings):
    count, embeddings.sources[:] = len(embeddings.vectors), Source.MODEL
    nothing, seen = Ragged.empty(count), Ragged.of([[0]] * count)
    unknown, profiles = np.full(count, -1), np.ones((count, 2), np.float32)
    return Queries(embeddings, seen, unknown, nothing, profiles, nothing, unknown, seen.lengths)


def stored_form(index):
    return SearchIndex(rows=np.arange(index.ntotal), serialized=bytes(faiss.serialize_index(index)))


def queries_for(vectors):
    embeddings = Embeddings.blank(*vectors.shape)
    embeddings.vectors[:] = vectors
    return embeddings


@pytest.mark.parametrize(
    ("ivf_items", "lengths", "kind"),
    [(10**6, 0, "x4fs"), (10**6, 0.5, "x4fs"), (10**6, 1.2, "x4fs"), (5000, 0, "IVF")],
)
def test_the_index_reaches_its_recall_on_new_queries(index_of, monkeypatch, ivf_items, lengths, kind):
    monkeypatch.setattr(indexing, "_IVF_ITEMS", ivf_items)
    random = np.random.default_rng(0)
    vectors = random.normal(size=(60, 31))[random.integers(60, size=10_000)] + 0.5 * random.normal(size=(10_000, 31))
    vectors = (
        vectors / np.linalg.norm(vectors, axis=1, keepdims=True) * random.lognormal(0, lengths, (10_000, 1))
    ).astype(np.float32)
    ranker, index = index_of(vectors, queries_for(vectors[:500]), 0.995)
    assert kind in ranker.bundle.manifest.index.factory
    retriever, new = Pools(index, vectors), vectors[-500:]
    for x in (1, 0.5, 0):
        keys = new @ vectors.T / 0.05 + (1 - x) / (1 + x) * np.log(ranker.bundle.long_tail.novelty)
        pools, exact = ranker.pool(as_queries(queries_for(new)), 30, "none", x=x), np.argsort(-keys)[:, :30]
        assert np.mean([np.isin(row, found).mean() for row, found in zip(exact, pools.items, strict=True)]) >= 0.99
    # With 1% allowed, or with every near item ruled out, the pool is still the exact one.
    for eligible in (np.arange(10_000) % 100 == 0, vectors @ new[0] < 0):
        found = retriever.retrieve(queries_for(new[:1]), Ragged.empty(1), eligible, 20).items[0]
        assert found.tolist() == np.argsort(np.where(eligible, -vectors @ new[0], np.inf))[:20].tolist()


def test_an_index_looks_in_more_ivf_lists_where_the_nearest_hold_too_few_items():
    vectors = np.random.default_rng(0).normal(size=(3000, 16)).astype(np.float32)
    ivf = faiss.index_factory(16, "Pad16,IVF64,PQ8x4fs", faiss.METRIC_INNER_PRODUCT)
    ivf.train(vectors)
    ivf.add(vectors)
    assert (ivf.search(vectors[:50], 120)[1] < 0).any()
    index = Index(stored_form(ivf), IndexPlan(factory="", probes=1))
    assert all(len(set(row) - {-1}) == 120 for row in index.search(vectors[:50], 120))
    assert set(index.search(vectors[:1], 3001)[0]) == {-1, *range(3000)}


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="no GPU 'cuda:99'"):
        search_gpu("cuda:99")


def test_long_histories_in_a_batch_change_no_pool(index_of):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(5000, 8)).astype(np.float32)
    queries, order = queries_for(vectors[:6]), np.argsort(-vectors[:6] @ vectors.T)
    lengths = [0, 3, 20, 90, 250, 2000]
    hidden = Ragged.of([row[:length] for row, length in zip(order, lengths, strict=True)])
    index = index_of(vectors, queries, 1.0)[1]
    pools = Pools(index, vectors).retrieve(queries, hidden, None, 10)
    assert pools.items.tolist() == [row[length:][:10].tolist() for row, length in zip(order, lengths, strict=True)]


@pytest.mark.parametrize("factory", ["Pad16,PQ8x4fs", "Pad16,IVF32,PQ8x4fs"])
@pytest.mark.parametrize("filtered", [False, True])
def test_a_pool_from_a_coarse_index_is_the_same_alone_and_in_a_batch(factory, filtered):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(3000, 16)).astype(np.float32)
    coded = faiss.index_factory(16, factory, faiss.METRIC_INNER_PRODUCT)
    coded.train(vectors)
    coded.add(vectors)
    index = Index(stored_form(coded), IndexPlan(factory="", probes=4 if "IVF" in factory else None))
    retriever, queries = Pools(index, vectors), queries_for(vectors[:300])
    hidden = Ragged.of([random.permutation(3000)[: int(length)] for length in random.lognormal(3, 1.3, 300)])
    eligible = random.random(3000) < 0.4 if filtered else None
    alone = [retriever.retrieve(queries.take(row), hidden.take(row), eligible, 30) for row in np.arange(300)[:, None]]
    assert retriever.retrieve(queries, hidden, eligible, 30).items.tolist() == [one.items[0].tolist() for one in alone]


def test_retired_items_may_stand_anywhere_in_the_catalogue(index_of):
    random = np.random.default_rng(0)
    vectors, live = random.normal(size=(5000, 8)).astype(np.float32), random.random(5000) < 0.6
    queries, hidden = queries_for(vectors[:20]), Ragged.empty(20)
    pools = Pools(index_of(vectors, queries, 1.0, live)[1], vectors)
    for eligible in (None, live & (np.arange(5000) % 50 == 0)):
        scores = np.where(live if eligible is None else eligible, vectors[:20] @ vectors.T, -np.inf)
        assert pools.retrieve(queries, hidden, eligible, 10).items.tolist() == np.argsort(-scores)[:, :10].tolist()
