"""Puts a fitted model and its catalogue together as a bundle that the services can run."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.bundle import ModelParts
from backlist.bundle.embedders import SessionNetwork
from backlist.bundle.manifest import IndexPlan, Manifest, Ranking
from backlist.bundle.parts import LongTail
from backlist.bundle.rescorers import NetworkRescorer
from backlist.bundle.upkeep import Listing
from backlist.core.choices import Kind
from backlist.errors import DivergenceError
from backlist_trainer.batch.threads import EncodedSubjects
from backlist_trainer.dataset.cases import Cases, Numbering, make_cases
from backlist_trainer.dataset.events import Dataset, EventLog
from backlist_trainer.dataset.feedback import as_ids
from backlist_trainer.dataset.kinds import cases_by_kind
from backlist_trainer.fitting.method import Method, ModelArtifacts
from backlist_trainer.fitting.settings import Settings
from backlist_trainer.publishing.assortment import Assortment, listing_of
from backlist_trainer.publishing.catalogue import Contents, Unfitted, build_contents, live_items
from backlist_trainer.publishing.exact import ExactIndex
from backlist_trainer.publishing.index import build_index
from backlist_trainer.publishing.new_items import with_new_items
from backlist_trainer.publishing.onnx import export_onnx
from backlist_trainer.publishing.terms import (
    copy_terms,
    price_exposure,
    weigh_pasts,
    weigh_terms,
)
from backlist_trainer.publishing.users import fold_in_trained_users, with_dislikes
from backlist_trainer.publishing.young_items import with_young_items
from backlist_trainer.terms.newness import popularity_term
from backlist_trainer.terms.prices import novelty

_RECALL_QUERIES = 2000


class Assembled(NamedTuple):
    """Holds a bundle that is not yet calibrated, and the held-out cases in its numbering."""

    bundle: Bundle
    cases: Cases
    kinds: dict[Kind, Cases]  # The cases of each kind of subject, if the model tells them apart.


@dataclass(frozen=True)
class Assembler:
    """Makes the bundles of one training run: that of the validated fit, and that of the final one."""

    dataset: Dataset
    method: Method[Any]
    settings: Settings
    held_out: EventLog
    unfitted: Unfitted
    with_pasts: bool

    def assemble(self, artifacts: ModelArtifacts, fitted_on: EventLog, like: Bundle | None = None) -> Assembled:
        """Returns the bundle of one fit.

        The final bundle takes its terms' weights and its kind of index from `like`, the validated one.
        """
        if not np.isfinite(artifacts.parts.items.vectors).all():
            raise DivergenceError("training diverged in its last epoch. Try a lower learning_rate")
        live = live_items(fitted_on, self.dataset.items, self.settings)
        contents = build_contents(self.dataset, fitted_on, self.unfitted, live, self.method, self.with_pasts)
        parts = _with_networks(artifacts).select("items", contents.item_numbers, len(fitted_on.item_ids))
        parts = parts.select("users", contents.user_numbers, len(fitted_on.user_ids))
        bundle = Bundle(
            manifest=self._manifest(contents),
            catalogue=contents.catalogue,
            users=contents.users,
            timelines=contents.timelines,
            long_tail=LongTail(novelty=novelty(contents.catalogue), indexed=True),
            baseline=contents.baseline,
            **vars(parts),
        )
        if not bundle.user_vectors:
            fold_in_trained_users(bundle)
        cases, kinds = self._cases(bundle, with_kinds=not like)
        bundle.check(with_index=False)  # Before any kernel reads a method's arrays.
        neighbours = artifacts.neighbours and artifacts.neighbours.select("items", contents.item_numbers, len(live))
        exact = ExactIndex.of(bundle)
        if like:
            copy_terms(bundle, like, neighbours, fitted_on)
        else:
            weigh_terms(bundle, exact, cases, neighbours, artifacts.scores_are_logits)
            if bundle.users and self.settings.has_terms:
                weigh_pasts(bundle, exact, kinds, fitted_on)
        bundle.listing = self._listing(bundle, fitted_on)
        if self.settings.new_item_share:
            bundle = with_young_items(bundle, cases, like)
        bundle.popularity_term = popularity_term(bundle)
        price_exposure(bundle, ExactIndex.of(bundle), contents.histories)
        bundle = self._with_new_items(bundle)
        if bundle.catalogue.new.any():
            cases, kinds = self._cases(bundle, with_kinds=not like)
        self._add_index(bundle, ExactIndex.of(bundle), cases, like.manifest.index.factory if like else "")
        return Assembled(bundle, cases, kinds)

    def _cases(self, bundle: Bundle, *, with_kinds: bool) -> tuple[Cases, dict[Kind, Cases]]:
        numbering = Numbering.of(self.held_out, bundle)
        known_users = numbering.known_users if self.with_pasts else None
        cases = numbering.cases(make_cases(self.held_out, self.method.audience, known_users))
        return cases, cases_by_kind(bundle, self.held_out, cases) if with_kinds else {}

    def _listing(self, bundle: Bundle, fitted_on: EventLog) -> Listing:
        catalogue, file = bundle.catalogue, self.dataset.items
        dislikes = {*self.dataset.dislikes, *as_ids(fitted_on, self.unfitted.disliked)}
        return replace(
            listing_of(bundle),
            has_item_file=file is not None,
            listed=np.isin(np.arange(len(catalogue)), catalogue.rows_of(file.ids if file else catalogue.ids)),
            dislikes=sorted(pair for pair in dislikes if bundle.users and pair[1] not in catalogue.rows),
        )

    def _with_new_items(self, bundle: Bundle) -> Bundle:
        """Adds the item file's other items."""
        catalogue, file = bundle.catalogue, self.dataset.items
        if file and (others := [item_id for item_id in file.ids if item_id not in catalogue.rows]):
            assortment = Assortment.of(bundle).with_rows(
                file.aligned(others), file.attributes, np.ones(len(others), bool)
            )
            bundle = with_new_items(bundle, assortment, np.zeros(len(assortment.listed), np.int64))
            bundle.users = with_dislikes(bundle, listing_of(bundle).dislikes)
            bundle.popularity_term = popularity_term(bundle)
        return bundle

    def _manifest(self, contents: Contents) -> Manifest:
        settings, log = self.settings, self.dataset.log
        ranking = Ranking(
            scoring=settings.scoring,
            pool=settings.pool,
            exclude_seen=settings.exclude_seen,
            width=settings.personalized_width,
            power=settings.personalized_power,
            population_mean=contents.population_mean,
            population_spread=contents.population_spread,
            budgets=settings.budgets,
        )
        return Manifest(
            created_at=datetime.now(UTC),
            method=self.method.name,
            settings=settings.model_dump(mode="json"),
            data=log.summary(),
            latest_event_time=None if log.times is None else float(log.times.max()),
            log_seconds=None if log.times is None else float(np.ptp(log.times)),
            dislikes_below=self.unfitted.dislikes_below,
            ranking=ranking,
            index=IndexPlan(factory="Flat"),
        )

    def _add_index(self, bundle: Bundle, exact: ExactIndex, cases: Cases, like: str) -> None:
        subjects = EncodedSubjects.of(bundle, cases.sample(_RECALL_QUERIES).subjects)
        bundle.index, plan = build_index(bundle, exact, subjects, self.settings.index_recall, like)
        bundle.amend(index=plan)


def _with_networks(artifacts: ModelArtifacts) -> ModelParts:
    parts = replace(artifacts.parts)
    if isinstance(parts.embedder, SessionNetwork) and artifacts.embedder_network:
        parts.embedder = replace(parts.embedder, network=export_onnx(artifacts.embedder_network))
    if isinstance(parts.rescorer, NetworkRescorer) and artifacts.rescorer_network:
        parts.rescorer = replace(parts.rescorer, network=export_onnx(artifacts.rescorer_network))
    return parts
