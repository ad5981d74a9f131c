"""An experiment from its start, through a server and its impression log, to its verdict."""

import json
import time

import numpy as np
import pandas as pd
import pytest

import backlist
from backlist import recommend_request
from backlist.errors import InputError, NotFoundError
from backlist.store.experimenting import ArmPlan, remove_placement, start_experiment
from backlist.store.experiments import pseudonym
from backlist_cli.processes import running
from backlist_local.placements import set_placement
from support import command, eventually, ids, python, save_copy

VISITORS = [f"cookie{number}" for number in range(1000)]


def lists(client, **fields):
    return client.batch_recommend(recommend_request("pnw", visitor_id=one, user_id="U1", **fields) for one in VISITORS)


def test_arms_differ_by_version_and_placement_on_every_call_and_the_better_one_wins(own_store, tmp_path):
    where, log = ("--store", own_store.location, "--model=pnw"), tmp_path / "impressions"
    set_placement(own_store, "pnw", "home", b'{"count": 5, "novelty": {"x": 1}}')
    set_placement(own_store, "pnw", "bold", b'{"count": 4, "novelty": {"x": -1}}')
    version = save_copy(own_store, "pnw")
    arms = ("--arm=old", f"--arm=new:version={version},placement=bold,share=0.4")
    assert "old gets 60%" in command("experiment", "start", "dial", "--placement=home", *arms, *where).stdout
    with (
        running("serve", *where[:2], "--models=pnw", "--poll-seconds=0.05", f"--impression-log={log}") as server,
        backlist.Client(server.address) as client,
    ):
        responses = lists(client, placement="home")
        is_new = np.array([response.model_version == version for response in responses])
        assert 350 < is_new.sum() < 450
        assert [len(response.items) for response in responses] == list(5 - is_new)
        for visitor, new in zip(VISITORS[:20], is_new, strict=False):
            asked = {"visitor_id": visitor, "placement": "home"}
            similar = client.similar_items("pnw", "B0000", **asked)
            ranked = client.rank("pnw", client.encode("pnw", user_id="U1", **asked), placement="home")
            assert {(own.model_version == version, len(own.items)) for own in (similar, ranked)} == {(new, 5 - new)}
        outside = [*lists(client), *lists(client, placement="home", label="stable")]
        assert version not in {response.model_version for response in outside}
        command("experiment", "stop", "dial", *where)
        eventually(
            lambda: len(client.recommend("pnw", visitor_id=VISITORS[is_new.argmax()], placement="home").items) == 5
        )
    assert "cookie" not in log.read_text()
    assert list(own_store.labels("pnw")) == ["stable"]
    assert "new 40%, label dial.new, placement bold" in command("experiment", "list", *where).stdout

    clicks = np.random.default_rng(0).random(1000) < np.where(is_new, 0.7, 0.4)
    items = [ids(own)[0] if clicked else "elsewhere" for own, clicked in zip(responses, clicks, strict=True)]
    events = pd.DataFrame(
        {
            "user_id": VISITORS,
            "item_id": items,
            "event": np.where(clicks & is_new, "purchase", "view"),
            "time": time.time(),
        }
    )
    events.to_csv(tmp_path / "events.csv", index=False)
    with log.open("a") as file:
        file.write('{"time": 1, "cut')
    finished = command("experiment", "report", tmp_path / "events.csv", "--impressions", log, "--lift=0.3", *where)
    assert finished.stdout.startswith("dial: Arm new is better than old in click rate (+")
    assert "1 lines of the impression logs could not be read" in finished.stderr
    asked = {"impressions": [log, log], "store": own_store.location, "model": "pnw"}
    report = backlist.experiment(events, **asked)
    old, new = report["arms"]
    assert report["verdict"].startswith("Too early: finding a change of 10% in click rate takes about")
    assert (new["visitors"], old["conversion"]["value"]) == (is_new.sum(), 0)
    assert new["conversion"]["value"] == pytest.approx(clicks[is_new].mean())
    assert new["click_rate"]["value"] * new["lists"] == pytest.approx(clicks[is_new].sum())
    assert new["tail_share"]["low"] > old["tail_share"]["high"]
    with pytest.raises(InputError, match="no visitor of the experiment has an event"):
        backlist.experiment(events.assign(user_id=events.user_id.str.upper()), **asked)
    with pytest.raises(InputError, match="within the events' time"):
        backlist.experiment(events.assign(time=1.7e9), **asked)
    with pytest.raises(NotFoundError, match="they have: dial"):
        backlist.experiment(events, name="canary", **asked)


def test_a_canary_is_judged_like_an_experiment_and_reaches_similar_items(own_store, tmp_path):
    own_store.promote("pnw", version := save_copy(own_store, "pnw"), "canary", 0.5)
    with (
        running(
            "serve", "--store", own_store.location, "--models=pnw", f"--impression-log={tmp_path / 'log'}"
        ) as server,
        backlist.Client(server.address) as client,
    ):
        responses = lists(client)
        similar = [client.similar_items("pnw", "B0000", visitor_id=one).model_version for one in VISITORS[:20]]
    assert similar == [response.model_version for response in responses[:20]]
    events = pd.DataFrame({"session_id": VISITORS, "item_id": [ids(own)[0] for own in responses], "time": time.time()})
    report = backlist.experiment(
        events, impressions=tmp_path / "log", name="canary", store=own_store.location, model="pnw"
    )
    assert report["arms"][1]["visitors"] == sum(response.model_version == version for response in responses)
    assert "conversion" not in report["arms"][1]


def test_only_an_event_on_a_listed_item_soon_after_its_list_is_a_click(own_store, tmp_path):
    salt = start_experiment(own_store, "pnw", "same", [ArmPlan("a"), ArmPlan("b")]).salt
    start, shared = 1.75e9, {"model": "pnw", "experiment": "same", "arm": "a", "visitor": pseudonym(salt, "V")}
    shown = [(0.6, ["B0000", "B0001"]), (100, ["B0002"]), (200, ["B0002"]), (300, ["B0003"]), (400, ["B0004"])]
    records = ({**shared, "time": start + at, "request_id": str(at), "items": items} for at, items in shown)
    (tmp_path / "log").write_text("".join(json.dumps(record) + "\n" for record in records))
    done = [(-50, "B0009", "purchase"), (0, "B0000", "view"), (9, "B0001", "view"), (210, "B0002", "view")]
    done += [(290, "B0003", "view"), (2300, "B0004", "purchase")]
    events = pd.DataFrame([("V", start + at, *rest) for at, *rest in done], columns=["user", "time", "item", "event"])
    arm = backlist.experiment(events, impressions=tmp_path / "log", store=own_store.location, model="pnw")["arms"][0]
    assert (arm["click_rate"]["value"], arm["purchases"]["value"], arm["distinct_items"]) == (2 / 5, 1, 5)


def test_each_experiment_splits_visitors_afresh(own_store):
    first, second = (
        start_experiment(own_store, model, "same", [ArmPlan("a"), ArmPlan("b")]) for model in ("pnw", "srgnn")
    )
    assert 420 < sum(first.arm_of(one) == second.arm_of(one) for one in VISITORS) < 580


@pytest.mark.parametrize(
    ("name", "arms", "message"),
    [
        ("next", [ArmPlan("a")], "at least two arms"),
        ("next", [ArmPlan("a", 0.5), ArmPlan("b", 0.6)], "add up to 1"),
        ("next", [ArmPlan("a"), ArmPlan("b", placement="home")], "which placement"),
        ("next", [ArmPlan("a"), ArmPlan("b", version="none")], "no version"),
        ("next", [ArmPlan("a"), ArmPlan("b")], "takes the same calls"),
        ("first", [ArmPlan("a"), ArmPlan("b")], "choose another name"),
    ],
)
def test_an_experiment_that_would_mislead_is_refused(own_store, name, arms, message):
    own_store.placements.update("pnw", lambda _: {"home": backlist.v1.types_pb2.Placement(count=3)})
    start_experiment(own_store, "pnw", "first", [ArmPlan("a"), ArmPlan("b")], "home")
    with pytest.raises((InputError, NotFoundError), match=message):
        start_experiment(own_store, "pnw", name, arms)
    with pytest.raises(InputError, match="stop it first"):
        remove_placement(own_store, "pnw", "home")


def test_a_full_disk_tears_no_record(store, tmp_path):
    (log := tmp_path / "log").write_text('{"cut by a crash')
    python(f"""
import resource, signal
from pathlib import Path
from backlist.store import Store
from backlist.v1.ranker_pb2 import RecommendResponse
from backlist_ranker.telemetry.impressions import Impression, ImpressionLog
store, log = Store({store.location!r}), ImpressionLog(Path({str(log)!r}))
manifest = store.manifest("pnw", store.resolve("pnw"))
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for name, room in (("full", 600), ("still full", 600), ("free", resource.RLIM_INFINITY)):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    log.write([Impression("pnw", "", "V", None, manifest, RecommendResponse(request_id=name, source=1))] * 5)
""")
    assert [json.loads(line)["request_id"] for line in log.read_text().splitlines()[1:]] == ["full"] * 2 + ["free"] * 5
