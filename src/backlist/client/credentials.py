"""Holds a caller's side of TLS, mutual TLS and bearer tokens."""

from dataclasses import dataclass, field

import grpc

from backlist.security import File, check_tls_files, clean_token, read_pem


@dataclass(frozen=True)
class Credentials:
    """Holds the token and the certificates that a caller shows. TLS is on if `tls` is set or any file is given."""

    token: str | None = field(default=None, repr=False)
    tls: bool = False
    ca_file: File = None  # By default, the public authorities.
    cert_file: File = None
    key_file: File = None

    def for_channel(self) -> grpc.ChannelCredentials | None:
        """Returns gRPC's TLS credentials, or None for a plain connection."""
        if not (self.tls or self.ca_file or self.cert_file or self.key_file):
            return None
        check_tls_files(self.cert_file, self.key_file, self.ca_file)
        return grpc.ssl_channel_credentials(*map(read_pem, (self.ca_file, self.key_file, self.cert_file)))

    def metadata(self) -> tuple[tuple[str, str], ...] | None:
        """Returns the header that carries the token, or None if there is no token."""
        return (("authorization", f"Bearer {clean_token(self.token)}"),) if self.token else None
