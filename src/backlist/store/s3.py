"""Keeps blobs on S3, with timeouts, retries, conditional writes and readable errors."""

import logging
import os
import re
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import S3Store

if TYPE_CHECKING:
    from obstore.store import ClientConfig

logger = logging.getLogger(__name__)

_SILENCE = timedelta(seconds=5)  # A request that receives nothing for this long is sent again.
_REQUEST = timedelta(minutes=2)  # Enough for one part of a large object on a slow link.
_RETRIES = timedelta(seconds=30)
_FIRST_PAUSE = timedelta(seconds=0.2)
_SMALL_BYTES = 2**16
_PARTS_AT_ONCE = 4


def open_s3(url: str, *, for_uploads: bool = False, if_match: str | None = None) -> S3Store:
    """Returns a client for an S3 prefix. Credentials, region and endpoint come from the usual AWS_* variables."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
    options: ClientConfig = {"allow_http": endpoint.startswith("http://"), "timeout": _REQUEST}
    if not for_uploads:  # S3 is rightly silent while it receives a part.
        options["read_timeout"] = _SILENCE
    if if_match:
        options["default_headers"] = {"If-Match": if_match}
    return S3Store.from_url(
        url,
        disable_bulk_delete=True,  # The bulk call ignores If-Match.
        client_options=options,
        retry_config={
            "max_retries": 100,  # The time runs out first.
            "retry_timeout": _RETRIES + _REQUEST * for_uploads,
            "backoff": {"init_backoff": _FIRST_PAUSE, "max_backoff": timedelta(seconds=3), "base": 2},
        },
    )


def describe_error(error: Exception) -> str:
    """Returns the library's summary with S3's error code. The rest of S3's answer can echo keys and tokens."""
    text = str(error)
    summary = re.sub(r"(?<=://)[^/\s]*@|\?\S*|, max_retries: .*?, retry_timeout: \S+ ?", "", text.partition("\n")[0])
    summary = summary.partition("<")[0].rstrip(": ")
    if code := re.search(r"<Code>([\w.]+)</Code>", text):
        return f"{code[1]}: {summary}"
    cause = re.search(r'message: "(Connection \w+)"|(TimedOut)', text)
    return f"{summary} ({cause[1] or 'timed out'})" if cause else summary


class Bucket:
    """Writes blobs under an S3 prefix."""

    def __init__(self, url: str) -> None:
        self._url, self.store = url, open_s3(url)

    def write(self, path: str, content: bytes | Path, private: bool) -> None:
        """Replaces a blob. The bucket's policy says who may read it, so `private` changes nothing here."""
        small = isinstance(content, bytes) and len(content) <= _SMALL_BYTES
        store = self.store if small else open_s3(self._url, for_uploads=True)
        store.put(path, content, max_concurrency=_PARTS_AT_ONCE)

    def swap(self, path: str, before: bytes | None, e_tag: str | None, after: bytes | None, private: bool) -> bool:
        """Does a compare-and-swap by If-Match and If-None-Match, and returns whether it won. None is no blob."""
        deadline, repeated = time.monotonic() + _RETRIES.total_seconds(), False
        while True:
            try:
                if after is None:
                    with suppress(FileNotFoundError):
                        open_s3(self._url, if_match=e_tag).delete(path)
                else:
                    self.store.put(path, after, mode="create" if before is None else {"e_tag": e_tag})
                return True
            except (AlreadyExistsError, PreconditionError) as error:
                # If the answer to a write was lost, its repeat conflicts with the write itself.
                return bool(repeated or re.search(r"after \d+ retries", str(error))) and self._holds(path, after)
            except (BaseError, NotImplementedError) as error:  # The second is for AWS_CONDITIONAL_PUT=disabled.
                if isinstance(error, NotImplementedError) or "<Code>NotImplemented</Code>" in str(error):
                    logger.warning("%s has no conditional writes, so of two changes at once one can be lost", self._url)
                    self.store.delete(path) if after is None else self.store.put(path, after)
                    return True
                # The library does not repeat a conditional write that got no answer, since it may have landed.
                if "HTTP error" not in str(error) or time.monotonic() > deadline:
                    raise
                repeated = True
                time.sleep(_FIRST_PAUSE.total_seconds())

    def _holds(self, path: str, content: bytes | None) -> bool:
        try:
            return bytes(self.store.get(path).bytes()) == content
        except FileNotFoundError:
            return content is None
