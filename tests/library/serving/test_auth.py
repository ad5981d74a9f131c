import json

import pytest
import trustme

from backlist import Client
from backlist.errors import InputError, UnauthenticatedError, UnavailableError
from backlist.serving.auth import ServerCredentials
from backlist.v1.types_pb2 import Source
from backlist_cli.processes import running
from support import NOT_SERVING, SERVING, command, eventually, free_ports, metric, probe


def identity(folder):
    folder.mkdir()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "own.pem")
    return {
        "ca_file": str(folder / "ca.pem"),
        "cert_file": str(folder / "own.pem"),
        "key_file": str(folder / "own.pem"),
    }


def test_mutual_tls_and_tokens_on_both_hops(store, tmp_path):
    ours, strangers = identity(tmp_path / "ours"), identity(tmp_path / "strangers")
    authority, own, _ = ours.values()
    (tmp_path / "tokens").write_text("old-secret\nnew-secret\n")
    secured = (
        "--store",
        store.location,
        "--models=pnw",
        "--tls-cert",
        own,
        "--tls-key",
        own,
        "--tls-client-ca",
        authority,
        "--health-port=0",
        "--metrics-port=0",
    )
    hop = ("--encoder-token=hop-secret", "--encoder-ca", authority, "--encoder-cert", own, "--encoder-key", own)
    with (
        running("encoder", *secured, "--token=hop-secret") as encoder,
        running(
            "ranker", *secured, "--token-file", str(tmp_path / "tokens"), "--encoder", encoder.address, *hop
        ) as ranker,
    ):

        def ask(**credentials):
            with Client(ranker.address, **credentials) as client:
                return client.recommend("pnw", user_id="U17", session=["private-item"])

        assert {ask(**ours, token=token).source for token in ("old-secret", "new-secret")} == {Source.MODEL}
        for token in (None, "hop-secret", "new-secre"):
            with pytest.raises(UnauthenticatedError):
                ask(**ours, token=token)
        for files in (
            {},
            {"ca_file": authority},
            {**strangers, "ca_file": authority},
            {**ours, "ca_file": strangers["ca_file"]},
        ):
            with pytest.raises(UnavailableError):
                ask(**files, token="new-secret")
        with Client(encoder.address, **ours, token="new-secret") as client, pytest.raises(UnauthenticatedError):
            client.encode("pnw")
        command(
            "recommend",
            "--target",
            ranker.address,
            "--model=pnw",
            "--user=U1",
            "--token=new-secret",
            "--tls-ca",
            authority,
            "--tls-cert",
            own,
            "--tls-key",
            own,
        )
        assert probe(ranker) == probe(encoder) == SERVING
        assert metric(ranker, "backlist_requests_total", status="UNAUTHENTICATED") == 3
    log = "".join(ranker.log + encoder.log)
    assert not any(private in log for private in ("secret", "U17", "private-item"))
    assert json.loads(next(line for line in ranker.log if "listening" in line)).keys() >= {
        "event",
        "level",
        "timestamp",
    }


@pytest.mark.parametrize("workers", [1, 2])
def test_a_ranker_is_not_ready_while_its_encoder_rejects_its_token(store, workers):
    [port] = free_ports(1)
    where = ("--store", store.location, "--models=pnw")
    hop = (f"--encoder=127.0.0.1:{port}", "--encoder-token=old-secret", f"--workers={workers}")
    with running("ranker", *where, *hop, "--health-port=0", "--metrics-port=0") as ranker:

        def state():
            return probe(ranker), probe(ranker.address), metric(ranker, "backlist_encoder_refuses")

        assert state() == (SERVING, SERVING, 0)  # An encoder that is down is what the fallback is for.
        with running("encoder", *where, f"--port={port}", "--token=new-secret"):
            eventually(lambda: state() == (NOT_SERVING, NOT_SERVING, 1))
            eventually(lambda: "check --encoder-token" in "".join(ranker.log))
        with running("encoder", *where, f"--port={port}", "--token=old-secret"), Client(ranker.address) as client:
            eventually(lambda: state() == (SERVING, SERVING, 0))
            assert client.recommend("pnw", user_id="U1").source == Source.MODEL
    assert "secret" not in "".join(ranker.log)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "backlist.example"])
def test_listening_beyond_loopback_needs_credentials_or_a_plain_waiver(host):
    with pytest.raises(InputError, match="--allow-unauthenticated"):
        ServerCredentials().check(host)
    ServerCredentials(tokens=("secret",)).check(host)
    ServerCredentials(allow_unauthenticated=True).check(host)


def test_the_command_checks_its_credentials_before_anything_else(tmp_path):
    (tmp_path / "bad.pem").write_text("no certificate")
    for arguments, message in (
        (["--host=0.0.0.0"], "--allow-unauthenticated"),
        (["--tls-cert", tmp_path / "bad.pem", "--tls-key", tmp_path / "bad.pem"], "cannot use the TLS files"),
    ):
        assert message in command("serve", "--store", tmp_path / "none", *arguments, status=1).stderr
