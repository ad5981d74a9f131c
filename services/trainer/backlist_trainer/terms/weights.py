"""Chooses the terms' weights by coordinate search on validation data."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.terms import ContentTerm, NeighbourTerm, PopularityTerm
from backlist.core.arrays import Array, Floats, Ints, Ragged, kernel, offsets_of
from backlist.core.queries import Queries, Source
from backlist.limits import DEFAULT_COUNT
from backlist_encoder.encoder import Encoder
from backlist_ranker.candidates.retrieval import Retriever
from backlist_ranker.scoring.relevance import RelevanceScorer
from backlist_ranker.scoring.terms import Content, Evidence, Neighbours
from backlist_trainer.batch.threads import in_passes
from backlist_trainer.dataset.cases import Cases
from backlist_trainer.evaluation.statistics import standard_error

# The search sees this many of each case's items by inner product, and this many of each term's proposals.
_BY_PRODUCT, _BY_TERM = 250, 100
# A term stays only if the lists are better with it by this many standard errors, and by this share. Two errors
# would let noise in, since the weight is the best of many that were tried on the same cases.
_ERRORS, _LEAST_GAIN = 3, 0.005
_ROUNDS = 4


class Weights(NamedTuple):
    """Holds the terms' weights, in the method's own units, and their other choices."""

    neighbours: float = 0.0
    popularity: float = 0.0
    content: float = 0.0
    offset: float = 0.3
    neighbour_decay: float = 1.0
    content_decay: float = 0.7

    @classmethod
    def of(cls, bundle: Bundle) -> "Weights":
        """Reads the weights that a bundle was given."""
        weights = cls(popularity=bundle.popularity_term.weight if bundle.popularity_term else 0.0)
        if term := bundle.neighbour_term:
            weights = weights._replace(neighbours=term.weight, offset=term.offset, neighbour_decay=term.decay)
        if content := bundle.content_term:
            weights = weights._replace(content=content.weight, content_decay=content.decay)
        return weights

    def apply(self, bundle: Bundle, neighbours: NeighbourTerm | None, content: ContentTerm | None) -> None:
        """Gives a bundle the terms that have a weight."""
        if neighbours and self.neighbours:
            bundle.neighbour_term = replace(
                neighbours, weight=self.neighbours, offset=self.offset, decay=self.neighbour_decay
            )
        if content and self.content:
            bundle.content_term = replace(content, weight=self.content, decay=self.content_decay)
        if self.popularity:
            biases = np.float32(self.popularity) * _log_clicks(bundle)
            bundle.popularity_term = PopularityTerm(weight=self.popularity, biases=biases)


# The weights are in units of the usual gap between the first and the last logit of a list. They stop short of
# drowning the method's own logit, which carries what validation cannot see, such as the weight of a long past.
_WEIGHT_CHOICES = {
    "neighbours": (0, 0.1, 0.2, 0.35, 0.5, 0.75, 1, 1.5, 2, 3, 5),
    "popularity": (0, -0.3, -0.15, -0.07, 0.07, 0.15, 0.25, 0.35, 0.5, 0.7, 1, 1.5),
    "content": (0, 0.5, 1, 2, 3, 4, 6, 8, 12, 18),
}
_DECAYS = (1.0, 0.9, 0.7)
_OTHER_CHOICES = {"offset": (0.1, 0.3, 1.0), "neighbour_decay": _DECAYS, "content_decay": _DECAYS}


@dataclass(frozen=True)
class _Features:
    """Holds what each term says of the candidates of the cases that have a target among theirs."""

    items: Ragged
    logits: Floats  # [len(items.values)], the method's own.
    neighbours: Floats  # [decays, len(items.values)]
    content: Floats  # [decays, len(items.values)]
    rows: Ints  # [cases], each one's row among all cases.


def choose_weights(
    bundle: Bundle, retriever: Retriever, cases: Cases, neighbours: NeighbourTerm, content: ContentTerm | None
) -> Weights:
    """Finds the weights that give the best mean of hit rate and NDCG. A term that does not clearly help gets none."""
    features = _features(bundle, retriever, cases, neighbours, content)
    items = features.items
    positions = np.flatnonzero(items.found_in(cases.targets.take(features.rows)))
    if not len(positions):
        return Weights()
    owners, log_clicks = items.row_of_value[positions], _log_clicks(bundle)[items.values]

    @cache
    def neighbour_logits(decay: float, offset: float) -> Floats:
        logits: Floats = np.log1p(features.neighbours[_DECAYS.index(decay)] / np.float32(offset))
        return logits

    @cache
    def gains(own: Weights) -> Array:
        logits = features.logits + np.float32(own.popularity) * log_clicks
        logits += np.float32(own.neighbours) * neighbour_logits(own.neighbour_decay, own.offset)
        logits += np.float32(own.content) * features.content[_DECAYS.index(own.content_decay)]
        ranks = _ranks(logits, items.offsets, owners, positions)
        values: Array = (ranks <= DEFAULT_COUNT) * (1 + 1 / np.log2(ranks + 1))
        return values

    def search(choices: dict[str, tuple[Any, ...]], best: Weights) -> Weights:
        for name, values in list(choices.items()) * _ROUNDS:
            best = max((best, *(best._replace(**{name: value}) for value in values)), key=lambda own: gains(own).sum())
        return best

    unit = _usual_gap(features)
    choices = {
        name: tuple(unit * value for value in values) for name, values in _WEIGHT_CHOICES.items()
    } | _OTHER_CHOICES
    best = search(choices, Weights())
    for name in ("content", "neighbours", "popularity"):
        others = {other: values for other, values in choices.items() if other != name}
        without = search(others, best._replace(**{name: 0.0}))
        lead = gains(best) - gains(without)
        error = standard_error(lead, cases.groups[features.rows][owners])
        if lead.mean() <= max(_ERRORS * error, _LEAST_GAIN * gains(best).mean()):
            best, choices = without, others
    return best


def _log_clicks(bundle: Bundle) -> Floats:
    logs = np.log(np.maximum(bundle.catalogue.clicks, 1))
    centred: Floats = (logs - logs.mean()).astype(np.float32)
    return centred


def _usual_gap(features: _Features) -> float:
    offsets = features.items.offsets[:501]
    rows = (np.sort(row)[-DEFAULT_COUNT:] for row in np.split(features.logits[: offsets[-1]], offsets[1:-1]))
    return float(np.mean([np.ptp(row) for row in rows])) or 1.0


def _features(
    bundle: Bundle, retriever: Retriever, cases: Cases, neighbours: NeighbourTerm, content: ContentTerm | None
) -> _Features:
    relevance, exclude_seen = RelevanceScorer(bundle), bundle.manifest.ranking.exclude_seen
    by_neighbours = [Neighbours(replace(neighbours, decay=decay)) for decay in _DECAYS]
    by_content = [Content(replace(content, decay=decay)) for decay in _DECAYS] if content else []

    def work(queries: Queries, rows: Ints) -> tuple[Array, ...]:
        evidence = Evidence(queries.interests, queries.hidden(exclude_seen), bundle.catalogue.live)
        candidates = retriever.nearest(queries.embeddings, evidence.hidden, None, _BY_PRODUCT)
        profiles = [own.profiles(evidence.interests) for own in by_content]
        for own, profile in list(zip(by_content, profiles, strict=True))[::2]:
            candidates = own.propose(profile, evidence, candidates, _BY_TERM)
        for table in by_neighbours[::2]:
            candidates = table.propose(evidence, candidates, _BY_TERM)[0]
        items = candidates.items
        columns = np.zeros((1 + 2 * len(_DECAYS), len(items.values)), np.float32)
        columns[0] = relevance.method_logits(queries.embeddings, candidates)
        for at, table in enumerate(by_neighbours, 1):
            columns[at] = table.propose(evidence, candidates, 0)[1]
        for at, (own, profile) in enumerate(zip(by_content, profiles, strict=True), 1 + len(_DECAYS)):
            columns[at] = own.cosines(profile, items)
        found = items.where(items.found_in(cases.targets.take(rows))).lengths > 0
        telling = np.flatnonzero(found & (queries.embeddings.sources != Source.FALLBACK))
        positions = items.positions(telling)[0]
        return items.values[positions], items.lengths[telling], columns[:, positions], rows[telling]

    passes = chain.from_iterable(in_passes(Encoder(bundle), cases.subjects, work))
    items, lengths, columns, rows = (np.concatenate(own, axis=-1) for own in zip(*passes, strict=True))
    middle = 1 + len(_DECAYS)
    return _Features(Ragged(items, offsets_of(lengths)), columns[0], columns[1:middle], columns[middle:], rows)


@kernel
def _ranks(logits: Floats, offsets: Ints, owners: Ints, positions: Ints) -> Ints:
    """Ranks the logit at each position within its row, counting from 1. A tie counts against it."""
    ranks = np.empty(len(positions), np.int64)
    for target in range(len(positions)):
        own, row, rank = logits[positions[target]], logits[offsets[owners[target]] : offsets[owners[target] + 1]], 0
        for place in range(len(row)):
            rank += row[place] >= own
        ranks[target] = rank
    return ranks
