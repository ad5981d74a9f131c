"""A real S3 server and a real Ray cluster of two nodes, both on loopback."""

import json
import os
import secrets
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from backlist.errors import BacklistError
from backlist.store.blobs import Blobs
from backlist_trainer.cluster.connection import private_environment
from support import accepts, eventually, free_ports, program, started

BUCKET = "shop"


@pytest.fixture(scope="package")
def s3(tmp_path_factory):
    folder, weed = tmp_path_factory.mktemp("s3"), program("weed", "conda-forge (seaweedfs)")
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": "key", "secretKey": "secret"}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = [
        "-s3",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=256",
    ]
    flags += [
        f"-dir={folder}",
        f"-s3.config={folder / 's3.json'}",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    environment = {
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
    }

    def writable():
        try:
            Blobs(f"s3://{BUCKET}").write("ready", b"yes")  # The first write makes the bucket.
        except BacklistError, FileNotFoundError:
            return False
        return True

    with started(weed, "server", *flags, cwd=folder), patch.dict(os.environ, environment):
        eventually(lambda: accepts(ports["s3.port"]), 120)
        eventually(writable, 120)
        yield f"s3://{BUCKET}"


@pytest.fixture(scope="package")
def cluster(s3, tmp_path_factory):
    """Each node has one CPU, so two workers always stand on different nodes."""
    environment = private_environment(tmp_path_factory.mktemp("home"))
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment["RAY_AUTH_TOKEN"] = secrets.token_hex()
    dashboard, agent, other_agent = free_ports(3)
    with patch.dict(os.environ, environment):
        import ray
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "object_store_memory": 2**28, "node_ip_address": "127.0.0.1"}
        nodes = Cluster()
        try:
            nodes.add_node(
                **node,
                include_dashboard=True,
                dashboard_host="127.0.0.1",
                dashboard_port=dashboard,
                dashboard_agent_listen_port=agent,
            )
            nodes.add_node(**node, dashboard_agent_listen_port=other_agent)
            ray.init(nodes.address, log_to_driver=False)
            yield SimpleNamespace(address=nodes.address, jobs=f"http://127.0.0.1:{dashboard}", nodes=nodes)
        finally:
            ray.shutdown()
            nodes.shutdown()
