"""Users' histories stay away from other accounts, and out of the temporary folder."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from backlist.host.temporary import temporary_folder
from backlist.store import Store
from backlist.store.blobs import Blobs
from backlist_trainer.training.checkpoints import StoredCheckpoint
from support import BACKLIST, eventually, started

TRAINER, SERVER, STRANGER, SHARED_GROUP = 20001, 20002, 20003, 20004

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other accounts")


@pytest.fixture
def umask():
    """The usual one, under which files are open to all."""
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_bundles_and_checkpoints_are_closed_to_other_accounts(store, tmp_path, umask):
    own = Store(tmp_path)
    own.promote("pnw", own.save("pnw", store.load("pnw")))
    StoredCheckpoint(own.location, "run").save("fit", {"curve": []})
    files = [*tmp_path.glob("pnw/versions/*/*"), *tmp_path.glob(".scratch/*")]
    assert len(files) > 5
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o640}


def can_read(file, user, groups=()):
    return (
        subprocess.run(["cat", file], capture_output=True, user=user, group=user, extra_groups=groups).returncode == 0
    )


@needs_root
def test_a_group_that_is_granted_the_store_reads_later_versions(umask):
    program = f"""
import os, sys
from backlist.store.blobs import Blobs
blobs = Blobs(sys.argv[1])
os.setgroups([{SHARED_GROUP}]), os.setgid({TRAINER}), os.setuid({TRAINER})
blobs.write("m/versions/v/histories.npy", b"x")
"""
    with TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        shutil.chown(folder, TRAINER, SHARED_GROUP)
        subprocess.run([sys.executable, "-c", program, folder], check=True)
        file = Path(folder, "m/versions/v/histories.npy")
        assert (can_read(file, SERVER, [SHARED_GROUP]), can_read(file, STRANGER)) == (True, False)


@needs_root
def test_what_root_writes_belongs_to_the_stores_owner(tmp_path):
    shutil.chown(tmp_path, TRAINER, SHARED_GROUP)
    Blobs(tmp_path).update("m/labels/stable", lambda _: b"x")
    assert {(path.stat().st_uid, path.stat().st_gid) for path in tmp_path.rglob("*")} == {(TRAINER, SHARED_GROUP)}


@pytest.fixture
def reading(shop, tmp_path):
    """A run that has copied part of its log to the temporary folder, and waits for the rest."""
    (temporary := tmp_path / "tmp").mkdir()
    arguments = ("train", "/dev/stdin", "--store", tmp_path / "store")
    environment = {**os.environ, "TMPDIR": str(temporary)}
    with started(*BACKLIST, *arguments, env=environment, stdin=subprocess.PIPE, start_new_session=True) as process:
        process.stdin.write((shop / "train.csv").read_bytes())
        process.stdin.flush()
        eventually(lambda: any(file.stat().st_size for file in temporary.glob("backlist-*/*")))
        yield process, temporary


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_leaves_no_log_behind(reading, number):
    process, temporary = reading
    os.killpg(process.pid, number)
    eventually(lambda: not list(temporary.glob("backlist-*")))


def test_the_next_run_deletes_what_a_crash_left_and_nothing_in_use(reading):
    process, temporary = reading
    (folder,) = temporary.glob("backlist-*")
    (unrelated := temporary / "backlist-store").mkdir()
    with temporary_folder(temporary):
        assert folder.exists()
    for child in psutil.Process(process.pid).children():
        child.kill()
    process.kill()
    process.wait()
    assert folder.exists()
    with temporary_folder(temporary) as own:
        assert set(temporary.glob("backlist-*")) == {own, unrelated}
