"""The HTTP transport: statuses, limits, browsers, credentials and stopping."""

import json
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trustme

from backlist import limits
from backlist.v1.ranker_pb2 import DESCRIPTOR
from backlist_cli.processes import running
from support import SESSION, command, eventually, http, ids, metric

ASKED = {"model": "pnw", "subject": {"session": SESSION}}
SHOP = "https://shop.example"


def listed(answer):
    return [item["id"] for item in answer["items"]]


def test_every_ranker_call_is_offered_and_counted(server, client):
    before, expected = (
        metric(server, "backlist_requests_total", method="Recommend"),
        ids(client.recommend("pnw", session=SESSION)),
    )
    assert listed(http(server, "/v1/recommend", ASKED)[2]) == expected
    assert metric(server, "backlist_requests_total", method="Recommend") == before + 2
    batch = http(server, "/v1/batch-recommend", {"requests": [ASKED] * 500})[2]
    assert list(map(listed, batch["responses"])) == [expected] * 500
    query = http(server, "/v1/encode", ASKED)[2]["query"]
    assert listed(http(server, "/v1/rank", {"model": "pnw", "query": query})[2]) == expected
    assert len(http(server, "/v1/list-models", b"")[2]["models"][0]["modes"]) == 4
    operations = {path["post"]["operationId"] for path in http(server, "/openapi.json")[2]["paths"].values()}
    assert operations == {*DESCRIPTOR.services_by_name["RankerService"].methods_by_name, "Encode", "BatchEncode"}


def test_both_spellings_of_a_field_and_a_byte_order_mark_are_read(server):
    content = (
        '\ufeff{"model": "pnw", "subject": {"user_id": "U1", "visitorId": "é"}, "filter": {"allow_item_ids": ["?"]}}'
    )
    status, _, answer = http(server, "/v1/recommend", content.encode())
    assert (status, answer["items"], answer["source"]) == (200, [], "MODEL")


@pytest.mark.parametrize(
    ("path", "body", "code", "status", "message"),
    [
        ("/v1/recommend", b"{", 400, "INVALID_ARGUMENT", "no valid RecommendRequest"),
        ("/v1/recommend", b"\xff", 400, "INVALID_ARGUMENT", "no valid RecommendRequest"),
        ("/v1/recommend", b'{"model":' + b"[" * 500_000, 400, "INVALID_ARGUMENT", "no valid RecommendRequest"),
        ("/v1/recommend", b"[" + b"{}," * 2_000_000, 400, "INVALID_ARGUMENT", "over the limit"),
        ("/v1/recommend", {**ASKED, "cuont": 5}, 400, "INVALID_ARGUMENT", "cuont"),
        ("/v1/recommend", {**ASKED, "count": -1}, 400, "INVALID_ARGUMENT", "count must be"),
        ("/v1/recommend", {"model": "<b>"}, 404, "NOT_FOUND", "<b>"),
        ("/v1/recommend", {**ASKED, "version": "old"}, 409, "FAILED_PRECONDITION", "not loaded"),
        ("/v1/recommend", None, 405, "UNIMPLEMENTED", "POST"),
        ("/v1/nothing", {}, 404, "NOT_FOUND", "/v1/recommend"),
    ],
    ids=lambda value: None if isinstance(value, int) else str(value)[:20],
)
def test_errors_are_json_with_the_fitting_status(server, path, body, code, status, message):
    answered, _, content = http(server, path, body)
    assert (answered, content["error"]["code"], content["error"]["status"]) == (code, code, status)
    assert message in content["error"]["message"]


def test_a_body_past_the_limit_is_refused_whether_or_not_it_says_its_length(server):
    host, port = server.address_of("HTTP").split(":")
    size = limits.MAX_REQUEST_BYTES + 1
    for rest in (
        b"Content-Length: %d\r\n\r\n" % size,
        b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % size + b" " * size,
    ):
        with socket.create_connection((host, port), timeout=30) as connection:
            connection.sendall(b"POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\n" + rest)
            assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_only_the_servers_own_page_may_call_it_from_a_browser(server):
    address = server.address_of("HTTP")
    rebound = "evil.example:" + address.split(":")[1]
    assert http(server, "/v1/recommend", ASKED, headers={"Origin": f"http://{address}"})[0] == 200
    for headers in ({"Origin": SHOP}, {"Origin": "null"}, {"Origin": f"http://{rebound}", "Host": rebound}):
        for method in ("POST", "OPTIONS"):
            status, answered, _ = http(server, "/v1/recommend", ASKED, method=method, headers=headers)
            assert (status, answered["Access-Control-Allow-Origin"]) == (403, None)


def test_http_is_off_by_default_and_a_wrong_origin_or_a_taken_port_is_named(store, server):
    where = ("serve", "--store", store.location, "--models=tfpgm")
    with running(*where) as plain:
        assert not any("HTTP" in line for line in plain.log)
    taken = server.address_of("HTTP").split(":")[1]
    assert "is the port taken" in command(*where, "--port=0", "--http-port", taken, status=1).stderr
    assert (
        "an origin looks like"
        in command(*where, "--port=0", "--http-port=0", "--http-origins=shop.example", status=1).stderr
    )


def test_workers_share_the_port_with_its_tokens_certificates_and_origins(store, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "own.pem")
    stranger, known = (ssl.create_default_context(cafile=ca) for _ in range(2))
    known.load_cert_chain(own)
    security = (
        "--token=secret",
        f"--tls-cert={own}",
        f"--tls-key={own}",
        f"--tls-client-ca={ca}",
        f"--http-origins={SHOP}/",
    )
    with running(
        "serve", "--store", store.location, "--models=pnw", "--http-port=0", "--workers=2", *security
    ) as server:
        for token in ("", "Bearer wrong", "Bearer \xff"):
            status, headers, _ = http(
                server, "/v1/recommend", ASKED, tls=known, headers={"Authorization": token, "Origin": SHOP}
            )
            assert (status, headers["WWW-Authenticate"], headers["Access-Control-Allow-Origin"]) == (
                401,
                "Bearer",
                SHOP,
            )
        status, headers, _ = http(server, "/v1/recommend", method="OPTIONS", tls=known, headers={"Origin": SHOP})
        assert (status, headers["Access-Control-Allow-Origin"]) == (204, SHOP)
        bearer = {"Authorization": "Bearer secret"}
        assert {http(server, "/v1/recommend", ASKED, tls=known, headers=bearer)[0] for _ in range(8)} == {200}
        with pytest.raises((ssl.SSLError, ConnectionError)):
            http(server, "/v1/recommend", ASKED, tls=stranger, headers=bearer)
    assert "secret" not in "".join(server.log)


def test_a_stopping_server_finishes_its_calls(store):
    batch = {"requests": [{**ASKED, "count": 100, "novelty": {"x": 0.5, "pool": 2000}}] * 1000}
    with (
        running("serve", "--store", store.location, "--models=pnw", "--http-port=0", "--metrics-port=0") as server,
        ThreadPoolExecutor() as callers,
    ):
        calls = [callers.submit(http, server, "/v1/batch-recommend", batch) for _ in range(2)]
        eventually(lambda: metric(server, "backlist_lists_total") > 100)
        server.process.terminate()
        assert [len(call.result()[2]["responses"]) for call in calls] == [1000] * 2
        assert server.process.wait(60) == 0


def test_a_fuzzer_driven_by_the_description_finds_no_failure_of_the_server(server, tmp_path):
    description = http(server, "/openapi.json")[2]
    # With names that exist, the fuzzer gets past the first check of each call.
    names = {"model": ["srgnn", "pnw", "mc-timesvd"], "attribute": ["shelf", "price"], "itemId": SESSION}
    for schema in description["components"]["schemas"].values():
        properties = schema.get("properties", {})
        for name in ("version", "label", "placement", "pageToken"):
            properties.pop(name, None)
        for name in names.keys() & properties.keys():
            properties[name]["enum"], schema["required"] = names[name], [*schema.get("required", []), name]
    (file := tmp_path / "openapi.json").write_text(json.dumps(description))
    before = metric(server, "backlist_requests_total", method="Recommend", status="OK")
    arguments = ["--checks=not_a_server_error,response_schema_conformance,content_type_conformance", "--phases=fuzzing"]
    arguments += [
        "--max-examples=25",
        "--seed=0",
        "--suppress-health-check=all",
        f"--url=http://{server.address_of('HTTP')}",
    ]
    fuzzer = Path(sys.executable).with_name("schemathesis")
    finished = subprocess.run(
        [fuzzer, "run", file, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert finished.returncode == 0, finished.stdout
    assert metric(server, "backlist_requests_total", method="Recommend", status="OK") > before
