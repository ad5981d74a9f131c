"""What a shop's pages need: the cost of HTTP, rules and filters, and the worth of reasons, complements and verdicts.

It uses the models that `terms` and `pasts` leave in the store.
"""

import json
import re
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from google.protobuf import json_format

import backlist
from backlist import LocalClient, recommend_request
from backlist.core.arrays import Array
from backlist.store import Store
from backlist.store.experimenting import ArmPlan, start_experiment, stop_experiment
from backlist.store.experiments import pseudonym
from backlist.v1.ranker_pb2 import RecommendRequest
from backlist_cli.processes import running
from backlist_trainer.dataset.events import DAY
from backlist_trainer.readers.dataset import read_dataset
from backlist_trainer.readers.options import ReadOptions
from calls import CONCURRENCY, ONE_CORE, batch_rate, port_of
from calls import load as load_server
from common import one_core, parser, show
from datasets import events_file, load, session_examples
from load import run_http_load

ROUNDS, SECONDS = 9, 0.4


@cache
def sessions() -> list[list[str]]:
    log = read_dataset(events_file(options.data, "beauty"), options=ReadOptions(columns="session=user"))[0].log
    return [[log.item_ids[item] for item in example[:-1]] for example in session_examples(log, 4000)]


def requests(fields: Callable[[int], dict[str, Any]]) -> list[RecommendRequest]:
    return [recommend_request(options.model, session=own, **fields(at)) for at, own in enumerate(sessions())]


def median_rates(ways: dict[str, Callable[[], float]]) -> dict[str, float]:
    """The ways take short turns, so that the machine's changes of speed fall on all alike."""
    rounds = [[measure() for measure in ways.values()] for _ in range(ROUNDS)]
    return dict(zip(ways, np.median(rounds, axis=0).tolist(), strict=True))


def calls() -> None:
    """Beauty's model on one core. Its attributes are a brand, and a list of categories."""
    catalogue = Store(options.store).load(options.model).catalogue
    brands = sorted(catalogue.attributes["brand"], key=lambda brand: -len(catalogue.attributes["brand"][brand]))
    rules = {
        "caps": [{"attribute": "brand", "at_most": 2}],
        "boosts": [{"where": {"brand": brands[:20]}, "factor": 1.5}],
        "pins": [{"item_id": catalogue.ids[0], "position": 3}],
    }
    extras: dict[str, dict[str, Any]] = {
        "plain": {},
        "a cap, a boost and a pin": {"rules": rules},
        "diversity": {"rules": {"diversity": 0.3}},
        "reasons": {"reasons": True},
        "rules and reasons": {"rules": rules, "reasons": True},
    }
    random = np.random.default_rng(0)
    filters: dict[str, Callable[[int], dict[str, Any]]] = {
        "plain": lambda _: {},
        "ten excluded ids": lambda _: {
            "exclude": [catalogue.ids[at] for at in random.integers(len(catalogue), size=10)]
        },
        "some excluded brands": lambda _: {"where": {"brand": {"none_of": random.choice(brands[:50], 3).tolist()}}},
        "a few wanted brands": lambda _: {"where": {"brand": random.choice(brands[:50], 5).tolist()}},
    }
    where = ("--store", options.store, "--models", options.model, "--http-port=0")
    with one_core(), running("serve", *where, prefix=ONE_CORE) as server:

        def over_grpc(fields: dict[str, Any], concurrency: int) -> Callable[[], float]:
            bodies = [one.SerializeToString() for one in requests(lambda _: fields)]
            return lambda: load_server(server.address, bodies, SECONDS, concurrency=concurrency).rate

        def over_http(concurrency: int) -> Callable[[], float]:
            bodies = [json.dumps(json_format.MessageToDict(one)).encode() for one in requests(lambda _: {})]

            def measure() -> float:
                outcome = run_http_load(
                    port_of(server.address_of("HTTP")), "/v1/recommend", bodies, SECONDS, concurrency
                )
                assert set(outcome.statuses) == {"200"}, outcome.statuses
                assert all(len(json.loads(answer)["items"]) == 20 for answer in outcome.answers)
                return outcome.rate

            return measure

        def in_batches(own: list[RecommendRequest]) -> Callable[[], float]:
            return lambda: batch_rate(server.address, own, SECONDS)

        for concurrency in (1, CONCURRENCY):
            ways = {name: over_grpc(fields, concurrency) for name, fields in extras.items()}
            rates = median_rates(ways | {"HTTP": over_http(concurrency)})
            plain, http = rates.pop("plain"), rates.pop("HTTP")
            show(
                f"{concurrency} at a time: HTTP's {http:,.0f} calls a second over gRPC's {plain:,.0f}",
                http / plain,
                at_least=1,
            )
            for name, rate in rates.items():
                show(f"{concurrency} at a time, {name}: a call's cost over a plain one's", plain / rate, at_most=1.3)
        rates = median_rates({name: in_batches(requests(fields)) for name, fields in filters.items()})
        plain = rates.pop("plain")
        for name, rate in rates.items():
            show(f"Batches, each request with {name}: cost over plain ones'", plain / rate, at_most=1.3)


def reasons() -> None:
    """Asks again without an item's first reason, and without another of the session's items, drawn at random."""
    client, random, wins = LocalClient(options.store), np.random.default_rng(options.seed), []
    long_enough = [own for own in sessions() if 2 <= len(set(own)) <= 30]
    for session in long_enough[200 * options.seed :][:200]:
        listed = client.recommend(options.model, session=session, reasons=True, exclude_seen="all")
        # Every list is as deep and hides the same items, so that their scores compare.
        asked: dict[str, Any] = {"x": listed.x, "count": 1000, "exclude": session}
        without = [
            recommend_request(options.model, session=[one for one in session if one != gone], **asked)
            for gone in session
        ]
        scores = {
            gone: {item.id: item.score for item in answer.items}
            for gone, answer in zip(session, client.batch_recommend(without), strict=True)
        }
        for item in listed.items:
            if first := item.reasons[0].item_id:
                other = str(random.choice([one for one in session if one != first]))
                wins.append(scores[first].get(item.id, 0) < scores[other].get(item.id, 0))
    show(
        f"{options.model}: of {len(wins):,} first reasons, the share that matter more than another item",
        float(np.mean(wins)),
        at_least=0.9,
    )


def complements() -> None:
    """Each item of Online Retail's baskets of the last 14 days asks for ten items, to find the rest of its basket."""
    log, client = load(options.data, "online-retail").log, LocalClient(options.store)
    assert log.times is not None
    catalogue = client.models.resolve(options.retail)[0].ranker.bundle.catalogue
    later = log.take(log.times > log.times.max() - 14 * DAY).session_rows()[0].distinct()
    baskets = [{log.item_ids[item] for item in later[row]} for row in np.flatnonzero(later.lengths > 1).tolist()]

    def words(item_id: str) -> set[str]:
        return set(re.findall(r"\w+", catalogue.name_of(item_id).lower()))

    def figures(relation: Any) -> Array:
        """A near-duplicate shares at least half of the words of the two names."""
        lists = {
            one: {item.id for item in client.similar_items(options.retail, one, count=10, relation=relation).items}
            for one in set().union(*baskets)
        }
        alike = {
            one: np.mean([2 * len(words(one) & words(other)) >= len(words(one) | words(other)) for other in own])
            for one, own in lists.items()
        }
        by_basket = [
            np.mean([(len(lists[one] & basket) / min(len(basket) - 1, 10), alike[one]) for one in basket], 0)
            for basket in baskets
        ]
        return np.asarray(np.mean(by_basket, 0))

    (found, alike), (ours, ours_alike) = figures("substitutes"), figures("complements")
    show(
        f"Online Retail: complements find {ours:.1%} of a basket, over substitutes' {found:.1%}",
        ours / found,
        at_least=1,
    )
    show(f"Online Retail: their near-duplicates, {ours_alike:.1%} over {alike:.1%}", ours_alike / alike, at_most=0.5)


def verdicts() -> None:
    """Simulated visitors, who differ widely, through real assignment, impression logs and the report."""
    random = np.random.default_rng(options.seed)
    with TemporaryDirectory() as folder:
        store = Store(folder)
        store.promote("shop", store.save("shop", Store(options.store).load(options.model)))

        def trial(name: str, visitors: int, lift: float) -> dict[str, Any]:
            experiment = start_experiment(store, "shop", name, [ArmPlan("a"), ArmPlan("b")])
            stop_experiment(store, "shop", name)
            ids = [f"v{number}" for number in range(visitors)]
            arms, names = np.array([(experiment.arm_of(one).name, pseudonym(experiment.salt, one)) for one in ids]).T
            owners = np.repeat(np.arange(visitors), 1 + random.negative_binomial(0.5, 0.2, visitors))
            chances = (random.beta(2, 6, visitors) * np.where(arms == "b", 1 + lift, 1))[owners]
            lists = pd.DataFrame({"visitor": names[owners], "arm": arms[owners], "model": "shop", "experiment": name})
            lists = lists.assign(
                time=time.time() // DAY * DAY - DAY + lists.index / 10, request_id=lists.index.astype(str)
            )
            lists.assign(items=[[one] for one in lists["request_id"]]).to_json(
                file := Path(folder, ".log"), orient="records", lines=True
            )
            clicks = pd.DataFrame(
                {"user": np.array(ids)[owners], "item": lists["request_id"], "time": lists["time"] + 5}
            )
            return backlist.experiment(
                clicks[random.random(len(owners)) < chances], impressions=file, store=folder, model="shop"
            )

        asked = trial("pilot", 2000, 0)["needed_visitors"]
        for lift, count, bounds in ((0.0, 200, (0.02, 0.08)), (0.1, 50, (0.8, 1))):
            outcomes = []
            for number in range(count):
                visitors = asked
                while (report := trial(f"{lift}-{number}-{visitors}", visitors, lift))["state"] == "too early":
                    visitors = max(report["needed_visitors"], visitors + 50)
                outcomes.append(report["arms"][1]["outcome"])
            share = np.isin(outcomes, ["better"] if lift else ["better", "worse"]).mean()
            title = f"{count} tests with a lift of {lift:.0%} and about {asked:,} visitors: share with a difference"
            show(title, float(share), at_least=bounds[0], at_most=bounds[1])


parts = {part.__name__: part for part in (calls, reasons, complements, verdicts)}
arguments = parser(__doc__)
arguments.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
arguments.add_argument("--model", default="beauty", help="a model of Beauty with its item file")
arguments.add_argument("--retail", default="retail-srgnn", help="a model of Online Retail without its last 14 days")
arguments.add_argument("--seed", type=int, default=0)
options = arguments.parse_args()
for part in options.parts:
    parts[part]()
