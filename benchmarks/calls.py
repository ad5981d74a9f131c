"""Measures gRPC calls. A server gets one core, and the load another."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np

from backlist import Client, recommend_request
from backlist.client.requests import SubjectFields
from backlist.v1.ranker_pb2 import RecommendRequest, RecommendResponse
from backlist.v1.types_pb2 import Source
from backlist_trainer.dataset.events import EventLog
from datasets import session_examples
from load import Outcome, run_load
from peers.timing import rate_in_batches

RECOMMEND = "/backlist.v1.RankerService/Recommend"
CORES = os.sched_getaffinity(0)
ONE_CORE = ("taskset", "--cpu-list", str(max(CORES)))
SECONDS, CONCURRENCY = 3, 32


class Pace(TypedDict, total=False):
    concurrency: int
    rate: float


def session_requests(log: EventLog, model: str) -> list[RecommendRequest]:
    return [
        recommend_request(model, session=[log.item_ids[item] for item in example[:-1]])
        for example in session_examples(log, 50_000)
    ]


def user_requests(user_ids: list[str], model: str, count: int) -> list[RecommendRequest]:
    """Returns requests for users drawn at random, and always the same ones."""
    return [
        recommend_request(model, user_id=user) for user in np.random.default_rng(0).choice(user_ids, count).tolist()
    ]


def subjects_of(requests: list[RecommendRequest]) -> list[SubjectFields]:
    """Returns each request's subject, as the arguments of a client's `recommend`."""
    return [{"session": one.subject.session[:], "user_id": one.subject.user_id} for one in requests]


def port_of(address: str) -> int:
    return int(address.rpartition(":")[2])


def checked_load(
    address: str, method: str, requests: list[bytes], seconds: float = SECONDS, **how: Unpack[Pace]
) -> Outcome:
    """Every call must succeed."""
    outcome = run_load(port_of(address), method, requests, seconds, **how)
    assert set(outcome.statuses) == {"0"}, outcome.statuses
    return outcome


def load(address: str, requests: list[bytes], seconds: float = SECONDS, **how: Unpack[Pace]) -> Outcome:
    """Of `Recommend` calls, which must get full lists from the model."""
    outcome = checked_load(address, RECOMMEND, requests, seconds, **how)
    answers = list(map(RecommendResponse.FromString, outcome.answers))
    assert all(len(answer.items) == 20 for answer in answers)
    assert sum(answer.source == Source.FALLBACK for answer in answers) <= 0.05 * len(answers)
    return outcome


@contextmanager
def empty_server() -> Iterator[str]:
    """The address of a server that answers `Recommend` with nothing."""
    command = [*ONE_CORE, sys.executable, str(Path(__file__).with_name("empty_server.py"))]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        assert server.stdout is not None
        try:
            yield f"127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


def batch_rate(address: str, requests: list[RecommendRequest], seconds: float = SECONDS) -> float:
    with Client(address, timeout=60) as client:
        return rate_in_batches(client.batch_recommend, requests, 1000, seconds)
