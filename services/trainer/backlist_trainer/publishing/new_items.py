"""Gives a bundle rows for the listed items that its fit has not learned."""

from dataclasses import replace
from itertools import compress

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.catalogue import Catalogue
from backlist.core.arrays import Ints, Mask, padded
from backlist.errors import InputError
from backlist_ranker.candidates.spreading import SparseRows
from backlist_trainer.publishing.assortment import Assortment, listing_of
from backlist_trainer.terms.content import FEW_CLICKS, content_term, token_vectors
from backlist_trainer.terms.donors import borrow, content_donors, has_donors, with_totals
from backlist_trainer.terms.newness import new_item_share


def with_new_items(bundle: Bundle, assortment: Assortment, clicks: Ints, company: SparseRows | None = None) -> Bundle:
    """Returns a bundle of the assortment, whose first items are the bundle's own. It lacks its biases and its index.

    `clicks` has the assortment's clicks since the fit, and `company` the learned items that each was chosen with.
    An item that has neither a like nor any company gets no row, and waits.
    """
    listing, count, own = listing_of(bundle), len(assortment.listed), len(bundle.catalogue)
    tokens, borrows = token_vectors(assortment.table), np.arange(count) >= listing.learned
    donors = content_donors(tokens, borrows, padded(bundle.catalogue.clicks[: listing.learned], count), bundle.items)
    if company:
        by_content = FEW_CLICKS / (FEW_CLICKS + clicks)
        donors = with_totals(donors, by_content).beside(with_totals(company, 1 - by_content))
    is_wanted = (clicks > 0) | (assortment.listed & (new_item_share(bundle) > 0))
    placed = borrows & is_wanted & has_donors(donors)
    kept = np.flatnonzero(has_row := placed | (np.arange(count) < own))
    stocked, waiting = (
        assortment.aligned(list(compress(assortment.table.ids, flags))) for flags in (has_row, ~has_row)
    )

    grown = bundle.padded("items", len(kept))
    borrow(grown, np.flatnonzero(placed[kept]), donors.take(np.flatnonzero(placed)))
    # What the fit has left out of the lists although it was listed, such as an idle item, stays out until an event.
    dormant = padded(listing.listed & ~bundle.catalogue.live, len(kept)) & (clicks[kept] == 0)
    grown.catalogue = _catalogue(grown.catalogue, own, stocked, stocked.listed & ~dormant)
    if term := bundle.content_term:
        grown.content_term = content_term(tokens.take(kept), grown.catalogue.clicks, term.weight, term.decay)
    # As novel as the usual item. As the most novel of all, new items would take more than the modes allow for.
    grown.long_tail.novelty[listing.learned :] = np.median(
        bundle.long_tail.novelty[bundle.catalogue.live & ~bundle.catalogue.new]
    )
    grown.listing = replace(
        listing,
        has_item_file=assortment.has_item_file,
        listed=stocked.listed,
        borrowing=padded(listing.borrowing, len(kept), True),
        waiting_ids=waiting.table.ids,
        waiting_listed=waiting.listed,
        waiting_names=waiting.table.names,
        waiting_attributes=waiting.table.attributes,
    )
    return grown


def _catalogue(zero_padded: Catalogue, own: int, assortment: Assortment, live: Mask) -> Catalogue:
    if not live.any():
        raise InputError("no item is left to recommend: the item file lists none that the model can place")
    rarities, popularity = zero_padded.rarities, zero_padded.recent_popularity
    rarities[own:], popularity[own:] = rarities[:own].max(), popularity[:own].min()
    return replace(zero_padded, live=live, **vars(assortment.table))
