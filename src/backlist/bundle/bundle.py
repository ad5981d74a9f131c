"""One version of a model, in memory and as files. No file holds code or pickles."""

import hashlib
import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from backlist.core.arrays import Array, Ints, Mask
from backlist.core.queries import UNKNOWN
from backlist.errors import BundleError
from backlist.bundle.manifest import FORMAT_VERSION, Manifest
from backlist.bundle.migrations import from_format_1
from backlist.core.novelty import tail_mask

MANIFEST_FILE = "manifest.json"
INDEX_FILE = "index.faiss"
ENCODER_FILE = "encoder.onnx"
RESCORER_FILE = "rescorer.onnx"


@dataclass
class Bundle:
    manifest: Manifest
    arrays: dict[str, Array] = field(default_factory=dict)  # Saved as NAME.npy.
    tables: dict[str, Any] = field(default_factory=dict)  # Saved as NAME.json.
    blobs: dict[str, bytes] = field(default_factory=dict)  # By file name.
    model: str = ""
    version: str = ""

    @property
    def item_ids(self) -> list[str]:
        ids: list[str] = self.tables["item_ids"]
        return ids

    @cached_property
    def item_rows(self) -> dict[str, int]:
        return rows_by_id(self.item_ids)

    @cached_property
    def user_rows(self) -> dict[str, int]:
        return rows_by_id(self.tables.get("user_ids", []))

    @cached_property
    def tail(self) -> Mask:
        """For each item, whether it is in the long tail. A retired one is not."""
        clicks, live = self.arrays["item_clicks"], self.manifest.live_items
        return np.pad(tail_mask(clicks[:live]), (0, len(clicks) - live))

    def amend(self, **fields: Any) -> None:
        self.manifest = self.manifest.model_copy(update=fields)

    def item_name(self, item_id: str) -> str:
        """The name from the item file, or else the id."""
        names: list[str | None] = self.tables.get("item_names", [])
        return (names and item_id in self.item_rows and names[self.item_rows[item_id]]) or item_id


def rows_by_id(ids: list[str]) -> dict[str, int]:
    return dict(zip(ids, range(len(ids)), strict=True))


def rows_in(ids: list[str], rows: dict[str, int]) -> Ints:
    return np.array([rows.get(one, UNKNOWN) for one in ids], np.int64)


def pack(bundle: Bundle) -> tuple[str, dict[str, bytes]]:
    """The bundle's version and its files, with the manifest last."""
    files = dict(bundle.blobs)
    for name, table in bundle.tables.items():
        files[f"{name}.json"] = json.dumps(table, separators=(",", ":")).encode()
    for name, array in bundle.arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, np.ascontiguousarray(array), allow_pickle=False)
        files[f"{name}.npy"] = buffer.getvalue()
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    manifest = bundle.manifest.model_copy(update={"format_version": FORMAT_VERSION, "checksums": checksums})
    files[MANIFEST_FILE] = manifest.model_dump_json(indent=1).encode()
    return f"{manifest.created_at:%Y%m%d-%H%M%S}-{_seal(files[MANIFEST_FILE])}", files


def parse_manifest(content: bytes, model: str, version: str) -> Manifest:
    try:
        fields = json.loads(content)
        if (format_version := fields["format_version"]) > FORMAT_VERSION:
            raise BundleError(
                f"{model}/{version} has bundle format {format_version}, "
                f"and this Backlist reads formats up to {FORMAT_VERSION}: upgrade it"
            )
        if not version.endswith(_seal(content)):
            raise BundleError(f"{model}/{version}: {MANIFEST_FILE} was altered")
        # A later release may add a field that this one can do without.
        return Manifest.model_validate(from_format_1(fields) if format_version == 1 else fields, extra="ignore")
    except (ValueError, KeyError, TypeError) as error:
        raise BundleError(f"{model}/{version}: {MANIFEST_FILE} is damaged") from error


def unpack(
    manifest: Manifest, read: Callable[[str, str], memoryview], model: str, version: str, to_serve: bool
) -> Bundle:
    """`read` takes a file's name and its checksum."""
    bundle = Bundle(manifest, model=model, version=version)
    for name, checksum in manifest.checksums.items():
        stem, _, suffix = name.rpartition(".")
        if to_serve and stem.startswith("baseline_"):
            continue
        content = read(name, checksum)
        if hashlib.sha256(content).hexdigest() != checksum:
            raise BundleError(f"{model}/{version}: {name} is truncated or altered")
        if suffix == "npy":
            try:
                bundle.arrays[stem] = _array_in(content)
            except ValueError as error:
                raise BundleError(f"{model}/{version}: {name} is not a plain array") from error
        elif suffix == "json":
            bundle.tables[stem] = json.loads(bytes(content))
        else:
            bundle.blobs[name] = bytes(content)
    return bundle


def _array_in(content: memoryview) -> Array:
    """Without a copy. NumPy refuses to make objects from a buffer, so no pickle can run."""
    header = io.BytesIO(content[:4096])
    np.lib.format.read_magic(header)
    shape, _, kind = np.lib.format.read_array_header_1_0(header)
    return np.frombuffer(content, kind, offset=header.tell()).reshape(shape)


def _seal(manifest: bytes) -> str:
    """Ends a version's name, so that the name vouches for the manifest as the manifest does for the files."""
    return hashlib.sha256(manifest).hexdigest()[:8]
