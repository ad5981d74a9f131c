"""Turns a bundle into files and back. No file holds code or pickles."""

import hashlib
import io
import json
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, get_args, get_type_hints

import numpy as np
from pydantic_core import from_json

from backlist.bundle.bundle import Bundle
from backlist.bundle.manifest import FORMAT_VERSION, Manifest
from backlist.bundle.migrations import files_from_format_1, manifest_from_format_1
from backlist.bundle.part import Part, ReadFile
from backlist.core.arrays import Array
from backlist.errors import BundleError

MANIFEST_FILE = "manifest.json"
_NOT_SERVED = ("baseline", "trends", "listing", "journal")

# Takes the version whose folder holds a file, the file's name and its checksum.
Fetch = Callable[[str, str, str], memoryview]

# For each place in a bundle, the classes that can fill it.
_PARTS: dict[str, dict[str, type[Part]]] = {
    name: kinds
    for name, hint in get_type_hints(Bundle).items()
    if (kinds := {kind.KIND: kind for kind in get_args(hint) or [hint] if issubclass(kind, Part)})
}


def pack(bundle: Bundle, relatives: Mapping[str, Manifest] | None = None) -> tuple[str, dict[str, bytes]]:
    """Returns the bundle's version and its files, with the manifest last.

    A file that one of the `relatives` has is left out, and the manifest says where it is.
    """
    homes = {
        (name, manifest.checksums[name]): home
        for version, manifest in (relatives or {}).items()
        for name, home in _locations(manifest, version).items()
    }
    files, checksums, shared = {}, {}, {}
    for name, value in chain.from_iterable(part.to_files(place).items() for place, part in bundle.named()):
        checksums[name] = hashlib.sha256(content := _encode(name, value)).hexdigest()
        if home := homes.get((name, checksums[name])):
            shared[name] = home
        else:
            files[name] = content
    manifest = bundle.manifest.model_copy(
        update={"format_version": FORMAT_VERSION, "checksums": checksums, "shared": shared}
    )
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


def unpack(
    content: bytes, fetch: Fetch, model: str, version: str, to_serve: bool, loaded: Iterable[Bundle] = ()
) -> Bundle:
    """Loads and checks the bundle whose manifest is `content`. It shares what it has in common with `loaded` ones."""
    manifest = parse_manifest(content, model, version)
    parts, values = _in_common(_locations(manifest, version), loaded)

    def read_stored(name: str) -> Any:
        if (checksum := manifest.checksums.get(name)) is None or name in values:
            return values.get(name)
        stored = fetch(manifest.shared.get(name, version), name, checksum)
        if hashlib.sha256(stored).hexdigest() != checksum:
            raise BundleError(f"{model}/{version}: {name} is truncated or altered")
        return _decode(name, stored)

    try:
        read = files_from_format_1(json.loads(content), read_stored) if manifest.format_version == 1 else read_stored
        for name in _PARTS.keys() - (_NOT_SERVED if to_serve else ()):
            parts[name] = parts.get(name) or _load_part(name, read)
        if missing := [
            name for name in ("catalogue", "users", "items", "embedder", "long_tail") if parts[name] is None
        ]:
            raise ValueError(f"{missing[0]}.json is missing")
        bundle = Bundle(manifest=manifest, model=model, version=version, **parts)
        bundle.check()
    except ValueError as error:
        raise BundleError(f"{model}/{version} cannot be used: {error}") from error
    return bundle


def _locations(manifest: Manifest, version: str) -> dict[str, str]:
    """Returns the version whose folder holds each file. Format 1 has other names, and shares nothing."""
    names = manifest.checksums if manifest.format_version > 1 else ()
    return {name: manifest.shared.get(name, version) for name in names}


def _in_common(locations: dict[str, str], loaded: Iterable[Bundle]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the whole parts, by place, and the single files' values, by name, that the loaded bundles have.

    Only the very same stored file counts. An equal one elsewhere must still be verified, or a restart would fail on it.
    """
    parts: dict[str, Any] = {}
    values: dict[str, Any] = {}
    for other in loaded:
        if not (locations and (theirs := _locations(other.manifest, other.version))):
            continue
        differing = {name for name, _ in locations.items() ^ theirs.items()}
        for place, part in other.named():
            if not any(name.startswith(f"{place}.") for name in differing):
                parts[place] = part
            # A server has dropped its blobs' bytes.
            own = part.to_files(place).items()
            values |= {name: value for name, value in own if name not in differing and not isinstance(value, bytes)}
    return parts, values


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
    # A parser holds the GIL, and so stalls a server's calls. This one takes half as long as the standard library's.
    return from_json(bytes(content), cache_strings=False) if name.endswith(".json") else bytes(content)


def _array_in(content: memoryview) -> Array:
    """Reads an array without a copy. NumPy refuses to make objects from a buffer, so no pickle can run."""
    header = io.BytesIO(content[:4096])
    np.lib.format.read_magic(header)
    shape, _, kind = np.lib.format.read_array_header_1_0(header)
    return np.frombuffer(content, kind, offset=header.tell()).reshape(shape)


def _seal(manifest: bytes) -> str:
    """Returns the end of a version's name, so that the name vouches for the manifest as that does for the files."""
    return hashlib.sha256(manifest).hexdigest()[:8]
