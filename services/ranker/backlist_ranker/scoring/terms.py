"""The terms that every method's logits can gain: from neighbours, from content and from popularity."""

from dataclasses import dataclass

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.terms import ContentTerm, NeighbourTerm
from backlist.core.arrays import Array, Floats, Ints, Ragged, group_order, offsets_of
from backlist.core.kernels import kernel
from backlist_ranker.candidates.filters import Eligible
from backlist_ranker.candidates.retrieval import Candidates
from backlist_ranker.candidates.spreading import Proposals, SparseRows, spread
from backlist_ranker.candidates.steering import Tilt
from backlist_ranker.scoring.effects import Effects

# Only a history's latest items count, and only while they weigh this much, which bounds a request's work.
_LATEST_ITEMS, _LATEST_CONTENT, _LEAST_WEIGHT = 500, 50, 0.01
# Content proposes through the tokens that at most this many items have. The commoner ones only add to scores.
_RARE_TOKEN_ITEMS = 500
# The neighbour term is about linear in a score below this, and logarithmic above it.
_KNEE = 0.3


@dataclass(slots=True)
class Evidence:
    """Holds what the terms score each query by, and what they may propose for it."""

    interests: Ragged  # The subject's items, oldest first, without those that it did not like.
    session_lengths: Ints  # [queries], how many of the latest interests are of the current visit.
    session_weight: float
    hidden: Ragged
    eligible: Eligible
    offsets: Floats  # [items, 2]
    tilt: Tilt

    def weighted(self, decay: float, most: int) -> SparseRows:
        """Returns at most this many of each subject's latest interests, with their weights."""
        interests = self.interests
        return SparseRows(
            *_weighted(interests.values, interests.offsets, decay, most, self.session_lengths, self.session_weight)
        )

    def proposals(self, number: int, weight: float, knee: float) -> Proposals:
        """Returns the rules for one term's proposals."""
        return Proposals(number, weight, knee, self.tilt, self.offsets, self.hidden, self.eligible)


class Neighbours:
    """Scores items by the neighbour table's rows of a subject's items."""

    def __init__(self, part: NeighbourTerm) -> None:
        self.part = part
        self._table = SparseRows(part.items.values, part.items.offsets, part.strengths)

    def propose(self, evidence: Evidence, candidates: Candidates, extra: int) -> tuple[Candidates, Floats]:
        """Adds the best neighbours to the candidates, and returns every candidate's neighbour score."""
        sources = evidence.weighted(self.part.decay, _LATEST_ITEMS)
        return spread(sources, self._table, candidates, evidence.proposals(extra, self.part.weight, _KNEE))

    def logits(self, scores: Floats) -> Floats:
        """Returns the term for these neighbour scores."""
        logits: Floats = np.log1p(scores * np.float32(1 / _KNEE)) * np.float32(self.part.weight)
        return logits

    def explain(self, evidence: Evidence, effects: Effects) -> None:
        """Adds what each listed item's term would lose without each of its subject's items."""
        history, listed = evidence.weighted(self.part.decay, _LATEST_ITEMS), effects.flat
        candidates = Candidates(listed, np.zeros(len(listed.values), np.float32))
        scores = spread(history, self._table, candidates, evidence.proposals(0, self.part.weight, _KNEE))[1]
        effects.add_logarithmic(history, self._table, self.part.weight, scores * np.float32(1 / _KNEE))


class Content:
    """Scores items by the cosine of their tokens with those of a subject's items."""

    def __init__(self, part: ContentTerm) -> None:
        self.part = part
        tokens = part.tokens
        self._vectors = SparseRows(tokens.values, tokens.offsets, part.values)
        counts = np.bincount(tokens.values, minlength=part.vocabulary_size)
        rare = np.flatnonzero(counts[tokens.values] <= _RARE_TOKEN_ITEMS)
        rare = rare[group_order(tokens.values[rare], len(counts))]
        offsets = offsets_of(counts * (counts <= _RARE_TOKEN_ITEMS))
        items = tokens.row_of_value[rare].astype(np.int32)
        self._inverted_index = SparseRows(items, offsets, part.values[rare] * part.scales[items] ** 2)
        self._weights = np.float32(part.weight) * part.scales

    def profiles(self, evidence: Evidence) -> SparseRows:
        """Returns the unit vector of tokens of each subject."""
        history = evidence.weighted(self.part.decay, _LATEST_CONTENT)
        return SparseRows(*_summed(*history, *self._vectors, self.part.vocabulary_size))

    def propose(self, profiles: SparseRows, evidence: Evidence, candidates: Candidates, extra: int) -> Candidates:
        """Adds the items that share the most rare tokens with each profile."""
        proposals = evidence.proposals(extra, self.part.weight, knee=0.0)
        return spread(profiles, self._inverted_index, candidates, proposals)[0]

    def logits(self, profiles: SparseRows, items: Ragged) -> Floats:
        """Returns the term of each item, for its row's profile."""
        size = self.part.vocabulary_size
        return _content_logits(*profiles, *self._vectors, self._weights, items.values, items.offsets, size)

    def explain(self, evidence: Evidence, effects: Effects) -> None:
        """Adds what each listed item's term would lose without each of its subject's items."""
        history, size = evidence.weighted(self.part.decay, _LATEST_CONTENT), self.part.vocabulary_size
        terms = self.logits(SparseRows(*_summed(*history, *self._vectors, size)), effects.flat)
        effects.add_root(history, self._vectors, size, terms)


class Terms:
    """Applies whichever terms a bundle has."""

    def __init__(self, bundle: Bundle) -> None:
        self._neighbours = Neighbours(bundle.neighbour_term) if bundle.neighbour_term else None
        self._content = Content(bundle.content_term) if bundle.content_term else None
        self._biases = bundle.popularity_term.biases if bundle.popularity_term else None
        self.any = bool(self._neighbours or self._content or bundle.popularity_term)

    def apply(self, evidence: Evidence, candidates: Candidates, extra: int) -> tuple[Candidates, Floats]:
        """Adds this many proposals from each term, and returns each candidate's sum of the terms."""
        if self._content:
            profiles = self._content.profiles(evidence)
            candidates = self._content.propose(profiles, evidence, candidates, extra)
        if self._neighbours:
            candidates, scores = self._neighbours.propose(evidence, candidates, extra)
            logits = self._neighbours.logits(scores)
        else:
            logits = np.zeros(len(candidates.boosts), np.float32)
        if self._content:
            logits += self._content.logits(profiles, candidates.items)
        if self._biases is not None and evidence.tilt.bias:
            logits += self._biases.take(candidates.items.values)
        return candidates, logits

    def explain(self, evidence: Evidence, effects: Effects) -> None:
        """Adds the effects of each term that reads a subject's items."""
        if self._neighbours:
            self._neighbours.explain(evidence, effects)
        if self._content:
            self._content.explain(evidence, effects)


@kernel
def _weighted(
    items: Ints, offsets: Ints, decay: float, most: int, session_lengths: Ints, session_weight: float
) -> tuple[Ints, Ints, Floats]:
    """Weighs each row's latest items: 1 for the last, and `decay` times as much for each one before.

    A session's items then gain, for each of them, `session_weight` times the weight of the whole row.
    """
    kept, weights = np.empty(len(items), np.int64), np.empty(len(items), np.float32)
    kept_offsets, end = np.zeros(len(offsets), np.int64), 0
    for row in range(len(offsets) - 1):
        weight = 1.0
        for position in range(offsets[row + 1] - 1, max(offsets[row], offsets[row + 1] - most) - 1, -1):
            if weight < _LEAST_WEIGHT:
                break
            kept[end], weights[end] = items[position], weight
            weight, end = weight * decay, end + 1
        kept_offsets[row + 1], own, session = end, weights[kept_offsets[row] : end], session_lengths[row]
        if session_weight and 0 < session < len(own):
            own[:session] *= 1 + session * session_weight * own.sum() / own[:session].sum()
    return kept[:end], kept_offsets, weights[:end]


@kernel
def _summed(
    items: Ints, offsets: Ints, weights: Floats, tokens: Array, token_offsets: Ints, values: Floats, size: int
) -> tuple[Ints, Ints, Floats]:
    """Sums the weighted token vectors of each row's items, and scales each sum to unit length."""
    room = 1
    for item in items:
        room += token_offsets[item + 1] - token_offsets[item]
    own_tokens, own_values = np.empty(room, np.int64), np.empty(room, np.float32)
    own_offsets, totals, end = np.zeros(len(offsets), np.int64), np.zeros(size, np.float32), 0
    for row in range(len(offsets) - 1):
        for position in range(offsets[row], offsets[row + 1]):
            for entry in range(token_offsets[items[position]], token_offsets[items[position] + 1]):
                own_tokens[end] = tokens[entry]
                end += totals[tokens[entry]] == 0
                totals[tokens[entry]] += weights[position] * values[entry]
        squares = 0.0
        for entry in range(own_offsets[row], end):
            own_values[entry], totals[own_tokens[entry]] = totals[own_tokens[entry]], 0
            squares += own_values[entry] ** 2
        own_values[own_offsets[row] : end] /= max(np.sqrt(squares), 1e-12)
        own_offsets[row + 1] = end
    return own_tokens[:end], own_offsets, own_values[:end]


@kernel
def _content_logits(
    profile_tokens: Ints,
    profile_offsets: Ints,
    profile_values: Floats,
    tokens: Array,
    token_offsets: Ints,
    values: Floats,
    weights: Floats,
    items: Ints,
    offsets: Ints,
    size: int,
) -> Floats:
    logits, profile = np.zeros(len(items), np.float32), np.zeros(size, np.float32)
    for row in range(len(offsets) - 1):
        for entry in range(profile_offsets[row], profile_offsets[row + 1]):
            profile[profile_tokens[entry]] = profile_values[entry]
        for position in range(offsets[row], offsets[row + 1]):
            total = np.float32(0)
            # Unsigned indexes spare numba's check for negative ones.
            for entry in range(
                np.uint64(token_offsets[items[position]]), np.uint64(token_offsets[items[position] + 1])
            ):
                total += profile[np.uint32(tokens[entry])] * values[entry]
            logits[position] = weights[items[position]] * np.sqrt(total)
        for entry in range(profile_offsets[row], profile_offsets[row + 1]):
            profile[profile_tokens[entry]] = 0
    return logits
