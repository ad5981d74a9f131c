"""Authenticates a server's callers, by bearer tokens and mutual TLS."""

import hmac
import ipaddress
from dataclasses import dataclass, field
from pathlib import Path

from backlist.errors import InputError, UnauthenticatedError
from backlist.security import File, check_tls_files, clean_token


@dataclass(frozen=True)
class ServerCredentials:
    """Holds the certificates and tokens that a server requires of its callers."""

    tokens: tuple[str, ...] = field(default=(), repr=False)  # Any of them will do, so that one can be replaced.
    cert_file: File = None
    key_file: File = None
    client_ca_file: File = None
    allow_unauthenticated: bool = False

    def check(self, host: str) -> None:
        """Raises InputError if the files are unusable, or if a server on `host` would be open to strangers."""
        check_tls_files(self.cert_file, self.key_file, self.client_ca_file)
        if self.client_ca_file and not self.cert_file:
            raise InputError("--tls-client-ca needs --tls-cert and --tls-key")
        if not (is_loopback(host) or self.tokens or self.client_ca_file or self.allow_unauthenticated):
            raise InputError(
                f"anyone who can reach {host} could read your users' lists: set --token, --token-file or "
                "--tls-client-ca, or pass --allow-unauthenticated"
            )

    def authenticate(self, authorization: str) -> None:
        """Raises UnauthenticatedError unless this `authorization` header holds an accepted bearer token."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not any(
            hmac.compare_digest(token.encode(), own.encode()) for own in self.tokens
        ):
            raise UnauthenticatedError("the call needs a valid bearer token")


def read_tokens(token: str | None, file: File) -> tuple[str, ...]:
    """Returns the accepted tokens: one from an option, and one from each line of a file."""
    lines = Path(file).read_text("utf-8-sig").split() if file else []
    if file and not lines:
        raise InputError(f"{file} holds no token")
    return tuple(map(clean_token, [*([token] if token else []), *lines]))


def is_loopback(host: str) -> bool:
    """Returns whether only this machine can reach the host."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
