"""Checks the tokens and TLS files that servers and their callers are given."""

import ssl
from pathlib import Path

from backlist.errors import InputError

File = str | Path | None


def clean_token(token: str) -> str:
    """Returns the token without surrounding spaces, or raises InputError if no header could carry it."""
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InputError("a token must be printable ASCII")
    return token


def read_pem(file: File) -> bytes | None:
    """Returns the content of a certificate's or a key's file, or None if there is no file."""
    return Path(file).read_bytes() if file else None


def check_tls_files(certificate: File, key: File, authority: File) -> None:
    """Raises InputError for unusable files. gRPC would accept them, and fail each connection without saying why."""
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
