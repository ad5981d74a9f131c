"""Works out what the method and each term say of validation cases' candidates, for the weights to be fitted on."""

from dataclasses import dataclass, replace
from itertools import chain, product
from typing import NamedTuple

import numpy as np

from backlist.bundle.terms import ContentTerm, NeighbourTerm
from backlist.core.arrays import Array, Floats, Ints, Ragged, offsets_of
from backlist.core.novelty import log_clicks
from backlist.core.queries import Queries, Source
from backlist_encoder.encoder import Encoder
from backlist_ranker.candidates.steering import PLAIN
from backlist_ranker.pipeline import Ranker
from backlist_ranker.scoring.terms import Content, Neighbours
from backlist_trainer.batch.threads import in_passes
from backlist_trainer.dataset.cases import Cases

# A case's candidates: this many by inner product, this many from each term, and this many bestsellers.
_BY_PRODUCT, _BY_TERM, _BESTSELLERS = 120, 80, 20
_DECAYS, _POWERS = (1.0, 0.9, 0.7), (1.0, 1.4)
# Popular items are everyone's neighbours. Without a discount, the popularity term may have to push them down even
# where no neighbour has lifted them.
_DISCOUNTS = (0.0, 0.25)


class Variant(NamedTuple):
    """Names a column: a term, with the values of its own choices."""

    term: str
    decay: float = 1.0
    power: float = 1.0
    discount: float = 0.0


@dataclass(frozen=True)
class Features:
    """Holds the candidates of the cases that have a target among theirs."""

    offsets: Ints  # [cases + 1], where each case's candidates begin.
    columns: dict[Variant, Floats]  # Each is [candidates], at a weight of 1.
    targets: Ints  # [found targets], their positions among the candidates.
    owners: Ints  # [found targets], their cases.
    groups: Ints  # [found targets], their sessions or users.


def shaped(neighbours: NeighbourTerm, power: float, discount: float, clicks: Ints) -> NeighbourTerm:
    """Gives freshly fitted neighbours their power and their discount."""
    strengths = neighbours.strengths ** np.float32(power)
    strengths *= np.exp(-discount * log_clicks(clicks))[neighbours.items.values]
    return replace(neighbours, power=power, discount=discount, strengths=strengths)


def features(ranker: Ranker, cases: Cases, neighbours: NeighbourTerm | None, content: ContentTerm | None) -> Features:
    """Scores the cases' candidates. Without neighbours there are no terms at all, only the method's logits."""
    bundle, exclude_seen = ranker.bundle, ranker.bundle.manifest.ranking.exclude_seen
    shapes = product(_DISCOUNTS, _POWERS)
    tables = [shaped(neighbours, power, own, bundle.catalogue.clicks) for own, power in shapes] if neighbours else []
    by_neighbours = [Neighbours(replace(table, weight=1, decay=decay)) for table, decay in product(tables, _DECAYS)]
    by_content = [Content(replace(content, weight=1, decay=decay)) for decay in _DECAYS] if content else []

    def work(queries: Queries, rows: Ints) -> tuple[Array, ...]:
        evidence = ranker.evidence(queries, queries.hidden(exclude_seen), ranker.retriever.everything, PLAIN)
        candidates = ranker.retriever.nearest(
            queries.embeddings, evidence.hidden, evidence.eligible, _BY_PRODUCT, PLAIN
        )
        profiles = [(own, own.profiles(evidence)) for own in by_content]
        # A term's first and last variants differ most, and propose for all of them.
        for own, profile in profiles[:: len(_DECAYS) - 1]:
            candidates = own.propose(profile, evidence, candidates, _BY_TERM)
        for table in by_neighbours[:: max(len(by_neighbours) - 1, 1)]:
            candidates = table.propose(evidence, candidates, _BY_TERM)[0]
        if neighbours:
            candidates = candidates.merged(
                ranker.fallback.bestsellers(evidence.hidden, evidence.eligible, _BESTSELLERS)
            )
        items = candidates.items
        columns = np.stack(
            [
                ranker.relevance.method_logits(queries.embeddings, candidates),
                *(table.logits(table.propose(evidence, candidates, 0)[1]) for table in by_neighbours),
                *(own.logits(profile, items) for own, profile in profiles),
            ]
        )
        is_target = items.found_in(cases.targets.take(rows))
        telling = np.flatnonzero((items.where(is_target).lengths > 0) & (queries.embeddings.sources != Source.FALLBACK))
        kept = items.positions(telling)[0]
        return items.values[kept], is_target[kept], items.lengths[telling], columns[:, kept], rows[telling]

    passes = chain.from_iterable(in_passes(Encoder(bundle), cases.subjects, work))
    items, is_target, lengths, columns, rows = (np.concatenate(own, axis=-1) for own in zip(*passes, strict=True))
    names = [
        Variant("method"),
        *(Variant("neighbours", table.part.decay, table.part.power, table.part.discount) for table in by_neighbours),
        *(Variant("content", own.part.decay) for own in by_content),
    ]
    named = dict(zip(names, columns, strict=True))
    if neighbours:
        named[Variant("popularity")] = log_clicks(bundle.catalogue.clicks)[items]
    offsets, targets = offsets_of(lengths), np.flatnonzero(is_target)
    owners = Ragged(items, offsets).row_of_value[targets]
    return Features(offsets, named, targets, owners, cases.groups[rows][owners])
