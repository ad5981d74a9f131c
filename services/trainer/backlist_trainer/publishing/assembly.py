"""Puts a fitted model and its catalogue together as a bundle that the services can run."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from backlist.bundle import Bundle
from backlist.bundle.bundle import ModelParts
from backlist.bundle.embedders import RatingFoldIn, SessionNetwork
from backlist.bundle.manifest import IndexPlan, Manifest, Ranking
from backlist.bundle.parts import LongTail, UserVectors
from backlist.bundle.rescorers import NetworkRescorer
from backlist.core.choices import Kind
from backlist.core.queries import Subjects
from backlist.errors import DivergenceError
from backlist_encoder.embedders.ratings import RatingsEmbedder
from backlist_trainer.batch.threads import EncodedSubjects
from backlist_trainer.dataset.cases import Cases, Numbering, make_cases
from backlist_trainer.dataset.events import Dataset, EventLog
from backlist_trainer.dataset.kinds import cases_by_kind
from backlist_trainer.fitting.method import Method, ModelArtifacts
from backlist_trainer.fitting.settings import Settings
from backlist_trainer.publishing.catalogue import Contents, Unfitted, build_contents, live_items
from backlist_trainer.publishing.exact import ExactIndex
from backlist_trainer.publishing.index import build_index
from backlist_trainer.publishing.onnx import export_onnx
from backlist_trainer.publishing.terms import copy_terms, price_exposure, weigh_pasts, weigh_terms
from backlist_trainer.terms.prices import novelty

_RECALL_QUERIES = 2000
_USERS_PER_PASS = 4096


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
        if isinstance(bundle.embedder, RatingFoldIn) and not bundle.user_vectors:
            bundle.user_vectors = _folded_in_users(bundle, bundle.embedder)
        numbering = Numbering.of(self.held_out, bundle)
        known_users = numbering.known_users if self.with_pasts else None
        cases = numbering.cases(make_cases(self.held_out, self.method.audience, known_users))
        kinds = {} if like else cases_by_kind(bundle, self.held_out, cases)
        bundle.check(with_index=False)  # Before any kernel reads a method's arrays.
        neighbours = artifacts.neighbours and artifacts.neighbours.select("items", contents.item_numbers, len(live))
        exact = ExactIndex(bundle.items.vectors, bundle.item_offsets(), np.flatnonzero(bundle.catalogue.live))
        if like:
            copy_terms(bundle, like, neighbours, fitted_on)
        else:
            weigh_terms(bundle, exact, cases, neighbours, artifacts.scores_are_logits)
            if bundle.users and self.settings.has_terms:
                weigh_pasts(bundle, exact, kinds, fitted_on)
        price_exposure(bundle, exact, contents.histories)
        self._add_index(bundle, exact, cases, like.manifest.index.factory if like else "")
        return Assembled(bundle, cases, kinds)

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


def _folded_in_users(bundle: Bundle, part: RatingFoldIn) -> UserVectors:
    """A rating method's fold-in is exact, so it works out the trained users too, once."""
    embedder, users = RatingsEmbedder(bundle, part), np.arange(len(bundle.users))
    passes = np.array_split(users, 1 + len(users) // _USERS_PER_PASS)
    vectors, states, _ = zip(*(embedder.fold_in(Subjects.of_users(some)) for some in passes), strict=True)
    return UserVectors(vectors=np.concatenate(vectors, dtype=np.float32), states=np.concatenate(states))
