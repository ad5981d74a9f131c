"""Chooses and builds the FAISS index: the cheapest to search of those that reach the recall asked for."""

import math
from collections.abc import Iterator
from itertools import product

import faiss
import numpy as np
import torch

from backlist.bundle import Bundle
from backlist.bundle.manifest import IndexPlan
from backlist.bundle.parts import SearchIndex
from backlist.core.arrays import Floats
from backlist_ranker.candidates.index import Index
from backlist_ranker.candidates.retrieval import tilted
from backlist_ranker.candidates.steering import DEEPER_BELOW_X
from backlist_ranker.pipeline import Ranker
from backlist_ranker.scoring.relevance import ScoredCandidates
from backlist_trainer.batch.threads import EncodedSubjects
from backlist_trainer.publishing.codes import filled, trained_index
from backlist_trainer.publishing.exact import ExactIndex

RECALL_DEPTH = 30
# The modes lie about between the ends of these. The middle one is the lowest that gets the plain effort.
_RECALL_XS = (0.0, DEEPER_BELOW_X, 1.0)

# Fewer vectors than this are too few to learn codes from.
_CODED_ITEMS = 1000
# From this many items on, an IVF index can pay.
_IVF_ITEMS = 200_000
_SAMPLE = 100_000
# With terms, this many of the largest inner products and the terms' own proposals stand in for the whole catalogue.
_REFERENCE_CANDIDATES = 960
_OVERSAMPLES = (2, 2.5, 3, 4, 6, 8, 12, 16, 24, 32)
_PROBES = (16, 32, 64, 128, 256, 512)
# Rough nanoseconds on one core, which only put the plans in order: to read a code or a plain number, to prepare a
# search among codes, and to keep a candidate.
_CODE_COST, _NUMBER_COST, _TABLE_COST, _CANDIDATE_COST = 0.012, 0.2, 10_000, 150


def build_index(
    bundle: Bundle, exact: ExactIndex, subjects: EncodedSubjects, recall: float, first: str = ""
) -> tuple[SearchIndex, IndexPlan]:
    """Indexes what `exact` holds. The recall is that of the ranker's own pools for these subjects, at the worst x.

    The factory `first` is tried before any cheaper one, which saves building those again for a similar model.
    """
    reference = Ranker(bundle, index=exact)
    if bundle.has_proposing_terms:
        exact.oversample = max(1, _REFERENCE_CANDIDATES / reference.relevance.depth(RECALL_DEPTH))
    wanted = {x: _pools(reference, subjects, x) for x in _RECALL_XS}
    # Where lengths differ, the few long vectors fill most pools. Codes learned from a plain sample would clip them.
    pooled = np.concatenate([own.items.ravel() for own in wanted.values()])
    random, size = np.random.default_rng(0), min(len(exact.rows), _SAMPLE // 2)
    sample = exact.vectors(np.append(random.choice(exact.rows, size, replace=False), random.choice(pooled, size)))
    asked = tilted(subjects.vectors(), reference.steering.tilt(DEEPER_BELOW_X))
    plans = sorted(_plans(*exact.shape, exact.oversample), key=lambda pair: (pair[1].factory != first, pair[0]))
    built: dict[str, tuple[SearchIndex, Index, Ranker]] = {}
    for _, plan in plans:
        if plan.factory not in built:
            stored = SearchIndex(rows=exact.rows, serialized=_serialized(plan.factory, exact, sample, asked))
            built[plan.factory] = stored, (index := Index(stored, plan)), Ranker(bundle, index=index)
        stored, index, ranker = built[plan.factory]
        index.set_effort(plan)
        recalls = []
        for x, own in wanted.items():
            found = shared_shares(_pools(ranker, subjects, x), own)
            # Other queries will differ a little from these, so this leaves a margin.
            is_short = found.mean() - 3 * found.std() / math.sqrt(len(found)) < recall
            if is_short and (plan.factory, plan.oversample) != ("Flat", exact.oversample):
                break
            recalls.append(float(found.mean()))
        else:
            return stored, plan.model_copy(update={"recall": min(recalls)})
    raise AssertionError("one of the plans is the reference itself")


def _pools(ranker: Ranker, subjects: EncodedSubjects, x: float) -> ScoredCandidates:
    exclude_seen = ranker.bundle.manifest.ranking.exclude_seen
    pools = subjects.joined(lambda queries, _: ranker.pool(queries, RECALL_DEPTH, exclude_seen, x=x))
    return by_dial(ranker, pools, x, RECALL_DEPTH)


def by_dial(ranker: Ranker, pools: ScoredCandidates, x: float, size: int) -> ScoredCandidates:
    """Keeps the best of each pool at x under `LONG_TAIL`, with their scores at that x in place of their logits."""
    bonuses = np.float32(ranker.steering.tilt(x).novelty) * np.log(ranker.bundle.long_tail.novelty[pools.items])
    return pools.reordered(pools.logits + bonuses, size)


def shared_shares(found: ScoredCandidates, exact: ScoredCandidates) -> Floats:
    """Returns each query's recall: how many found items score as well as the exact pool's last, over its size.

    Scores are compared and not items, since either of two that tie will do.
    """
    last = np.take_along_axis(exact.logits, np.maximum(exact.sizes - 1, 0)[:, np.newaxis], 1)
    good = ((found.logits >= last - 1e-5 * np.abs(last)) & found.filled).sum(1)
    shares: Floats = np.where(exact.sizes > 0, np.minimum(good / np.maximum(exact.sizes, 1), 1), 1)
    return shares


def _plans(items: int, dimensions: int, widest: float) -> Iterator[tuple[float, IndexPlan]]:
    """Each index at each effort, with what a search would cost. An exact one need not oversample past `widest`."""
    pool_cost = RECALL_DEPTH * (_CANDIDATE_COST + 2 * _NUMBER_COST * dimensions)
    for oversample in (*(own for own in _OVERSAMPLES if own < widest), widest):
        yield (
            _NUMBER_COST * items * dimensions + oversample * pool_cost,
            IndexPlan(factory="Flat", oversample=oversample),
        )
    # Four bits for two numbers, or for each: short codes suit only vectors of about one length.
    for group in (2, 1) if items >= _CODED_ITEMS else ():
        codes = 2 * math.ceil(dimensions / group / 2)
        # All codes share one scale, and the offsets are far wider than the rest. A random rotation evens them out.
        widened, coding, scan_cost = f"RR{codes * group}", f"PQ{codes}x4fs", _CODE_COST * items * codes
        for oversample in _OVERSAMPLES:
            plan = IndexPlan(factory=f"{widened},{coding}", oversample=oversample)
            yield _TABLE_COST + scan_cost + oversample * pool_cost, plan
        lists = 2 ** round(math.log2(2 * math.sqrt(items)))
        for probes, oversample in product(_PROBES, (4, 12)) if items >= _IVF_ITEMS else ():
            plan = IndexPlan(factory=f"{widened},IVF{lists},{coding}", oversample=oversample, probes=probes)
            probing_cost = _NUMBER_COST * lists * dimensions + 2 * scan_cost * probes / lists
            yield _TABLE_COST + probing_cost + oversample * pool_cost, plan


def _serialized(factory: str, exact: ExactIndex, sample: Floats, queries: Floats) -> bytes:
    # Learning codes is hundreds of tiny jobs, which threads only slow down.
    faiss.omp_set_num_threads(torch.get_num_threads() if "IVF" in factory else 1)
    return filled(trained_index(factory, sample, queries), exact.vectors, exact.rows)
