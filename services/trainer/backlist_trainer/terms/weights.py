"""Chooses the terms' weights and the temperature by the likelihood of the validation targets.

The likelihood hears from every target that is among the candidates, so it is far steadier than a count of hits.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.terms import ContentTerm, NeighbourTerm, PopularityTerm
from backlist.core.novelty import log_clicks
from backlist.limits import DEFAULT_COUNT
from backlist_trainer.evaluation.statistics import standard_error
from backlist_trainer.terms.features import Features, Variant, shaped
from backlist_trainer.terms.softmax import Regression, regress

# A term must raise the log likelihood by this many standard errors, which puts its weight about twice as many from 0.
_ERRORS = 1.25
# It is dropped all the same if it clearly adds less than this share to the hits, since it would slow every call.
_LEAST_GAIN = 0.0075
# Over a list, the method's own logit spans at least this much. It carries what validation cannot see, such as the
# taste of a subject whose items have no neighbours.
_LEAST_SPAN = 0.2
_METHOD = Variant("method")
_LEAST_WEIGHTS = {"method": _LEAST_SPAN, "neighbours": 0.0, "content": 0.0, "popularity": -np.inf}


class Weights(NamedTuple):
    """Holds the terms' weights, in the method's own units, and their other choices."""

    neighbours: float = 0.0
    popularity: float = 0.0
    content: float = 0.0
    neighbour_decay: float = 1.0
    neighbour_power: float = 1.0
    neighbour_discount: float = 0.0
    content_decay: float = 1.0

    @classmethod
    def of(cls, bundle: Bundle) -> Weights:
        """Reads the weights that a bundle was given."""
        weights = cls(popularity=bundle.popularity_term.weight if bundle.popularity_term else 0.0)
        if term := bundle.neighbour_term:
            weights = weights._replace(
                neighbours=term.weight,
                neighbour_decay=term.decay,
                neighbour_power=term.power,
                neighbour_discount=term.discount,
            )
        if content := bundle.content_term:
            weights = weights._replace(content=content.weight, content_decay=content.decay)
        return weights

    def apply(self, bundle: Bundle, neighbours: NeighbourTerm | None, content: ContentTerm | None) -> None:
        """Gives a bundle the terms that have a weight."""
        if neighbours and self.neighbours:
            neighbours = shaped(neighbours, self.neighbour_power, self.neighbour_discount, bundle.catalogue.clicks)
            bundle.neighbour_term = replace(neighbours, weight=self.neighbours, decay=self.neighbour_decay)
        if content and self.content:
            bundle.content_term = replace(content, weight=self.content, decay=self.content_decay)
        if self.popularity:
            biases = np.float32(self.popularity) * log_clicks(bundle.catalogue.clicks)
            bundle.popularity_term = PopularityTerm(weight=self.popularity, biases=biases)


def choose_weights(features: Features) -> tuple[Weights, float]:
    """Returns the weights of the terms that clearly help, and the temperature that turns their sum into logits."""
    if not len(features.targets):
        return Weights(), 1.0
    unit = _usual_span(features)
    columns = features.columns | {_METHOD: features.columns[_METHOD] / np.float32(unit)}
    latest = dict.fromkeys(_LEAST_WEIGHTS, 0.0)  # Each fit starts from the one before.

    def fit(variants: dict[str, Variant]) -> Regression:
        table = np.column_stack([columns[variant] for variant in variants.values()])
        least, start = (np.array([own[term] for term in variants]) for own in (_LEAST_WEIGHTS, latest))
        regression = regress(features, table, least, start)
        latest.update(zip(variants, regression.weights.tolist(), strict=True))
        return regression

    chosen = {variant.term: variant for variant in reversed(columns)}
    best = fit(chosen)
    for variant in [variant for variant in columns if variant not in chosen.values()]:
        if _is_better(features, other := fit(chosen | {variant.term: variant}), best):
            best, chosen[variant.term] = other, variant
    for term in [term for term in ("content", "popularity", "neighbours") if term in chosen]:
        others = {name: variant for name, variant in chosen.items() if name != term}
        if not _helps(features, best, without := fit(others)):
            best, chosen = without, others
    fitted = dict(zip(chosen, best.weights.tolist(), strict=True))
    temperature = unit / fitted.pop("method")
    neighbours, content = (chosen.get(term, Variant(term)) for term in ("neighbours", "content"))
    weights = Weights(
        neighbour_decay=neighbours.decay,
        neighbour_power=neighbours.power,
        neighbour_discount=neighbours.discount,
        content_decay=content.decay,
    )
    return weights._replace(**{term: weight * temperature for term, weight in fitted.items()}), temperature


def _is_better(features: Features, one: Regression, other: Regression) -> bool:
    """The likelihood also rewards order far below a list's end, so a likelier variant must not cost hits."""
    gained = one.gains - other.gains
    return bool(
        one.likelihoods.sum() > other.likelihoods.sum() and gained.mean() >= -standard_error(gained, features.groups)
    )


def _helps(features: Features, best: Regression, without: Regression) -> bool:
    """On much data the hits decide. On little they can tell nothing, and the likelihood does."""
    likelier, gained = best.likelihoods - without.likelihoods, best.gains - without.gains
    return bool(
        likelier.mean() > _ERRORS * standard_error(likelier, features.groups)
        and gained.mean() + standard_error(gained, features.groups) > _LEAST_GAIN * best.gains.mean()
    )


def _usual_span(features: Features) -> float:
    """Returns the usual gap between the method's first and last logit in a list."""
    offsets = features.offsets[:501]
    rows = (np.sort(row)[-DEFAULT_COUNT:] for row in np.split(features.columns[_METHOD][: offsets[-1]], offsets[1:-1]))
    return float(np.mean([np.ptp(row) for row in rows])) or 1.0
