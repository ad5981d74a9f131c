"""Puts a fitted model and its catalogue together as a bundle that the services can run."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from backlist.core.queries import Source, Subjects
from backlist.bundle import INDEX_FILE, Bundle
from backlist.errors import DivergenceError
from backlist.bundle.manifest import IndexPlan, Manifest, Ranking
from backlist_encoder.encoder import Encoder
from backlist_ranker.candidates.filters import items_to_hide
from backlist_trainer.publishing.catalogue import Catalogue, Unfitted, build_catalogue, live_items
from backlist_trainer.dataset.events import Dataset, EventLog
from backlist_trainer.publishing.index import build_index
from backlist_trainer.fitting.method import Method, ModelArtifacts
from backlist_trainer.publishing.onnx import export_onnx
from backlist_trainer.fitting.settings import Settings
from backlist_trainer.dataset.splits import Cases, make_cases

_RECALL_QUERIES = 2000
_USERS_PER_PASS = 4096


@dataclass(frozen=True)
class Assembler:
    dataset: Dataset
    method: Method[Any]
    settings: Settings
    held_out: EventLog
    unfitted: Unfitted

    def assemble(self, snapshot: ModelArtifacts, fitted_on: EventLog, index_like: str = "") -> tuple[Bundle, Cases]:
        """The bundle, not yet calibrated, and the held-out cases in its numbering."""
        if not np.isfinite(snapshot.item_vectors).all():
            raise DivergenceError("training diverged in its last epoch. Try a lower learning_rate")
        live = live_items(fitted_on, self.dataset.items, self.settings)
        catalogue = build_catalogue(fitted_on, self.unfitted, live, self.method.audience)
        if not self.method.models_ratings:
            catalogue.arrays.pop("seen_ratings", None)  # So that the bundle holds none that it has no use for.
        arrays = {"item_vectors": snapshot.item_vectors, "similarity_weights": snapshot.similarity_weights}
        rows = {"item": catalogue.items, "user": catalogue.users}
        arrays = {
            name: array[rows[kind]] if (kind := name.partition("_")[0]) in rows else array
            for name, array in (arrays | snapshot.arrays).items()
        }
        bundle = Bundle(
            self._manifest(snapshot, catalogue),
            arrays | catalogue.arrays,
            self._tables(catalogue) | snapshot.tables,
            {name: export_onnx(network) for name, network in snapshot.networks.items()},
        )
        if len(catalogue.users) and "user_vectors" not in bundle.arrays:
            _add_user_vectors(bundle)
        log = self.held_out
        cases = make_cases(log, self.method.audience, catalogue.rows_of_items(log), catalogue.rows_of_users(log))
        self._add_index(bundle, cases, index_like)
        return bundle, cases

    def _manifest(self, snapshot: ModelArtifacts, catalogue: Catalogue) -> Manifest:
        settings, log = self.settings, self.dataset.log
        mean, spread = catalogue.population_profile
        ranking = Ranking(
            scoring=settings.scoring,
            pool=settings.pool,
            exclude_seen=settings.exclude_seen,
            width=settings.personalized_width,
            power=settings.personalized_power,
            population_mean=mean,
            population_spread=spread,
        )
        return Manifest(
            created_at=datetime.now(UTC),
            method=self.method.name,
            settings=settings.model_dump(mode="json"),
            data=log.summary(),
            latest_event_time=None if log.times is None else float(log.times.max()),
            dislikes_below=self.unfitted.dislikes_below,
            encoder=snapshot.encoder,
            encoder_options=snapshot.encoder_options,
            state_width=snapshot.state_width,
            rescore_depth=snapshot.rescore_depth,
            live_items=catalogue.live,
            ranking=ranking,
            index=IndexPlan(factory="Flat"),
        )

    def _tables(self, catalogue: Catalogue) -> dict[str, Any]:
        log = self.held_out  # It has the ids of all items and users.
        item_ids = [log.item_ids[item] for item in catalogue.items.tolist()]
        tables: dict[str, Any] = {"item_ids": item_ids}
        if len(catalogue.users):
            tables["user_ids"] = [log.user_ids[user] for user in catalogue.users.tolist()]
        items = self.dataset.items and self.dataset.items.aligned(item_ids)
        if items and items.attributes:
            tables["item_attributes"] = items.attributes
        if items and items.names:
            tables["item_names"] = items.names
        elif self.dataset.item_names:
            tables["item_names"] = list(map(self.dataset.item_names.get, item_ids))
        return tables

    def _add_index(self, bundle: Bundle, cases: Cases, like: str) -> None:
        sample = np.random.default_rng(0).permutation(len(cases))[:_RECALL_QUERIES]
        queries = Encoder(bundle).encode(cases.subjects.take(sample))
        known = np.flatnonzero(queries.embeddings.sources != Source.FALLBACK)
        queries = queries.take(known) if len(known) else queries
        hidden = items_to_hide(queries.seen, queries.last, queries.disliked, self.settings.exclude_seen)
        bundle.blobs[INDEX_FILE], plan = build_index(
            bundle.arrays["item_vectors"],
            bundle.manifest.live_items,
            queries.embeddings,
            hidden,
            self.settings.index_recall,
            like,
        )
        bundle.amend(index=plan)


def _add_user_vectors(bundle: Bundle) -> None:
    """For a method whose fold-in is exact: the encoder works out the trained users too, once."""
    encoder, users = Encoder(bundle), np.arange(len(bundle.tables["user_ids"]))
    parts = [
        encoder.encode(Subjects.of_users(part)).embeddings
        for part in np.array_split(users, 1 + len(users) // _USERS_PER_PASS)
    ]
    bundle.arrays["user_vectors"] = np.concatenate([part.vectors for part in parts])
    bundle.arrays["user_states"] = np.concatenate([part.state for part in parts])
