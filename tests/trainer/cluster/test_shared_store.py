"""Several writers on one store, in a folder and on S3; and an S3 that misbehaves."""

import http.client
import os
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import numpy as np
import pytest

from backlist.errors import UnavailableError
from backlist.store import Store
from backlist.store.blobs import Blobs
from backlist.store.repair import Repair
from support import damage, save_copy


@pytest.fixture(params=["folder", "s3"])
def location(request, tmp_path):
    return str(tmp_path) if request.param == "folder" else f"{request.getfixturevalue('s3')}/{uuid4().hex}"


def filled(location, store):
    """A store, and its three versions. The first two were stable in turn."""
    own = Store(location)
    own.promote("pnw", first := own.save("pnw", store.load("pnw")))
    own.promote("pnw", second := save_copy(own, "pnw"))
    return own, (first, second, save_copy(own, "pnw"))


def interrupt_next_change(store, monkeypatch, rival):
    """Runs `rival` between the next read of a label and its write."""
    mark = store.label_files.mark

    def interrupted(*arguments):
        monkeypatch.setattr(store.label_files, "mark", mark)
        rival()
        mark(*arguments)

    monkeypatch.setattr(store.label_files, "mark", interrupted)


def test_a_rollback_that_lands_during_a_publish_holds(location, store, monkeypatch):
    own, (first, _, third) = filled(location, store)
    interrupt_next_change(own, monkeypatch, lambda: Store(location).roll_back("pnw"))
    assert not own.promote("pnw", third, unless_held=True)
    assert (own.resolve("pnw"), own.label("pnw").held) == (first, True)
    own.release("pnw")
    assert own.promote("pnw", third, unless_held=True)


def test_a_rollback_is_never_lost_to_a_simultaneous_publish(location, store):
    own, (first, second, third) = filled(location, store)
    start = own.blobs.find("pnw/labels/stable")
    with ThreadPoolExecutor(2) as threads:
        for _ in range(25):
            own.blobs.write("pnw/labels/stable", start)
            rollback = threads.submit(Store(location).roll_back, "pnw")
            published = threads.submit(Store(location).promote, "pnw", third, unless_held=True).result()
            assert rollback.result() == own.resolve("pnw") == (second if published else first)
            assert own.label("pnw").held
            assert own.blobs.find("pnw/backups/labels/stable") == own.blobs.find("pnw/labels/stable")


def test_the_first_of_two_new_labels_is_not_overwritten_unseen(location, store, monkeypatch):
    own, (first, second, _) = filled(location, store)
    interrupt_next_change(own, monkeypatch, lambda: Store(location).promote("pnw", first, "beta"))
    own.promote("pnw", second, "beta")
    assert own.label("pnw", "beta").earlier == (first,)


def test_ending_a_canary_spares_one_that_starts_meanwhile(location, store, monkeypatch):
    own, (_, second, third) = filled(location, store)
    own.promote("pnw", second, "canary")
    interrupt_next_change(own, monkeypatch, lambda: Store(location).promote("pnw", third, "canary"))
    own.promote("pnw", second)
    assert own.resolve("pnw", label="canary") == third
    own.promote("pnw", third)
    assert list(own.labels("pnw")) == ["stable"]


def test_processes_lose_no_update(location):
    program = f"""
import os
from backlist.store.blobs import Blobs
for number in range(40):
    entry = b"%d-%d " % (os.getpid(), number)
    Blobs({location!r}).update("m/entries", lambda entries: (entries or b"") + entry)
    assert "entries" in Blobs({location!r}).under("m")
"""
    processes = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(3)]
    assert [process.wait(300) for process in processes] == [0, 0, 0]
    assert len(set(Blobs(location).find("m/entries").split())) == 120


def test_a_damaged_label_is_restored_with_its_hold(location, store):
    own, _ = filled(location, store)
    own.roll_back("pnw")
    before = own.label("pnw")
    damage(own, "pnw/labels/stable")
    assert ["restored" in found.mend() for found in Repair(own, "pnw").damage()] == [True]
    assert own.label("pnw") == before


@pytest.fixture
def faults(s3, monkeypatch):
    """A proxy before the real S3. Each entry of the list spoils the next request of its method."""
    upstream, planned, ended = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"), [], threading.Event()

    class Proxy(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fault = planned.pop(0)[1] if planned and planned[0][0] == self.command else None
            if fault == "stall":
                return ended.wait(300)
            if isinstance(fault, tuple):
                return self.answer(
                    fault[0], [], f"<?xml?><Error><Code>{fault[1]}</Code>{self.headers}</Error>".encode()
                )
            connection = http.client.HTTPConnection(upstream, timeout=60)
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            headers = [(name, value) for name, value in response.getheaders() if name in self.RELAYED]
            content = response.read()
            connection.close()
            if fault == "write, then hang up":
                return None
            return self.answer(500 if fault == "write, then fail" else response.status, headers, content)

        def answer(self, status, headers, content):
            self.send_response(status)
            for name, value in [*headers, ("Content-Length", len(content))]:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

        RELAYED = ("ETag", "Etag", "Last-Modified", "Content-Range")
        do_GET = do_PUT = do_POST = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield planned
        ended.set()
        server.shutdown()


def test_a_stalled_request_and_a_burst_of_503s_are_outlasted(s3, faults):
    faults += [("GET", "stall"), *[("GET", (503, "SlowDown"))] * 7]
    assert (Blobs(s3).find("ready"), faults) == (b"yes", [])


@pytest.mark.parametrize("fault", ["stall", "write, then fail", "write, then hang up"])
def test_a_conditional_write_with_no_clear_answer_is_applied_once(s3, faults, fault):
    faults.append(("PUT", fault))
    Blobs(s3).update(path := uuid4().hex, lambda before: (before or b"") + b"x")
    assert (Blobs(s3).find(path), faults) == (b"x", [])


def test_a_server_without_conditional_writes_still_works_and_says_so(s3, faults, monkeypatch, caplog):
    monkeypatch.setattr("backlist.store.s3._RETRIES", timedelta(0))
    faults.append(("PUT", (501, "NotImplemented")))
    Blobs(s3).update(path := uuid4().hex, lambda _: b"x")
    assert Blobs(s3).find(path) == b"x"
    assert "no conditional writes" in caplog.text


def test_errors_keep_the_code_and_no_secret(s3, faults, monkeypatch):
    monkeypatch.setattr("backlist.store.s3._RETRIES", timedelta(0))
    for attempt in (Blobs("s3://missing").folders, lambda: Blobs("s3://missing").find("ready")):
        with pytest.raises(UnavailableError, match="NoSuchBucket"):
            attempt()
    monkeypatch.setenv("AWS_SESSION_TOKEN", secret := uuid4().hex)
    monkeypatch.setenv("AWS_ENDPOINT_URL", os.environ["AWS_ENDPOINT_URL"].replace("//", f"//user:{secret}@"))
    for status, code in [(403, "SignatureDoesNotMatch"), (503, "SlowDown")]:
        faults.append(("GET", (status, code)))
        with pytest.raises(UnavailableError, match=code) as raised:
            Blobs(s3).find("ready")
        assert secret not in "".join(traceback.format_exception(raised.value))


def test_a_large_object_goes_in_parts_and_comes_in_ranges(s3):
    content = np.random.default_rng(0).bytes(2**24 + 1000)
    Blobs(s3).write("large", content)
    assert Blobs(s3).read("large") == content
