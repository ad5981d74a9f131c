"""Reads and writes protobuf's JSON form."""

from functools import cache
from importlib.resources import files
from typing import Any

import protobuf
from google.protobuf import json_format
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from protobuf.wkt import FileDescriptorSet

from backlist import limits
from backlist.errors import InputError, OverloadError

# What Python and protobuf together allocate for a JSON value, which can be two bytes in a request.
_VALUE_BYTES = 200
_LONGEST_MESSAGE = 300


@cache
def _registry() -> protobuf.Registry:
    return FileDescriptorSet.from_binary((files("backlist.v1") / "descriptors.binpb").read_bytes()).to_registry()


def described(method: MethodDescriptor) -> protobuf.DescMethod:
    """Returns the method as protobuf-py knows it, with the protos' comments."""
    service = _registry().service(method.containing_service.full_name)
    assert service is not None
    return service.methods[method.index]


class JsonCodec:
    """Converts one method's messages.

    protobuf-py writes JSON ten times as fast as Google's library. It reads no requests, since deep nesting crashes it.
    """

    is_slow = True

    def __init__(self, method: MethodDescriptor) -> None:
        self._request, self._response = GetMessageClass(method.input_type), described(method).output.type

    def footprint(self, payload: bytes) -> int:
        """Returns the bytes of the payload, its parsed form and its working copies. Refuses too many values."""
        values = payload.count(b",") + payload.count(b"[") + payload.count(b"{")
        limits.check_size("JSON values in one call", values, limits.MAX_REQUEST_MESSAGES)
        return 4 * len(payload) + _VALUE_BYTES * values

    def parse(self, payload: bytes) -> Any:
        """Returns the request, or raises InputError."""
        try:
            return json_format.Parse(payload.decode("utf-8-sig") or "{}", self._request())
        except (json_format.ParseError, UnicodeError) as error:
            cause = str(error)[:_LONGEST_MESSAGE].partition("\n")[0]
            raise InputError(f"the request is no valid {self._request.__name__}: {cause}") from error

    def serialize(self, response: Message | bytes) -> bytes:
        """Returns the response as JSON, with its empty lists and its zeros."""
        wire = response if isinstance(response, bytes) else response.SerializeToString()
        content = self._response.from_binary(wire).to_json(always_emit_implicit=True).encode()
        if len(content) > limits.MAX_RESPONSE_BYTES:
            raise OverloadError(limits.RESPONSE_TOO_LARGE)
        return content
