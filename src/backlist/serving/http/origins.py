"""Decides which web pages may call the server from a visitor's browser."""

import ipaddress
from urllib.parse import urlsplit

from backlist.errors import InputError, quoted

ANY = "*"


class Origins:
    """Judges a call by its `Origin` header, which a browser sends with every POST."""

    def __init__(self, allowed: tuple[str, ...], *, has_credentials: bool) -> None:
        self._allowed, self._has_credentials = set(map(_cleaned, allowed)), has_credentials

    def are_allowed(self, origin: str, host: str) -> bool:
        """Says whether a page from this origin may call the server by the name in this `Host` header."""
        if origin in self._allowed or ANY in self._allowed:
            return True
        # A site can point its own name at this server, and pose as its page. A token or a certificate stops that.
        return origin in (f"http://{host}", f"https://{host}") and (self._has_credentials or _is_address(host))


def _cleaned(origin: str) -> str:
    scheme, _, host = (cleaned := origin.lower().rstrip("/")).partition("://")
    if origin != ANY and not (scheme in ("http", "https") and host and not {"/", "*"} & set(host)):
        raise InputError(f"an origin looks like https://shop.example, and {quoted(origin)} does not")
    return cleaned.removesuffix(":443" if scheme == "https" else ":80")


def _is_address(host: str) -> bool:
    """Says whether the host is one that no site's name server controls."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
