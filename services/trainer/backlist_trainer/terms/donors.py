"""Gives an item that the fit knows little or nothing of a mean of the vectors of similar items, its donors."""

from dataclasses import replace

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.parts import ItemVectors
from backlist.core.arrays import Array, Floats, Ints, Mask, Ragged, offsets_of
from backlist.core.histories import weighted_sums
from backlist.core.kernels import kernel
from backlist.core.topk import push
from backlist_ranker.candidates.spreading import SparseRows

# Each token offers its most clicked items. The best by those are scored by all their tokens, and the best of them give.
_OFFERED, _SCORED, _DONORS = 300, 100, 30
# A donor gives by its cosine to this power.
_SHARPNESS = 6
# A token counts by how alike its items are. With few pairs of them it counts about as usual.
_PRIOR_PAIRS, _USUAL_COHERENCE, _LEAST_COHERENCE = 10, 0.1, 0.005
# A young item adds this share of its own vector for each click.
_OWN_SHARE = 0.15


def content_donors(tokens: SparseRows, wanted: Mask, clicks: Ints, learned: ItemVectors) -> SparseRows:
    """Returns a row for each item. That of a wanted one has the items with clicks whose tokens are most like its."""
    rows, counts = np.flatnonzero(wanted), np.zeros(len(wanted), np.int64)
    by_clicks = np.argsort(clicks, kind="stable")[np.count_nonzero(clicks == 0) :]
    positions = tokens.pattern.positions(by_clicks)[0]
    size = int(tokens.columns.max(initial=0)) + 1
    entries = Ragged.grouped(tokens.columns[positions], positions, size).latest(_OFFERED)
    members = entries.renumbered(owners := tokens.pattern.row_of_value)
    values = tokens.values * np.sqrt(_coherences(members, learned))[tokens.columns]
    values = (values / np.sqrt(np.bincount(owners, values**2))[owners]).astype(np.float32)
    postings = (members.values, members.offsets, values[entries.values])
    donors, cosines, lengths = _most_alike(rows, tokens.columns, tokens.offsets, values, *postings)
    filled, counts[rows] = np.arange(_DONORS) < lengths[:, np.newaxis], lengths
    return with_totals(SparseRows(donors[filled], offsets_of(counts), cosines[filled] ** _SHARPNESS), 1)


def with_totals(donors: SparseRows, totals: Array | float) -> SparseRows:
    """Scales each row's weights to add up to its total."""
    owners = donors.pattern.row_of_value
    factors = totals / np.maximum(np.bincount(owners, donors.values, len(donors.pattern)), 1e-30)
    return donors._replace(values=(donors.values * factors[owners]).astype(np.float32))


def blended(bundle: Bundle, donors: SparseRows) -> Bundle:
    """Returns a copy in which each item that has donors starts from their mean, and adds what it has learned itself.

    That is how it differs from the other young items. What they have in common is that the fit has pushed them away.
    """
    if not len(rows := np.flatnonzero(has_donors(donors))):
        return bundle
    copy, own = bundle.padded("items", len(bundle.catalogue)), bundle.items.vectors[rows]
    borrow(copy, rows, donors.take(rows))
    copy.items.vectors[rows] += (own - own.mean(0)) * (_OWN_SHARE * bundle.catalogue.clicks[rows, np.newaxis])
    return replace(bundle, items=copy.items, graph_filter=copy.graph_filter)  # Its own ratings are worth more.


def borrow(bundle: Bundle, rows: Ints, donors: SparseRows) -> None:
    """Overwrites these items' rows of the method's arrays with the means of their donors' rows."""
    items, means = bundle.items, with_totals(donors, 1)
    distinct, places = np.unique(means.columns, return_inverse=True)
    usual = weighted_sums(places, means.offsets, means.values, _lengths(bundle, distinct))
    for part in filter(None, (items, bundle.ratings, bundle.clusters, bundle.graph_filter, bundle.rescorer)):
        for table in part.tables("items"):
            wide = table.reshape(len(table), -1)
            wide[rows] = weighted_sums(*means, wide)
    # A mean of vectors that point apart is short, and would lose to any trained item.
    factors = usual / np.maximum(_lengths(bundle, rows), np.float32(1e-12))
    items.vectors[rows] *= np.where(items.similarity_weights > 0, factors, 1)


def has_donors(donors: SparseRows) -> Mask:
    """Flags the rows that have any."""
    flags: Mask = donors.pattern.lengths > 0
    return flags


def _coherences(members: Ragged, learned: ItemVectors) -> Array:
    """Returns the mean cosine of each token's items. A brand's are alike, and those of a filler word are not."""
    vectors, weights = learned.vectors, learned.similarity_weights
    sample = vectors[members.values[:: 1 + len(members.values) // 10_000]] * weights
    centre = (sample / np.maximum(np.linalg.norm(sample, axis=1, keepdims=True), 1e-12)).sum(0) / max(len(sample), 1)
    pairs = members.lengths * (members.lengths - 1)
    sums = _cosine_sums(members.values, members.offsets, vectors, weights) - pairs * (centre @ centre)
    coherences: Array = np.maximum((sums + _PRIOR_PAIRS * _USUAL_COHERENCE) / (pairs + _PRIOR_PAIRS), _LEAST_COHERENCE)
    return coherences


@kernel
def _cosine_sums(items: Ints, offsets: Ints, vectors: Floats, weights: Floats) -> Array:
    """Sums the cosines of each row's ordered pairs of items."""
    sums, total = np.empty(len(offsets) - 1), np.empty(len(weights), np.float32)
    for row in range(len(sums)):
        total[:], count = 0, 0
        for item in items[offsets[row] : offsets[row + 1]]:
            squares = np.float32(0)
            for dimension in range(len(total)):
                squares += (vectors[item, dimension] * weights[dimension]) ** 2
            if squares:
                count += 1
                for dimension in range(len(total)):
                    total[dimension] += vectors[item, dimension] * weights[dimension] / np.sqrt(squares)
        sums[row] = (total * total).sum() - count
    return sums


def _lengths(bundle: Bundle, rows: Ints) -> Floats:
    items = bundle.items
    lengths: Floats = np.linalg.norm(items.vectors[rows] * items.similarity_weights, axis=1, keepdims=True)
    return lengths


@kernel
def _most_alike(
    rows: Ints, tokens: Array, offsets: Ints, values: Floats, items: Ints, starts: Ints, item_values: Floats
) -> tuple[Ints, Floats, Ints]:
    """The last three are the inverted index: each token's items, with their values for it."""
    donors, cosines = np.zeros((len(rows), _DONORS), np.int64), np.zeros((len(rows), _DONORS), np.float32)
    lengths, profile = np.zeros(len(rows), np.int64), np.zeros(len(starts), np.float32)
    totals, touched = np.zeros(len(offsets), np.float32), np.empty(len(offsets), np.int64)
    best, scores = np.empty(_SCORED, np.int64), np.empty(_SCORED, np.float32)
    for place, row in enumerate(rows):
        count = kept = 0
        for entry in range(offsets[row], offsets[row + 1]):
            profile[tokens[entry]] = values[entry]
            for posting in range(starts[tokens[entry]], starts[tokens[entry] + 1]):
                touched[count] = items[posting]
                count += totals[items[posting]] == 0
                totals[items[posting]] += values[entry] * item_values[posting]
        for item in touched[:count]:
            if item != row and (kept < _SCORED or totals[item] > scores[0]):
                kept = push(best, scores, kept, item, totals[item])
            totals[item] = 0
        for item in best[:kept]:
            cosine = np.float32(0)
            for entry in range(offsets[item], offsets[item + 1]):
                cosine += profile[tokens[entry]] * values[entry]
            lengths[place] = push(donors[place], cosines[place], lengths[place], item, cosine)
        for entry in range(offsets[row], offsets[row + 1]):
            profile[tokens[entry]] = 0
    return donors, cosines, lengths
