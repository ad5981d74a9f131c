import shutil
import signal
import time

import psutil

from backlist import Client
from backlist_cli.processes import running
from support import (
    SERVING,
    eventually,
    metric,
    probe,
    save_copy,
)


def test_every_worker_answers_from_shared_memory_and_all_end_together(store):
    arguments = ("--store", store.location, "--models=pnw", "--workers=2", "--metrics-port=0", "--health-port=0")
    with running("serve", *arguments) as server, Client(server.address, connections=24) as client:
        assert len({client.recommend("pnw", user_id="U1").request_id.partition("-")[0] for _ in range(24)}) == 2
        assert metric(server, "backlist_requests_total", method="Recommend", status="OK") == 24
        assert probe(server) == SERVING
        children = psutil.Process(server.process.pid).children()
        mapped = [
            files
            for child in children
            if (files := {one.path for one in child.memory_maps() if one.path.endswith(".part")})
        ]
        assert len(mapped) == 2
        assert mapped[0] == mapped[1]
        children[-1].kill()
        assert server.process.wait(60) == 1


def test_workers_outlast_a_deleted_or_full_temporary_folder(own_store, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    arguments = (
        "--store",
        own_store.location,
        "--models=pnw",
        "--workers=2",
        "--poll-seconds=0.05",
        "--metrics-port=0",
    )
    with (
        running("serve", *arguments, prefix=["env", f"TMPDIR={temporary}"]) as server,
        Client(server.address, connections=16) as client,
    ):
        answers = []

        def all_serve(version):
            answers.extend(client.recommend("pnw", user_id="U1").model_version for _ in range(16))
            return set(answers[-16:]) == {version}

        def release():
            own_store.promote("pnw", version := save_copy(own_store, "pnw"))
            eventually(lambda: sum(f"now serves {version}" in line for line in server.log) == 2)
            assert all_serve(version)
            assert metric(server, "backlist_requests_total", method="Recommend", status="OK") == len(answers)
            assert metric(server, "backlist_model_version", label="stable") == 1

        shutil.rmtree(temporary)
        release()
        assert list(temporary.glob("*/*.part"))
        assert not any("cannot" in line for line in server.log)

        shutil.rmtree(temporary)
        for child in psutil.Process(server.process.pid).children():
            child.rlimit(psutil.RLIMIT_FSIZE, (0, 0))  # No write succeeds, as on a full disk.
        release()
        complaints = [line for line in server.log if "cannot" in line]
        assert complaints
        assert all("each worker holds its own copy" in line for line in complaints)


def test_metrics_answer_while_a_worker_hangs_and_show_its_stall(store):
    arguments = ("--store", store.location, "--models=pnw", "--workers=2", "--poll-seconds=0.05", "--metrics-port=0")
    with running("serve", *arguments) as server:
        eventually(lambda: metric(server, "backlist_store_checked_seconds"))
        worker = next(
            child for child in psutil.Process(server.process.pid).children() if "spawn_main" in str(child.cmdline())
        )
        worker.send_signal(signal.SIGSTOP)
        try:
            # The metric is the earliest of the workers' times, so it stands still once the other worker's has passed.
            stopped = time.time()
            eventually(lambda: time.time() > stopped + 2)
            stalled = metric(server, "backlist_store_checked_seconds")
            assert stalled < stopped + 1
            assert metric(server, "backlist_store_checked_seconds") == stalled
        finally:
            worker.send_signal(signal.SIGCONT)
        eventually(lambda: metric(server, "backlist_store_checked_seconds") > stalled)
