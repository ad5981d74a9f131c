"""Adds later events to what a bundle knows of its users."""

from dataclasses import replace

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.catalogue import Timelines
from backlist.bundle.embedders import LinearFoldIn, RatingFoldIn
from backlist.bundle.terms import RepeatTerm
from backlist.bundle.upkeep import Journal
from backlist.core.arrays import Array, Ragged
from backlist.core.contexts import LOOKBACK
from backlist.core.histories import distinct_with_ratings
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Subjects
from backlist_encoder.embedders.linear_fold_in import LinearFoldInEmbedder
from backlist_encoder.embedders.ratings import RatingsEmbedder
from backlist_trainer.dataset.cases import Numbering
from backlist_trainer.dataset.events import NONE, EventLog
from backlist_trainer.publishing.assortment import listing_of
from backlist_trainer.publishing.users import folded_in, with_dislikes
from backlist_trainer.terms.repeats import faded, repeat_term
from backlist_trainer.updating.journal import latest_likes


def with_users(bundle: Bundle, user_ids: list[str]) -> Bundle:
    """Returns the bundle with an empty row for each of these users that it lacks."""
    if not (added := [one for one in dict.fromkeys(user_ids) if one not in bundle.users.rows]):
        return bundle
    grown = bundle.padded("users", len(bundle.users) + len(added))
    grown.users = replace(grown.users, ids=bundle.users.ids + added)
    return grown


def with_current_dislikes(bundle: Bundle, journal: Journal, rated_down: list[tuple[str, str]]) -> Bundle:
    """Returns the bundle with the journal's dislikes, and without those that its events have taken back."""
    users, of_unlearned = bundle.users, listing_of(bundle).dislikes
    if not (users.disliked or of_unlearned or journal.dislikes or rated_down):
        return bundle
    likes = latest_likes(journal, bundle.manifest.dislikes_below)
    if trained := users.disliked:
        pairs = zip(trained.row_of_value.tolist(), trained.values.tolist(), strict=True)
        stands = [(users.ids[user], bundle.catalogue.ids[item]) not in likes for user, item in pairs]
        bundle = replace(bundle, users=replace(users, disliked=trained.where(np.array(stands, bool))))
    dislikes = [
        *(pair for pair in of_unlearned if pair not in likes),
        *((user, item) for user, item, moment in journal.dislikes if likes.get((user, item), moment) <= moment),
        *rated_down,
    ]
    bundle = with_users(bundle, [user for user, item in dislikes if item in bundle.catalogue.rows])
    return replace(bundle, users=with_dislikes(bundle, dislikes))


def with_events(bundle: Bundle, log: EventLog) -> Bundle:
    """Returns the bundle as its users are after these events. It must have a row for each of their users and items."""
    log = log.take(log.users != NONE)
    if not len(log):
        return bundle
    numbering, users = Numbering.of(log, bundle), bundle.users
    in_order = log.user_rows().values
    events = Ragged.grouped(numbering.users[log.users[in_order]], in_order, len(users))
    fresh = events.renumbered(numbering.items[log.items].astype(np.int32))
    order, ratings = users.seen.order_beside(fresh), None
    seen = order.renumbered(np.append(users.seen.values, fresh.values))
    if users.ratings is None:
        seen = seen.distinct()
    else:
        given = np.append(users.ratings, _column(log.ratings, events, np.nan)).astype(np.float32)
        seen, ratings = distinct_with_ratings(seen, given[order.values])
    after = replace(bundle, users=replace(users, seen=seen, ratings=ratings))
    if bundle.timelines:
        after.timelines = _timelines(bundle.timelines, log, events, fresh)
    if bundle.repeat_term:
        after.repeat_term = _repeat_term(bundle.repeat_term, users.seen, after, log)
    if bundle.user_vectors:
        _fold_in(bundle, after, fresh)
    return after


def _column(values: Array | None, events: Ragged, missing: float) -> Array:
    return np.full(len(events.values), missing) if values is None else values[events.values]


def _timelines(before: Timelines, log: EventLog, events: Ragged, fresh: Ragged) -> Timelines:
    order = before.items.order_beside(fresh).latest(LOOKBACK)
    return Timelines(
        items=order.renumbered(np.append(before.items.values, fresh.values)),
        times=np.append(before.times, _column(log.times, events, np.nan))[order.values],
        types=np.append(before.types, _column(log.types, events, 0)).astype(np.int8)[order.values],
    )


def _repeat_term(before: RepeatTerm, seen: Ragged, after: Bundle, log: EventLog) -> RepeatTerm:
    span = after.manifest.log_seconds or np.inf  # Without times, nothing fades.
    term = repeat_term(after, log, before.weights, span)
    is_active = np.bincount(after.users.seen.row_of_value, term.visits[:, 0], len(seen)) > 0
    term.latest = np.where(is_active, np.maximum(term.latest, before.latest), before.latest)
    ages = np.repeat((term.latest - before.latest) / span, seen.lengths)
    term.visits[seen.places_in(after.users.seen)] += faded(before.visits, ages)
    return term


def _fold_in(before: Bundle, after: Bundle, fresh: Ragged) -> None:
    """Gives each user with events the vector that a request with those events would get."""
    assert before.user_vectors is not None
    rows = np.flatnonzero(fresh.lengths)
    subjects = Subjects.of_users(rows)
    if isinstance(part := before.embedder, RatingFoldIn):
        folded = folded_in(RatingsEmbedder(after, part), subjects)
    else:
        assert isinstance(part, LinearFoldIn)
        history = Ragged(fresh.values.astype(np.int64), fresh.offsets).take(rows)
        users = np.where(before.users.seen.lengths[rows] > 0, rows, UNKNOWN)
        folded = folded_in(LinearFoldInEmbedder(before, part), replace(subjects, users=users, history=history))
    after.user_vectors = own = before.user_vectors.padded("users", len(fresh))
    own.vectors[rows] = folded.vectors
    if own.states is not None and folded.states is not None:
        own.states[rows] = folded.states
