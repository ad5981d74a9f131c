"""Runs a RayJob again, as a copy that belongs to the Job that this pod is in: rerun.py RAYJOB ACCOUNT_FOLDER."""

import json
import os
import ssl
import sys
from http import HTTPStatus
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any

template, account = sys.argv[1], Path(sys.argv[2])


def call(method: str, name: str = "", body: object = None) -> Any:
    """Calls the API server's RayJobs as the pod's service account. A copy that exists is from an earlier try."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(account / "ca.crt")
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    server = HTTPSConnection(host, port, context=tls, timeout=60)
    path = f"/apis/ray.io/v1/namespaces/{(account / 'namespace').read_text()}/rayjobs/{name}".rstrip("/")
    headers = {"Authorization": f"Bearer {(account / 'token').read_text()}", "Content-Type": "application/json"}
    server.request(method, path, json.dumps(body) if body else None, headers)
    response = server.getresponse()
    if response.status not in (HTTPStatus.OK, HTTPStatus.CREATED, HTTPStatus.CONFLICT):
        sys.exit(f"{method} {path}: {response.status} {response.read().decode()}")
    return json.load(response)


job = {"apiVersion": "batch/v1", "kind": "Job", "name": os.environ["JOB_NAME"], "uid": os.environ["JOB_UID"]}
metadata = {"name": job["name"], "ownerReferences": [job]}
spec = call("GET", template)["spec"]
call("POST", body={"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": metadata, "spec": spec})
