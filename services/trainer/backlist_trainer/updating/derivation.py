"""Works out an update: the trained version, with the assortment as it now is and with the journal's events."""

from dataclasses import replace
from itertools import compress

import faiss
import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.catalogue import Catalogue
from backlist.bundle.parts import SearchIndex
from backlist.bundle.upkeep import Journal
from backlist.core import novelty
from backlist.core.arrays import Array, Floats, Ints
from backlist.core.ids import UNKNOWN, rows_in
from backlist.host.system import cores
from backlist_ranker.candidates.index import deserialized
from backlist_trainer.dataset.events import NONE, EventLog
from backlist_trainer.dataset.feedback import as_ids, disliked_items, rated_below
from backlist_trainer.dataset.visitors import later_by_visitor, without_outliers
from backlist_trainer.publishing.assortment import Assortment, listing_of
from backlist_trainer.publishing.catalogue import count_clicks, half_life_of, recent_popularity
from backlist_trainer.publishing.codes import filled
from backlist_trainer.publishing.new_items import with_new_items
from backlist_trainer.terms.content import content_scales
from backlist_trainer.terms.newness import popularity_term
from backlist_trainer.terms.prices import after_clicks
from backlist_trainer.updating.journal import as_log
from backlist_trainer.updating.neighbours import Company
from backlist_trainer.updating.users import with_current_dislikes, with_events, with_users


def derive(trained: Bundle, assortment: Assortment, journal: Journal) -> Bundle:
    """Returns the update, with the trained version's manifest. The same arguments always give the same files."""
    dislikes_below, rated_down = trained.manifest.dislikes_below, []
    if log := as_log(journal, trained):
        rated_down = as_ids(log, disliked_items(log, [], dislikes_below))
        log = log if trained.ratings else log.take(~rated_below(log, dislikes_below))
    assortment = assortment.with_ids(journal.item_ids, journal.item_names)
    assortment = assortment.aligned(list(dict.fromkeys([*trained.catalogue.ids, *assortment.table.ids])))
    if log:
        bundle = _with_log(trained, assortment, log)
    else:
        bundle = with_new_items(trained, assortment, np.zeros(len(assortment.listed), np.int64))
        bundle.popularity_term = popularity_term(bundle)
    if bundle.users:
        bundle = with_current_dislikes(bundle, journal, rated_down)
    bundle.index, bundle.journal = _index(trained, bundle), journal
    bundle.check()
    return bundle


def _with_log(trained: Bundle, assortment: Assortment, whole_log: EventLog) -> Bundle:
    log, count = without_outliers(whole_log)[0], len(assortment.listed)
    rows, repeats, clicks = rows_in(log.item_ids, assortment.rows), later_by_visitor(log), np.zeros(count, np.int64)
    clicks[rows] = count_clicks(log, repeats, trained.manifest.dislikes_below)
    company = Company(trained, log, rows, count)
    donors = company.donors(trained.catalogue.reach[: listing_of(trained).learned])
    bundle = with_new_items(trained, assortment, clicks, donors)

    final_rows, before = bundle.catalogue.rows_of(assortment.table.ids), bundle.catalogue
    rows, clicks = final_rows[rows], before.clicks + clicks[final_rows != UNKNOWN]
    log, repeats = log.take(placed := rows[log.items] != UNKNOWN), repeats[placed]
    if bundle.users:  # An outlier's events do not count for the items, and are still theirs.
        own = whole_log.take((rows[whole_log.items] != UNKNOWN) & (whole_log.users != NONE))
        bundle = with_events(with_users(bundle, list(compress(own.user_ids, own.user_rows().lengths))), own)
    if len(log):
        bundle.catalogue = _recounted(trained, bundle, log, rows, repeats, clicks)
    if bundle.neighbour_term:
        bundle.neighbour_term = company.added_to(bundle.neighbour_term, trained, final_rows, clicks)
    if bundle.content_term:
        bundle.content_term.scales = content_scales(clicks)
    if bundle.long_tail.indexed:
        bundle.long_tail.novelty = after_clicks(bundle.long_tail.novelty, before.clicks, clicks)
    bundle.popularity_term = popularity_term(bundle, _trend_changes(bundle, before.clicks, rows[log.items]))
    return bundle


def _recounted(trained: Bundle, bundle: Bundle, log: EventLog, rows: Ints, repeats: Array, clicks: Ints) -> Catalogue:
    catalogue, manifest = bundle.catalogue, bundle.manifest
    if bundle.audience == "users":
        histories, reach = bundle.users.seen, np.bincount(bundle.users.seen.values, minlength=len(catalogue))
        population = np.count_nonzero(histories.lengths)
    else:
        histories, most = log.session_rows()[0].renumbered(rows).distinct(), trained.catalogue.reach.argmax()
        reach = catalogue.reach + np.bincount(histories.values, minlength=len(catalogue))
        population = round(catalogue.reach[most] * np.exp(catalogue.rarities[most], dtype=float)) + len(histories)
    ages, elapsed, half_life = np.zeros(len(log)), 0.0, half_life_of(manifest.log_seconds or np.inf)
    if log.times is not None and manifest.latest_event_time is not None:
        now = max(log.times.max(), manifest.latest_event_time)
        ages, elapsed = now - log.times, now - manifest.latest_event_time
    # The smallest number keeps an item that has faded away above 0.
    popularity = np.maximum(catalogue.recent_popularity * 0.5 ** (elapsed / half_life), 1e-9 * catalogue.clicks + 1e-12)
    popularity[rows[rows != UNKNOWN]] += recent_popularity(log, repeats == 0, ages, half_life)[rows != UNKNOWN]
    return replace(
        catalogue,
        clicks=clicks,
        reach=reach,
        rarities=novelty.rarity(reach, int(population)),
        recent_popularity=popularity.astype(np.float32),
    )


def _trend_changes(bundle: Bundle, clicks_before: Ints, items: Ints) -> Array | float:
    """Returns what to add to the trend that the item vectors hold. `items` are the later events', oldest first."""
    if not (trends := bundle.trends) or not len(items):
        return 0.0
    fading = np.exp(-np.arange(len(items), 0, -1) / (trends.horizon * clicks_before.sum()))
    recent = trends.recent_clicks * fading[0] + np.bincount(items, fading, len(clicks_before))
    after, before = novelty.trend(recent, bundle.catalogue.clicks), novelty.trend(trends.recent_clicks, clicks_before)
    changes: Array = trends.weight * (after - before)
    return changes


def _index(trained: Bundle, bundle: Bundle) -> SearchIndex:
    """Keeps the trained codes. It codes only the added items if the others are as they were, and else all of them."""
    stored, live = trained.index, bundle.catalogue.live
    assert stored is not None
    width = 2 * bundle.long_tail.indexed
    offsets, vectors = bundle.item_offsets()[:, :width], bundle.items.vectors
    borrowing = stored.rows[stored.rows >= listing_of(trained).learned]
    is_current = (
        live[stored.rows].all()
        and np.array_equal(offsets[stored.rows], trained.item_offsets()[stored.rows, :width])
        and np.array_equal(vectors[borrowing], trained.items.vectors[borrowing])
    )
    kept = stored.rows if is_current else stored.rows[:0]
    if not len(added := np.setdiff1d(np.flatnonzero(live), kept)):
        return stored
    index = deserialized(stored.serialized)
    if not is_current:
        index.reset()
    faiss.omp_set_num_threads(cores())

    def vectors_of(rows: Ints) -> Floats:
        return np.hstack([vectors[rows], offsets[rows]])

    return SearchIndex(rows=np.append(kept, added), serialized=filled(index, vectors_of, added))
