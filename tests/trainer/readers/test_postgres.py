import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from backlist.errors import BacklistError
from support import accepts, command, eventually, free_ports, program, started
from trainer.readers.reading import read

PASSWORD = "s3cret-word"


@pytest.fixture(scope="module")
def url(shop):
    """A server of its own, with the shop's events and items. PostgreSQL refuses to run as root."""
    programs, (port,) = Path(program("postgres")).resolve().parent, free_ports(1)
    account = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if account:
            shutil.chown(folder, "nobody")
        options = [
            "--username=shop",
            f"--pwfile={folder}/password",
            "--auth=scram-sha-256",
            "--no-sync",
            "--encoding=UTF8",
            "--locale=C",
        ]
        subprocess.run([programs / "initdb", *options, f"{folder}/data"], check=True, capture_output=True, **account)
        settings = ["-h", "127.0.0.1", "-p", port, "-k", folder, "-c", "TimeZone=Asia/Tokyo", "-c", "DateStyle=German"]
        with started(programs / "postgres", "-D", f"{folder}/data", *settings, **account) as server:
            address = f"postgresql://shop:{PASSWORD}@127.0.0.1:{port}/postgres"
            eventually(
                lambda: (
                    accepts(port)
                    and not subprocess.run([programs / "pg_isready", "-qd", address], check=False).returncode
                )
            )
            with psycopg.connect(address) as connection:
                for name in ("train", "items"):
                    content = (shop / f"{name}.csv").read_text()
                    connection.execute(f"CREATE TABLE {name} ({content.splitlines()[0].replace(',', ' text,')} text)")
                    with connection.cursor().copy(f"COPY {name} FROM STDIN (FORMAT csv, HEADER)") as copy:
                        copy.write(content)
            yield address
            server.terminate()
            server.wait()


def test_a_query_gives_what_the_file_does(url, shop):
    query = "SELECT session_id, user_id, item_id, to_timestamp(timestamp::float) AS at, rating FROM train; "
    assert read(url, query=query)[0].summary() == read(shop / "train.csv")[0].summary()
    log, _ = read(url, query="SELECT session_id, array_agg(item_id) AS items FROM train GROUP BY 1 -- by visit")
    assert len(log) == len(read(shop / "train.csv")[0])


def test_the_password_reaches_neither_the_output_nor_the_store(url, tmp_path):
    queries = ("--query", "TABLE train", "--items", url, "--item-query", "TABLE items")
    finished = command("train", url, *queries, "--method=tfpgm", "--set=catch_up=false", "--store", tmp_path)
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"Bread" in stored
    assert PASSWORD.encode() not in stored + (finished.stdout + finished.stderr).encode()
    assert PASSWORD not in command("submit", "train", url, status=1).stderr


@pytest.mark.parametrize(
    ("change", "query", "message"),
    [
        (("shop:", "other:"), "TABLE train", "authentication failed"),
        ((PASSWORD, f"{PASSWORD}%zz"), "TABLE train", "malformed"),
        ((PASSWORD, f"a@{PASSWORD}"), "TABLE train", "malformed"),
        ((PASSWORD, f"{PASSWORD}/a"), "TABLE train", "malformed"),
        (("postgresql", "mysql"), None, "no file mysql://127"),
        (("", ""), None, "needs a query"),
        (("", ""), "TABLE nothing", "does not exist"),
        (("", ""), "DELETE FROM train RETURNING *", "read-only"),
    ],
)
def test_a_failure_names_its_cause_and_not_the_password(url, change, query, message):
    with pytest.raises(BacklistError, match=message) as failure:
        read(url.replace(*change), query=query)
    assert PASSWORD not in str(failure.value)
