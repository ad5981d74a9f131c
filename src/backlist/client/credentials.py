"""TLS, mutual TLS and bearer tokens, for servers and for their callers."""

from dataclasses import dataclass, field

import grpc

from backlist.security import File, check_tls_files, clean_token, read_pem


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
        check_tls_files(self.cert_file, self.key_file, self.ca_file)
        return grpc.ssl_channel_credentials(*map(read_pem, (self.ca_file, self.key_file, self.cert_file)))

    def metadata(self) -> tuple[tuple[str, str], ...] | None:
        return (("authorization", f"Bearer {clean_token(self.token)}"),) if self.token else None
