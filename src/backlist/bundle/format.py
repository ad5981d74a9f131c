"""Turns a bundle into files and back. No file holds code or pickles."""

import hashlib
import io
import json
from collections.abc import Callable
from typing import Any, get_args, get_type_hints

import numpy as np

from backlist.bundle.bundle import Bundle
from backlist.bundle.manifest import FORMAT_VERSION, Manifest
from backlist.bundle.migrations import files_from_format_1, manifest_from_format_1
from backlist.bundle.part import Part, ReadFile
from backlist.core.arrays import Array
from backlist.errors import BundleError

MANIFEST_FILE = "manifest.json"

# For each place in a bundle, the classes that can fill it.
_PARTS: dict[str, dict[str, type[Part]]] = {
    name: kinds
    for name, hint in get_type_hints(Bundle).items()
    if (kinds := {kind.KIND: kind for kind in get_args(hint) or [hint] if issubclass(kind, Part)})
}


def pack(bundle: Bundle) -> tuple[str, dict[str, bytes]]:
    """Returns the bundle's version and its files, with the manifest last."""
    files = {file: _encode(file, value) for name, part in bundle.named() for file, value in part.to_files(name).items()}
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    manifest = bundle.manifest.model_copy(update={"format_version": FORMAT_VERSION, "checksums": checksums})
    files[MANIFEST_FILE] = manifest.model_dump_json(indent=1).encode()
    return f"{manifest.created_at:%Y%m%d-%H%M%S}-{_seal(files[MANIFEST_FILE])}", files


def parse_manifest(content: bytes, model: str, version: str) -> Manifest:
    """Reads a manifest of this format or an earlier one, or raises BundleError."""
    try:
        fields = json.loads(content)
        if (format_version := fields["format_version"]) > FORMAT_VERSION:
            raise BundleError(
                f"{model}/{version} has bundle format {format_version}, "
                f"and this Backlist reads formats up to {FORMAT_VERSION}: upgrade it"
            )
        if not version.endswith(_seal(content)):
            raise BundleError(f"{model}/{version}: {MANIFEST_FILE} was altered")
        if format_version == 1:
            fields = manifest_from_format_1(fields)
        # A later release may add a field that this one can do without.
        return Manifest.model_validate(fields, extra="ignore")
    except (ValueError, KeyError, TypeError) as error:
        raise BundleError(f"{model}/{version}: {MANIFEST_FILE} is damaged") from error


def unpack(content: bytes, fetch: Callable[[str, str], memoryview], model: str, version: str, to_serve: bool) -> Bundle:
    """Loads and checks the bundle whose manifest is `content`. `fetch` takes a file's name and its checksum."""
    manifest = parse_manifest(content, model, version)

    def read_stored(name: str) -> Any:
        if (checksum := manifest.checksums.get(name)) is None:
            return None
        stored = fetch(name, checksum)
        if hashlib.sha256(stored).hexdigest() != checksum:
            raise BundleError(f"{model}/{version}: {name} is truncated or altered")
        return _decode(name, stored)

    try:
        read = files_from_format_1(json.loads(content), read_stored) if manifest.format_version == 1 else read_stored
        parts = {name: _load_part(name, read) for name in _PARTS if not (to_serve and name == "baseline")}
        if missing := [
            name for name in ("catalogue", "users", "items", "embedder", "long_tail") if parts[name] is None
        ]:
            raise ValueError(f"{missing[0]}.json is missing")
        bundle = Bundle(manifest=manifest, model=model, version=version, **parts)
        bundle.check()
    except ValueError as error:
        raise BundleError(f"{model}/{version} cannot be used: {error}") from error
    return bundle


def _load_part(name: str, read: ReadFile) -> Any:
    if (options := read(f"{name}.json")) is None:
        return None
    if (kind := options.get("kind", "")) not in _PARTS[name]:
        raise ValueError(f"its {name} is of the kind {kind!r}, which needs a later Backlist: upgrade it")
    return _PARTS[name][kind].from_files(name, options, read)


def _encode(name: str, value: Any) -> bytes:
    if name.endswith(".npy"):
        np.save(buffer := io.BytesIO(), np.ascontiguousarray(value), allow_pickle=False)
        return buffer.getvalue()
    return json.dumps(value, separators=(",", ":")).encode() if name.endswith(".json") else bytes(value)


def _decode(name: str, content: memoryview) -> Any:
    if name.endswith(".npy"):
        try:
            return _array_in(content)
        except ValueError as error:
            raise ValueError(f"{name} is not a plain array") from error
    return json.loads(bytes(content)) if name.endswith(".json") else bytes(content)


def _array_in(content: memoryview) -> Array:
    """Reads an array without a copy. NumPy refuses to make objects from a buffer, so no pickle can run."""
    header = io.BytesIO(content[:4096])
    np.lib.format.read_magic(header)
    shape, _, kind = np.lib.format.read_array_header_1_0(header)
    return np.frombuffer(content, kind, offset=header.tell()).reshape(shape)


def _seal(manifest: bytes) -> str:
    """Returns the end of a version's name, so that the name vouches for the manifest as that does for the files."""
    return hashlib.sha256(manifest).hexdigest()[:8]
