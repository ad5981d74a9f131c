"""What SR-GNN reads beyond a session's items: its user's past, the time between events, and their types."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import backlist
from backlist.errors import InputError
from backlist.v1.types_pb2 import FALLBACK, MODEL
from backlist_encoder.embedders.session_graph import SessionGraphEmbedder
from backlist_trainer.dataset.cases import Numbering, make_cases
from backlist_trainer.fitting.worker import Worker
from backlist_trainer.methods.srgnn.examples import Examples
from support import QUICK, SESSION, ids, plan, trained

START, DAY = 1_700_000_000, 86_400


def served(events, folder):
    backlist.train(pd.DataFrame(events), store=folder, settings={**QUICK["srgnn"], "epochs": 6, "catch_up": False})
    return lambda **subject: ids(backlist.LocalClient(folder).recommend(**subject, count=1, x=1))[0]


def test_a_list_takes_the_size_from_the_user_and_the_kind_of_garment_from_the_session(tmp_path):
    random, events = np.random.default_rng(0), []
    for day, user in product(range(8), range(300)):
        kind, start = random.integers(6), START + DAY * day + 100 * user
        for step, item in enumerate((f"poster{kind}", f"garment{kind}-size{user % 3}")):
            events.append({"user": f"u{user}", "session": f"{day}-{user}", "item": item, "time": start + step})
    best = served(events, tmp_path)
    for user, kind in product(range(3), range(6)):
        assert best(user_id=f"u{user}", session=[f"poster{kind}"]) == f"garment{kind}-size{user}"
        # A customer who is new since training brings their past along.
        history = [f"poster{(kind + 1) % 6}", f"garment{(kind + 1) % 6}-size{user}"]
        newcomer = {"user_id": "new", "history": history, "exclude_seen": "all"}
        assert best(**newcomer, session=[f"poster{kind}"]) == f"garment{kind}-size{user}"


def test_the_time_between_events_and_their_types_change_the_list(tmp_path):
    random, events = np.random.default_rng(0), []
    for session in range(3000):
        product_, gap, kind = random.integers(5), random.choice([2, 900]), random.choice(["view", "purchase"])
        steps = (("home", 0, "view"), (f"p{product_}", gap, kind), (f"after-{gap}-{kind}", gap + 5, "view"))
        events += [
            {"session": session, "item": item, "time": START + 2000 * session + second, "event": event}
            for item, second, event in steps
        ]
    best = served(events, tmp_path)
    for gap, kind in product((2, 900), ("view", "purchase")):
        session = [
            {"item_id": "p1", "time": START + gap, "type": kind},
            {"item_id": "home", "time": START, "type": "view"},
        ]
        assert best(session=session) == f"after-{gap}-{kind}"
    assert best(session=["home", "p1"]).startswith("after")


def test_a_server_sees_of_each_held_out_click_just_what_training_does(dataset):
    run, bundle = plan(dataset, "srgnn"), trained(dataset, "srgnn", epochs=1).bundle
    log, examples = run.task.log, Examples(run.task, run.settings, Worker())
    numbering = Numbering.of(log, bundle)
    cases = numbering.cases(make_cases(log.take(run.task.held_out), "sessions", numbering.known_users))
    ours = SessionGraphEmbedder(bundle, bundle.embedder).contexts(cases.subjects)
    theirs = examples.contexts(examples.validation)

    def events(contexts, rows):
        ranges = contexts.bounds.reshape(-1, 2)
        return [
            [(rows[contexts.items[at]], contexts.stamps[at, 0]) for at in range(*own) if rows[contexts.items[at]] >= 0]
            for own in ranges
        ]

    assert ours.lengths.all(1).sum() > 100
    assert events(ours, np.arange(len(bundle.catalogue))) == events(theirs, numbering.items)


def test_it_answers_a_user_a_session_or_both(local):
    subjects = ({"user_id": "U1"}, {"session": SESSION}, {"user_id": "U1", "session": SESSION}, {"user_id": "?"})
    responses = [local.recommend("srgnn", **subject) for subject in subjects]
    assert [response.source for response in responses] == [MODEL, MODEL, MODEL, FALLBACK]
    assert len({tuple(ids(response)) for response in responses}) == len(subjects)


@pytest.mark.parametrize("settings", [{"know_users": False}, {"variant": "published", "min_item_events": 1}])
def test_a_bundle_can_be_kept_free_of_users(dataset, settings):
    bundle = trained(dataset, "srgnn", epochs=1, **settings).bundle
    assert (bundle.users.ids, bundle.timelines, bundle.repeat_term) == ([], None, None)


def test_a_dislike_in_the_session_is_obeyed_and_bad_events_are_refused(local):
    first = ids(local.recommend("srgnn", session=SESSION))[0]
    assert first not in ids(local.recommend("srgnn", session=[*SESSION, {"item_id": first, "rating": -1}]))
    for event, message in (
        ({"type": "buy"}, "view, cart or purchase"),
        ({"type": 9}, "no event type"),
        ({"time": -1}, "time"),
    ):
        with pytest.raises(InputError, match=message):
            local.recommend("srgnn", session=[{"item_id": "B0000", **event}])
    both = backlist.recommend_request("srgnn", session=SESSION)
    both.subject.session_events.add(item_id="B0000")
    with pytest.raises(InputError, match="not both"):
        local.batch_recommend([both])
