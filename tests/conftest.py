import os
import sys

# Before anything loads. S3 clients would otherwise ask the cloud's metadata address for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Ray forks to start its processes. Where earlier tests left channels open, gRPC's fork handler aborts a few children.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
for name in [name for name in os.environ if name.startswith(("BACKLIST_", "RAY_ADDRESS", "RAY_API_"))]:
    if name != "BACKLIST_TESTS_NEED_PROGRAMS":
        del os.environ[name]

import shutil  # noqa: E402

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

import backlist  # noqa: E402
from backlist.store import Store  # noqa: E402
from backlist_cli.processes import running  # noqa: E402
from backlist_trainer.dataset.simulation import simulate_shop  # noqa: E402
from backlist_trainer.readers.dataset import read_dataset  # noqa: E402
from support import METHODS, QUICK  # noqa: E402

settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1500, derandomize=False)
if not any(argument.startswith("--hypothesis-profile") for argument in sys.argv):
    settings.load_profile("quick")


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The simulated shop, with ratings and a user file, cut by time into `train.csv` and `test.csv`."""
    folder = tmp_path_factory.mktemp("shop")
    simulate_shop(folder, sessions=4000)
    events, random = pd.read_csv(folder / "events.csv"), np.random.default_rng(0)
    topics, users = events.item_id.str[1:].astype(int) // 60, events.user_id.str[1:].astype(int)
    # Half of the users are generous, and half of the topics good.
    events["rating"] = (
        (1.6 + 1.4 * (users % 2) + 1.4 * (topics % 2) + random.normal(0, 0.4, len(events))).round().clip(1, 5)
    )
    late = events.session_id.str[1:].astype(int) >= 3600
    events[~late].to_csv(folder / "train.csv", index=False)
    events[late].to_csv(folder / "test.csv", index=False)
    shelves = topics.groupby(events.user_id).first() // 8
    pd.DataFrame({"club": shelves.map("club{}".format), "age": 20 + 10 * shelves}).to_csv(folder / "users.csv")
    items = pd.read_csv(folder / "items.csv")
    items["price"] = np.arange(len(items)) % 100
    items.to_csv(folder / "items.csv", index=False)
    return folder


@pytest.fixture(scope="session")
def dataset(shop):
    return read_dataset(shop / "train.csv", shop / "items.csv", shop / "users.csv")[0]


@pytest.fixture(scope="session")
def store(shop, tmp_path_factory):
    """A model of each method, named after it. Tests must not change it."""
    location = tmp_path_factory.mktemp("store")
    sides = {"items": shop / "items.csv", "users": shop / "users.csv"}
    for method in METHODS:
        backlist.train(shop / "train.csv", method=method, store=location, model=method, settings=QUICK[method], **sides)
    return Store(location)


@pytest.fixture(scope="session")
def catalogue(shop, store):
    return pd.read_csv(shop / "items.csv", index_col="item_id").loc[store.load("pnw").catalogue.ids]


@pytest.fixture
def own_store(store, tmp_path):
    """A copy to change, with `srgnn` and `pnw`."""
    for model in ("srgnn", "pnw"):
        shutil.copytree(f"{store.location}/{model}", tmp_path / "store" / model)
    return Store(tmp_path / "store")


@pytest.fixture(scope="session")
def local(store):
    return backlist.LocalClient(store.location)


@pytest.fixture(scope="session")
def server(store):
    with running("serve", "--store", store.location, "--metrics-port=0", "--http-port=0") as service:
        yield service


@pytest.fixture(scope="session")
def client(server):
    with backlist.Client(server.address) as connected:
        yield connected


@pytest.fixture(scope="module")
def split(store):
    """Clients of an encoder and of a ranker that run as two services."""
    where = ("--store", store.location)
    with (
        running("encoder", *where) as encoder,
        running("ranker", *where, "--encoder", encoder.address) as ranker,
        backlist.Client(encoder.address) as to_encoder,
        backlist.Client(ranker.address) as to_ranker,
    ):
        yield to_encoder, to_ranker
