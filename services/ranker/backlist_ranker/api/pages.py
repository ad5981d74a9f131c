"""Page tokens. A token holds the ids of the earlier pages, so it needs no state and outlasts a release."""

import base64
import zlib
from contextlib import suppress
from typing import Annotated

from pydantic import Field, TypeAdapter
from pydantic_core import to_json

from backlist import limits
from backlist.errors import InputError

_IDS = TypeAdapter(Annotated[list[str], Field(max_length=limits.MAX_PAGED_ITEMS, fail_fast=True)])
_CHECKSUM_BYTES = 4


def page_token(ids: list[str]) -> str:
    """Returns the token of the page after these items, or "" if a list can go no further. It is safe in a URL."""
    if len(ids) >= limits.MAX_PAGED_ITEMS:
        return ""
    content = to_json(ids)
    return base64.urlsafe_b64encode(_checksum(content) + content).rstrip(b"=").decode()


def earlier_ids(token: str) -> list[str]:
    """Reverses `page_token`, and raises InputError for any other text."""
    with suppress(ValueError):
        content = base64.urlsafe_b64decode(token + "==")
        if content[:_CHECKSUM_BYTES] == _checksum(content[_CHECKSUM_BYTES:]):
            ids: list[str] = _IDS.validate_json(content[_CHECKSUM_BYTES:])
            return ids
    raise InputError("page_token is not the next_page_token of an earlier answer")


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)
