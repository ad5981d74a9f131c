"""Helpers that several test files share."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf import json_format
from google.protobuf.message import Message
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from backlist.bundle.catalogue import Catalogue
from backlist.bundle.parts import ItemVectors, LongTail
from backlist.errors import BacklistError
from backlist_ranker.pipeline import Ranker
from backlist_trainer.batch.threads import EncodedSubjects
from backlist_trainer.methods.registry import load_method
from backlist_trainer.publishing.exact import ExactIndex
from backlist_trainer.publishing.index import build_index
from backlist_trainer.terms.prices import novelty
from backlist_trainer.training.compute import Compute
from backlist_trainer.training.run import Run

ROOT = Path(__file__).parent.parent
QUICK = {
    "srgnn": {"dimensions": 32, "epochs": 3, "negatives": 512},
    "pnw": {"dimensions": 48, "epochs": 3, "shared_negatives": 512},
    "tfpgm": {},
    "mc-timesvd": {"clusters": 8},
}
METHODS = tuple(QUICK)
SESSION = ["B0000", "B0001", "B0002"]
BACKLIST = [sys.executable, "-m", "backlist_cli"]


def program(name, source="conda-forge"):
    """A newcomer's run skips a test whose program is missing. CI's fails it."""
    if path := shutil.which(name):
        return path
    stop = pytest.fail if os.environ.get("BACKLIST_TESTS_NEED_PROGRAMS") else pytest.skip
    return stop(f"needs `{name}`: install it from {source}, as .ci/run does")


def command(*arguments, status=0, **options):
    finished = subprocess.run([*BACKLIST, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)
    assert finished.returncode == status, finished.stderr
    assert "Traceback" not in finished.stderr
    return finished


def python(code, **options):
    """Runs code in a fresh interpreter, and returns what it printed."""
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300, **options)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def plan(dataset, method, **settings):
    chosen = load_method(method)
    return Run.plan(dataset, chosen, chosen.settings.parse({**QUICK[method], "catch_up": False, **settings}))


def trained(dataset, method, **settings):
    run = plan(dataset, method, **settings)
    return run.finish(run.fit(Compute()))


def with_vectors(bundle, vectors, live=None):
    """A bundle of other items, with no terms and no index yet. Their clicks vary, and so does their novelty."""
    count = len(vectors)
    clicks = np.random.default_rng(1).zipf(2, count)
    catalogue = Catalogue(
        ids=list(map(str, range(count))),
        live=np.ones(count, bool) if live is None else live,
        clicks=clicks,
        reach=clicks,
        rarities=np.ones(count, np.float32),
        recent_popularity=clicks.astype(np.float32),
    )
    other = replace(
        bundle,
        catalogue=catalogue,
        items=ItemVectors(vectors=vectors, similarity_weights=np.ones(vectors.shape[1], np.float32)),
        long_tail=LongTail(novelty=novelty(catalogue), indexed=True),
        **dict.fromkeys(("neighbour_term", "content_term", "popularity_term", "rescorer", "index")),
    )
    other.amend(ranking=bundle.manifest.ranking.model_copy(update={"temperature": 0.05}))
    return other


def indexed(bundle, queries, recall):
    """Gives the bundle an index that reaches this recall on the queries, and returns its ranker."""
    exact = ExactIndex(bundle.items.vectors, bundle.item_offsets(), np.flatnonzero(bundle.catalogue.live))
    bundle.index, plan = build_index(bundle, exact, EncodedSubjects([(queries, np.arange(len(queries)))]), recall)
    bundle.amend(index=plan)
    return Ranker(bundle)


def ids(response):
    return [item.id for item in response.items]


def save_copy(store, model, *, scrambled=False):
    """Another version. A scrambled one has the same shapes, and gives the items each other's ids."""
    bundle = store.load(model)
    bundle.amend(created_at=datetime.now(UTC))
    if scrambled:
        ids = np.random.default_rng(0).permutation(bundle.catalogue.ids).tolist()
        bundle.catalogue = replace(bundle.catalogue, ids=ids)
    return store.save(model, bundle)


# Ways to spoil a small file.
DAMAGES = {
    "empty": lambda content: b"",
    "garbage": lambda content: b"\x00\xff" * 20,
    "cut off": lambda content: content[:-6],
}


def damage(store, path, how="empty"):
    """Spoils a file in place, or makes a spoilt one."""
    store.blobs.write(path, DAMAGES[how](store.blobs.find(path) or b""), private=False)


def drop_backups(store, model):
    """Leaves the store as the first release wrote it."""
    for name in store.blobs.under(f"{model}/backups"):
        store.blobs.delete(f"{model}/backups/{name}")


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def started(*arguments, **options):
    with subprocess.Popen(
        list(map(str, arguments)), **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def http(service, path, body=None, *, method=None, headers=None, tls=None):
    """Returns the status, the headers and the content of an answer. A `body` is bytes, a message or a JSON value."""
    if isinstance(body, Message):
        body = json_format.MessageToDict(body)
    content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    address = service.address_of("HTTP")
    connection = HTTPSConnection(address, timeout=60, context=tls) if tls else HTTPConnection(address, timeout=60)
    with closing(connection):
        connection.request(method or ("GET" if body is None else "POST"), path, content, headers or {})
        response = connection.getresponse()
        content = response.read()
    is_json = response.headers.get_content_type() == "application/json"
    return response.status, response.headers, json.loads(content) if is_json else content


CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *["--no-sandbox"] * (os.geteuid() == 0),
]


def scrape(service):
    with urllib.request.urlopen(f"http://{service.address_of('metrics')}/metrics", timeout=10) as response:
        return [
            sample for family in text_string_to_metric_families(response.read().decode()) for sample in family.samples
        ]


def metric(service, name, /, **labels):
    return sum(
        sample.value for sample in scrape(service) if sample.name == name and labels.items() <= sample.labels.items()
    )


@contextmanager
def steady_load(call, threads=3, most=50_000):
    """Calls until the block ends. Yields the list of responses and errors."""
    outcomes, stop = [], threading.Event()

    def work():
        while not stop.wait(0.002) and len(outcomes) < most:
            try:
                outcomes.append(call())
            except BacklistError as error:
                outcomes.append(error)

    workers = [threading.Thread(target=work) for _ in range(threads)]
    for worker in workers:
        worker.start()
    try:
        eventually(lambda: len(outcomes) > 20)
        yield outcomes
    finally:
        stop.set()
        for worker in workers:
            worker.join()


SERVING, NOT_SERVING = health_pb2.HealthCheckResponse.SERVING, health_pb2.HealthCheckResponse.NOT_SERVING


def probe(service, name=""):
    """`service` is a running one, or the address of a health port."""
    with grpc.insecure_channel(service if isinstance(service, str) else service.address_of("health")) as channel:
        return health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=name), timeout=10).status
