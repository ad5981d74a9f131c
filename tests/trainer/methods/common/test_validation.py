"""The one validation scorer, against a slow reference and against what serving hides."""

import numpy as np
import pytest
import torch

from backlist.core.arrays import Ragged
from backlist.core.choices import EXCLUDE_SEEN
from backlist.core.ids import UNKNOWN
from backlist.core.queries import Subjects
from backlist_encoder.encoder import Encoder
from backlist_trainer.dataset.cases import Clicks, Numbering
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.common import validation
from backlist_trainer.methods.common.held_out_users import HeldOutUsers
from backlist_trainer.methods.common.interactions import Interactions
from backlist_trainer.methods.common.validation import Validator
from backlist_trainer.methods.srgnn import held_out_clicks
from backlist_trainer.methods.srgnn.examples import Examples
from backlist_trainer.methods.srgnn.networks import PublishedNetwork
from support import plan


def listed(shortlists):
    rows = [items[logits.isfinite()].tolist() for items, logits in zip(*shortlists[:2], strict=True)]
    assert all(len(row) == len(set(row)) for row in rows)
    return list(map(set, rows))


def served_hidden(bundle, log, subjects, exclude_seen):
    """The ids that a server hides from subjects in the log's numbering."""
    hidden = Encoder(bundle).encode(Numbering.of(log, bundle).subjects(subjects)).hidden(exclude_seen)
    return [{bundle.catalogue.ids[item] for item in hidden[row]} for row in range(len(hidden))]


@pytest.mark.parametrize("exclude_seen", EXCLUDE_SEEN)
def test_the_score_equals_a_slow_reference_across_passes(monkeypatch, exclude_seen):
    monkeypatch.setattr(validation, "_SCORES_PER_PASS", 1)
    random = np.random.default_rng(0)
    queries, vectors = (torch.tensor(random.normal(size=(rows, 4))).float() for rows in (50, 40))
    seen, targets = ([random.permutation(40)[: random.integers(6)].tolist() for _ in queries] for _ in range(2))
    biases = torch.tensor([-torch.inf] + [0.0] * 39)
    gains = []
    for query, own, wanted in zip(queries, seen, targets, strict=True):
        hidden = [0, *{"none": [], "last": own[-1:], "all": own}[exclude_seen]]
        top = [item for item in (vectors @ query).argsort(descending=True).tolist() if item not in hidden][:20]
        gains += [(1 + 1 / np.log2(top.index(item) + 2)) / 2 if item in top else 0 for item in wanted]
    validator = Validator(Ragged.of(seen), Ragged.of(targets), exclude_seen, Worker())
    assert validator.score(*validator.shortlists(queries, vectors, biases)[1:]) == pytest.approx(np.mean(gains))


def test_a_worker_without_held_out_subjects_scores_nothing():
    validator = Validator(Ragged.empty(0), Ragged.empty(0), "last", Worker())
    assert validator.score(*validator.shortlists(torch.ones(0, 2), torch.ones(5, 2), torch.zeros(5))[1:]) == 0


@pytest.mark.parametrize("exclude_seen", EXCLUDE_SEEN)
def test_held_out_clicks_hide_what_a_server_hides(dataset, store, monkeypatch, exclude_seen):
    """The network sees only two clicks, so that `all` must also hide items that are in no graph."""
    run = plan(dataset, "srgnn", max_clicks=2)
    log, examples = run.task.log, Examples(run.task, run.settings, Worker())
    examples.with_sides = False
    monkeypatch.setattr(held_out_clicks, "_DEPTH", len(log.item_ids))
    held_out = held_out_clicks.HeldOutClicks(examples, exclude_seen, Worker())
    shortlists = held_out.shortlists(
        PublishedNetwork(4), torch.randn(len(log.item_ids), 4), torch.zeros(len(log.item_ids))
    )
    clicks = Clicks.of(log, np.zeros(len(log.user_ids), bool))
    subjects = clicks.where(run.task.held_out[clicks.events]).cases().subjects
    subjects.users[:] = UNKNOWN  # Their pasts are all in their histories.
    everything = set(range(len(log.item_ids)))
    hidden = [{log.item_ids[item] for item in everything - row} for row in listed(shortlists)]
    assert hidden == served_hidden(store.load("srgnn"), log, subjects, exclude_seen)


@pytest.mark.parametrize("exclude_seen", EXCLUDE_SEEN)
def test_held_out_users_hide_what_a_server_hides(dataset, store, exclude_seen):
    run = plan(dataset, "pnw")
    log, data = run.task.log, Interactions(run.task, Worker())
    held_out, count = HeldOutUsers(data, exclude_seen, 100), len(log.item_ids)
    queries = torch.ones(len(held_out.rows), 1)
    shortlists = held_out._validator.shortlists(queries, torch.ones(count, 1), torch.zeros(count), count)
    subjects = Subjects.of_sessions(log.take(~run.task.held_out).user_items().take(data.users[held_out.rows]))
    hidden = [{log.item_ids[item] for item in set(range(count)) - row} for row in listed(shortlists)]
    assert hidden == served_hidden(store.load("pnw"), log, subjects, exclude_seen)
