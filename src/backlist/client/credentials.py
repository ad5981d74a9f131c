"""TLS, mutual TLS and bearer tokens, for servers and for their callers."""

import hmac
import ipaddress
import ssl
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from backlist.errors import InputError, UnauthenticatedError

File = str | Path | None


@dataclass(frozen=True)
class Credentials:
    """A caller's. TLS is on if `tls` is set or any file is given."""

    token: str | None = field(default=None, repr=False)
    tls: bool = False
    ca_file: File = None  # By default, the public authorities.
    cert_file: File = None
    key_file: File = None

    def for_channel(self) -> grpc.ChannelCredentials | None:
        if not (self.tls or self.ca_file or self.cert_file or self.key_file):
            return None
        _check_files(self.cert_file, self.key_file, self.ca_file)
        return grpc.ssl_channel_credentials(*map(_read, (self.ca_file, self.key_file, self.cert_file)))

    def metadata(self) -> tuple[tuple[str, str], ...] | None:
        return (("authorization", f"Bearer {_checked_token(self.token)}"),) if self.token else None


@dataclass(frozen=True)
class ServerCredentials:
    """A server's."""

    tokens: tuple[str, ...] = field(default=(), repr=False)  # Any of them will do, so that one can be replaced.
    cert_file: File = None
    key_file: File = None
    client_ca_file: File = None
    allow_unauthenticated: bool = False

    def check(self, host: str) -> None:
        _check_files(self.cert_file, self.key_file, self.client_ca_file)
        if self.client_ca_file and not self.cert_file:
            raise InputError("--tls-client-ca needs --tls-cert and --tls-key")
        if not (is_loopback(host) or self.tokens or self.client_ca_file or self.allow_unauthenticated):
            raise InputError(
                f"anyone who can reach {host} could read your users' lists: set --token, --token-file or "
                "--tls-client-ca, or pass --allow-unauthenticated"
            )

    def for_port(self) -> grpc.ServerCredentials | None:
        key, certificate, authority = map(_read, (self.key_file, self.cert_file, self.client_ca_file))
        return (
            grpc.ssl_server_credentials([(key, certificate)], authority, bool(authority))
            if key and certificate
            else None
        )

    def authenticate(self, metadata: Iterable[tuple[str, Any]]) -> None:
        scheme, _, token = next((value for key, value in metadata if key == "authorization"), "").partition(" ")
        if scheme.lower() != "bearer" or not any(
            hmac.compare_digest(token.encode(), own.encode()) for own in self.tokens
        ):
            raise UnauthenticatedError("the call needs a valid bearer token")


def read_tokens(token: str | None, file: File) -> tuple[str, ...]:
    """From an option, and from a file with one on each line."""
    lines = Path(file).read_text("utf-8-sig").split() if file else []
    if file and not lines:
        raise InputError(f"{file} holds no token")
    return tuple(map(_checked_token, [*([token] if token else []), *lines]))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _checked_token(token: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InputError("a token must be printable ASCII")
    return token


def _read(file: File) -> bytes | None:
    return Path(file).read_bytes() if file else None


def _check_files(certificate: File, key: File, authority: File) -> None:
    """gRPC would accept bad ones, and fail each connection without saying why."""
    if bool(certificate) != bool(key):
        raise InputError("a TLS certificate and its key go together")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        if certificate:
            context.load_cert_chain(certificate, key, password="")
        if authority:
            context.load_verify_locations(authority)
    except OSError as error:
        files = ", ".join(str(file) for file in (certificate, key, authority) if file)
        raise InputError(f"cannot use the TLS files {files}: {error.strerror}") from error
