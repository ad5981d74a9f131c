"""Fits the repeat term: counts users' visits with each of their items, and weighs those counts on validation data."""

from itertools import chain

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.terms import REPEAT_FEATURES, RepeatTerm
from backlist.core.arrays import Array, Floats, Ints, Ragged, offsets_of
from backlist.core.queries import Queries
from backlist_encoder.encoder import Encoder
from backlist_ranker.pipeline import Ranker
from backlist_trainer.batch.threads import in_passes
from backlist_trainer.dataset.cases import Cases, Numbering
from backlist_trainer.dataset.events import NONE, EventLog
from backlist_trainer.terms.features import Features
from backlist_trainer.terms.softmax import regress

# A visit's weight halves over these shares of the log's length.
_HALF_LIVES = np.array([np.inf, 1 / 4, 1 / 24])
# A case's candidates: this many of the best of all items, and this many of its own.
_BEST, _OWN = 120, 600
_FEWEST_REPEATS = 50
# The other terms' sum keeps at least this weight, by which the repeat term's are divided.
_LEAST_WEIGHT = 0.2


def repeat_term(bundle: Bundle, log: EventLog, weights: Floats, span: float | None = None) -> RepeatTerm:
    """Counts the visits in a log, all of whose items the users have seen. They fade over `span`, or else the log's."""
    numbering, seen = Numbering.of(log, bundle), bundle.users.seen
    users, items = numbering.users[log.users], numbering.items[log.items]
    # A view and a purchase in one session are one visit.
    visits = np.where(log.sessions == NONE, -1 - np.arange(len(log)), log.sessions).astype(np.int64)
    events = np.unique(visits * len(log.item_ids) + log.items, return_index=True)[1]
    events = events[users[events] >= 0]
    by_user = Ragged.grouped(users[events], events, len(seen))
    moments = log.sessions if log.times is None else log.times
    # Ages count from each user's latest visit, since validation meets users at different dates.
    latest = np.full(len(seen), moments.min(), np.float64)
    np.maximum.at(latest, by_user.row_of_value, moments[by_user.values])
    ages = (latest[by_user.row_of_value] - moments[by_user.values]) / max(span or np.ptp(moments), 1)
    places = by_user.renumbered(items).places_in(seen)
    counts = [np.bincount(places, 0.5 ** (ages / half_life), len(seen.values)) for half_life in _HALF_LIVES]
    return RepeatTerm(visits=np.column_stack(counts).astype(np.float32), latest=latest, weights=weights)


def faded(visits: Floats, ages: Array) -> Floats:
    """Returns counts of visits as they are later, by these shares of the log's length."""
    later: Floats = (visits * 0.5 ** (ages[:, np.newaxis] / _HALF_LIVES)).astype(np.float32)
    return later


def has_repeats(bundle: Bundle, cases: Cases) -> bool:
    """Says whether enough of the targets are returns to an item of an earlier visit to learn from."""
    pasts = bundle.histories.seen(cases.subjects.with_session(np.zeros(len(cases.subjects.session.values), bool)))[0]
    return bool(cases.targets.found_in(pasts).sum() >= _FEWEST_REPEATS)


def repeat_weights(ranker: Ranker, cases: Cases) -> Floats:
    """Returns the likeliest weights of `REPEAT_FEATURES`. The ranker's own must be 0."""

    def work(queries: Queries, rows: Ints) -> tuple[Array, ...]:
        pools = ranker.pool(queries, _BEST, "none").merged(ranker.own_pool(queries, _OWN, Ragged.empty(len(rows))))
        items = pools.as_candidates().items
        columns = np.column_stack([pools.logits[pools.filled], ranker.repeats.own_items(queries).features_of(items)])
        is_target = items.found_in(cases.targets.take(rows))
        telling = np.flatnonzero(items.where(is_target).lengths)
        kept = items.positions(telling)[0]
        return is_target[kept], items.lengths[telling], columns[kept], rows[telling]

    passes = chain.from_iterable(in_passes(Encoder(ranker.bundle), cases.subjects, work))
    is_target, lengths, columns, rows = (np.concatenate(own) for own in zip(*passes, strict=True))
    columns[:, 0] /= (temperature := ranker.bundle.manifest.ranking.temperature)
    targets = np.flatnonzero(is_target)
    owners = np.repeat(np.arange(len(lengths)), lengths)[targets]
    features = Features(offsets_of(lengths), {}, targets, owners, cases.groups[rows][owners])
    least = np.array([_LEAST_WEIGHT, *[-np.inf] * len(REPEAT_FEATURES)])
    others, *weights = regress(features, columns, least, np.eye(len(least))[0]).weights
    return np.array(weights, np.float32) * np.float32(temperature / others)
