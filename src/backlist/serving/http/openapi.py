"""Describes the HTTP API in OpenAPI 3.1, from the protos and their comments."""

import re
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from protobuf import (
    DescEnum,
    DescEnumValue,
    DescField,
    DescFieldValueEnum,
    DescFieldValueList,
    DescFieldValueMap,
    DescFieldValueMessage,
    DescMessage,
    DescMethod,
    ScalarType,
)
from protobuf.plugin import get_comments

from backlist.serving.http.codec import described

type Schema = dict[str, Any]

_SCALARS: dict[ScalarType, Schema] = {
    ScalarType.BOOL: {"type": "boolean"},
    ScalarType.BYTES: {"type": "string", "format": "byte"},
    ScalarType.DOUBLE: {"type": "number", "format": "double"},
    ScalarType.FLOAT: {"type": "number", "format": "float"},
    ScalarType.INT32: {"type": "integer", "format": "int32"},
    ScalarType.STRING: {"type": "string"},
    ScalarType.UINT32: {"type": "integer", "minimum": 0},
}
_ERROR_FIELDS = {"code": {"type": "integer"}, "status": {"type": "string"}, "message": {"type": "string"}}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"type": "object", "required": list(_ERROR_FIELDS), "properties": _ERROR_FIELDS}},
}


def path_of(method: MethodDescriptor) -> str:
    """Returns a method's path, such as /v1/similar-items."""
    return "/v1/" + re.sub("(?<=.)(?=[A-Z])", "-", method.name).lower()


def describe(methods: Iterable[MethodDescriptor]) -> Schema:
    """Returns the description of these methods."""
    schemas: dict[str, Schema] = {"Error": _ERROR}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Backlist", "version": version("backlist")},
        "paths": {path_of(method): {"post": _operation(described(method), schemas)} for method in methods},
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"token": []}],
    }


def _operation(method: DescMethod, schemas: dict[str, Schema]) -> Schema:
    return {
        "operationId": method.name,
        "description": _comment(method),
        "requestBody": {"required": True, **_as_json(_type(method.input, schemas))},
        "responses": {
            "200": {"description": _comment(method.output), **_as_json(_type(method.output, schemas))},
            "default": {"description": "Why there is no answer.", **_as_json(_reference("Error"))},
        },
    }


def _type(own: DescMessage | DescEnum | ScalarType, schemas: dict[str, Schema]) -> Schema:
    """Returns a scalar's schema, or a reference to the one that it adds to `schemas`."""
    if isinstance(own, ScalarType):
        return _SCALARS[own]
    name = own.type_name.removeprefix("backlist.v1.")
    if isinstance(own, DescEnum):
        meanings = "".join(f"\n- `{value.name}`: {_comment(value)}" for value in own.values)
        names = [value.name for value in own.values]
        schemas[name] = {"type": "string", "description": _comment(own) + meanings, "enum": names}
    else:
        fields = {field.json_name: {**_field(field, schemas), "description": _comment(field)} for field in own.fields}
        schemas[name] = {"type": "object", "description": _comment(own), "properties": fields}
    return _reference(name)


def _field(field: DescField, schemas: dict[str, Schema]) -> Schema:
    match value := field.value:
        case DescFieldValueList():
            return {"type": "array", "items": _type(value.element, schemas)}
        case DescFieldValueMap():
            return {"type": "object", "additionalProperties": _type(value.value, schemas)}
        case DescFieldValueMessage():
            return _type(value.message, schemas)
        case DescFieldValueEnum():
            return _type(value.enum, schemas)
        case _:
            return _type(value.scalar, schemas)


def _reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _as_json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _comment(own: DescMessage | DescField | DescEnum | DescEnumValue | DescMethod) -> str:
    return " ".join((get_comments(own).leading or "").split())
