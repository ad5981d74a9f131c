"""Reads and writes protobuf's wire format, and finds out before parsing how much memory a request will take."""

from typing import Any

import numpy as np
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from backlist import limits
from backlist.core.arrays import Array, Ints
from backlist.core.kernels import kernel
from backlist.errors import InputError

# What protobuf allocates for a nested message and for a string. Either can be two bytes on the wire.
_MESSAGE_BYTES, _STRING_BYTES = 100, 32
_UNSCANNED_BYTES = 4096
_VARINT, _FIXED_64, _LENGTH_DELIMITED, _FIXED_32 = 0, 1, 2, 5
_NO_MESSAGE = -1


class ProtobufCodec:
    """Parses one type of request, which must not be recursive, and serializes its responses."""

    is_slow = False

    def __init__(self, descriptor: Descriptor) -> None:
        self._type = GetMessageClass(descriptor)
        types = [descriptor]
        for one in types:
            types += [field.message_type for field in one.fields if field.message_type]
        # [types, field numbers]: the row of the field's own type.
        self._schema = np.full(
            (len(types), 1 + max(max(one.fields_by_number, default=0) for one in types)), _NO_MESSAGE
        )
        for row, one in enumerate(types):
            for field in one.fields:
                if field.message_type:
                    self._schema[row, field.number] = types.index(field.message_type)
        _count_values(np.frombuffer(b"", np.uint8), self._schema)  # Compiles now, not in the first large call.

    def footprint(self, payload: bytes) -> int:
        """Returns the bytes of the payload, its parsed form and one working copy. Refuses too many values."""
        if len(payload) <= _UNSCANNED_BYTES:
            return len(payload) * _MESSAGE_BYTES // 2
        valid, messages, strings = _count_values(np.frombuffer(payload, np.uint8), self._schema)
        if not valid:
            raise self._invalid()
        limits.check_size("events and other messages in one call", messages, limits.MAX_REQUEST_MESSAGES)
        limits.check_size("ids and other strings in one call", strings, limits.MAX_REQUEST_STRINGS)
        return 3 * len(payload) + _MESSAGE_BYTES * messages + _STRING_BYTES * strings

    def parse(self, payload: bytes) -> Any:
        """Returns the request, or raises InputError."""
        try:
            return self._type.FromString(payload)
        except DecodeError as error:
            raise self._invalid() from error

    def serialize(self, response: Message | bytes) -> bytes:
        """Returns the response in protobuf's wire format, which a large one is in already."""
        return response if isinstance(response, bytes) else response.SerializeToString()

    def _invalid(self) -> InputError:
        return InputError(f"the request is no valid {self._type.__name__}")


@kernel
def _count_values(data: Array, schema: Ints) -> tuple[bool, int, int]:
    """Returns whether the wire format is well formed, and how many nested messages and strings it holds."""
    types, ends = np.zeros(len(schema), np.int64), np.full(len(schema), len(data))  # A stack of the open messages.
    at = depth = messages = strings = 0
    while at < len(data):
        while at == ends[depth]:
            depth -= 1
        tag, at = _varint(data, at)
        number, wire_type = tag >> 3, tag & 7
        if wire_type == _VARINT:
            at = _varint(data, at)[1]
        elif wire_type == _FIXED_64:
            at += 8
        elif wire_type == _FIXED_32:
            at += 4
        elif wire_type == _LENGTH_DELIMITED:
            length, at = _varint(data, at)
            if not 0 <= length <= ends[depth] - at:
                return False, messages, strings
            if 0 <= number < schema.shape[1] and schema[types[depth], number] != _NO_MESSAGE:
                types[depth + 1], ends[depth + 1] = schema[types[depth], number], at + length
                depth, messages = depth + 1, messages + 1
            else:
                at, strings = at + length, strings + 1
        else:
            return False, messages, strings
        if at > ends[depth]:
            return False, messages, strings
    return True, messages, strings


@kernel
def _varint(data: Array, at: int) -> tuple[int, int]:
    """Returns a varint's value and its end, which is past the data's if it is cut short or too long."""
    value = 0
    for position in range(at, min(at + 10, len(data))):
        value |= (int(data[position]) & 127) << 7 * (position - at)
        if data[position] < 128:
            return value, position + 1
    return 0, len(data) + 1
