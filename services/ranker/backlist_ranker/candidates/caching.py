"""Caches a version's methods, since most requests repeat a few conditions, rules and items.

The caches refer to their owners weakly. A cycle would keep an unloaded version in memory.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, cast
from weakref import WeakMethod

from google.protobuf.message import Message

_CACHE_BYTES, _FEWEST_ENTRIES, _MOST_ENTRIES, _LONGEST_KEY = 16 * 2**20, 4, 1024, 4096


def cached[Method: Callable[..., Any]](method: Method, entries: int) -> Method:
    """Returns a bound method with an LRU cache."""
    return cast(Method, lru_cache(entries)(_weak(method)))


def cached_by_content[Key: Message, Value](
    method: Callable[[Key], Value], kind: type[Key], value_bytes: int
) -> Callable[[Key], Value]:
    """Does as `cached` for a method that takes a message, in bounded memory."""
    work, entries = _weak(method), min(max(_CACHE_BYTES // value_bytes, _FEWEST_ENTRIES), _MOST_ENTRIES)
    by_content = lru_cache(entries)(lambda content: work(kind.FromString(content)))

    def find(message: Key) -> Value:
        return by_content(content) if len(content := message.SerializeToString()) <= _LONGEST_KEY else work(message)

    return find


def _weak[Value](method: Callable[..., Value]) -> Callable[..., Value]:
    reference = WeakMethod(method)
    return lambda *arguments: cast(Callable[..., Value], reference())(*arguments)
