"""The base class of a bundle's parts: dataclasses that declare their arrays, and so save, load and check themselves.

An axis is named, as in `array(np.float32, "items", "dimensions")`, and has one length throughout a bundle.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, ClassVar, Self, cast, get_type_hints

import numpy as np
from pydantic import TypeAdapter

from backlist.core.arrays import Array, Floats, Ints, Ragged, padded
from backlist.core.ids import inverse

# Takes a file's name, and returns its array, its JSON value or its bytes; or None if there is no such file.
ReadFile = Callable[[str], Any]


class Sizes(dict[str, int]):
    """Holds the length of each named axis of a bundle."""

    def bind(self, axis: str, length: int, what: str) -> None:
        """Records the axis's length, or raises ValueError if it already has another."""
        if self.setdefault(axis, length) != length:
            raise ValueError(f"{what} has {length:,} {axis}, where the rest of the bundle has {self[axis]:,}")


@dataclass(frozen=True)
class _Storage:
    suffix: str
    axes: tuple[str, ...] = ()
    dtype: type[np.generic] | None = None
    rows_of: str | None = None  # The axis whose row numbers the values are.
    is_ragged: bool = False


def array(dtype: type[np.generic], *axes: str, rows_of: str | None = None, **options: Any) -> Any:
    """Declares an array with these axes. With `rows_of`, its values are row numbers along that axis."""
    return field(metadata={"storage": _Storage("npy", axes, dtype, rows_of)}, repr=False, **options)


def ragged(dtype: type[np.generic], axis: str, *, rows_of: str, **options: Any) -> Any:
    """Declares a `Ragged` with a row for each entry of the axis, whose values are row numbers of another."""
    return field(metadata={"storage": _Storage("npy", (axis,), dtype, rows_of, is_ragged=True)}, repr=False, **options)


def table(*axes: str, **options: Any) -> Any:
    """Declares a JSON value that is large enough for a file of its own. Undeclared fields share one JSON file."""
    return field(metadata={"storage": _Storage("json", axes)}, repr=False, **options)


def blob(suffix: str) -> Any:
    """Declares bytes in another library's format."""
    return field(metadata={"storage": _Storage(suffix)}, repr=False, default=b"")


@dataclass(kw_only=True, eq=False)
class Part:
    """A part owns some of a bundle's files. A field that is None has no file."""

    KIND: ClassVar[str] = ""  # Tells apart the classes that can fill one place of a bundle.

    def to_files(self, name: str) -> dict[str, Any]:
        """Returns each file's array, JSON value or bytes. `name` is the part's place in its bundle."""
        options: dict[str, Any] = {"kind": self.KIND}
        files: dict[str, Any] = {f"{name}.json": options}
        for own in fields(self):
            value, storage = getattr(self, own.name), _storage_of(own)
            if storage is None:
                options[own.name] = value
            elif isinstance(value, Ragged):
                files |= {f"{name}.{own.name}.npy": value.values, f"{name}.{own.name}_offsets.npy": value.offsets}
            elif value is not None:
                files[f"{name}.{own.name}.{storage.suffix}"] = value
        return files

    @classmethod
    def from_files(cls, name: str, options: Mapping[str, Any], read: ReadFile) -> Self:
        """Reverses `to_files`. It raises ValueError for a file that is missing or of the wrong type."""
        values, hints = {}, get_type_hints(cls)
        for own in fields(cls):
            storage = _storage_of(own)
            value = options.get(own.name) if storage is None else read(f"{name}.{own.name}.{storage.suffix}")
            if value is None and own.default is not None:
                raise ValueError(f"{name}.{own.name} is missing")
            if storage is None or storage.suffix == "json":
                value = TypeAdapter(hints[own.name]).validate_python(value)
            elif storage.is_ragged and value is not None:
                value = Ragged(value, read(f"{name}.{own.name}_offsets.npy"))
            values[own.name] = value
        return cls(**values)

    def check(self, name: str, sizes: Sizes) -> None:
        """Raises ValueError unless the types, shapes and row numbers are right, since numba checks no bounds."""
        for field_name, value, storage in self._stored():
            what = f"{name}.{field_name}"
            shape = (len(value),)
            if storage.is_ragged:
                _check_offsets(what, value)
                value = value.values
            elif storage.dtype:
                shape = value.shape
            if storage.dtype and (value.dtype != storage.dtype or len(shape) != len(storage.axes)):
                raise ValueError(f"{what} is not {np.dtype(storage.dtype)} with the axes {', '.join(storage.axes)}")
            for axis, length in zip(storage.axes, shape, strict=False):
                sizes.bind(axis, length, what)
            if storage.rows_of and value.size and not 0 <= value.min() <= value.max() < sizes[storage.rows_of]:
                raise ValueError(f"{what} has row numbers outside the {sizes[storage.rows_of]:,} {storage.rows_of}")

    def select(self, axis: str, rows: Ints, count: int) -> Self:
        """Keeps these of an axis's `count` rows, in this order, and renumbers the values that refer to them."""
        changed = {}
        for field_name, value, storage in self._stored():
            if storage.axes[:1] == (axis,):
                value = value.take(rows) if storage.is_ragged else value[rows]
            if storage.rows_of == axis:
                numbers = inverse(rows, count).astype(storage.dtype)
                value = value.renumbered(numbers).known() if storage.is_ragged else numbers[value]
            changed[field_name] = value
        return replace(self, **changed)

    def padded(self, axis: str, count: int) -> Self:
        """Lengthens the arrays along an axis to `count` rows, with zeros or empty rows. Those arrays are copies."""
        changed: dict[str, Any] = {}
        for field_name, value, storage in self._stored():
            if storage.axes[:1] == (axis,) and storage.is_ragged:
                changed[field_name] = value.padded(count)
            elif storage.axes[:1] == (axis,) and storage.dtype:
                changed[field_name] = padded(value, count)
        return replace(self, **changed)

    def tables(self, axis: str) -> Iterator[Floats]:
        """Yields the arrays of numbers that have a row for each entry of the axis."""
        for _, value, storage in self._stored():
            if storage.axes[:1] == (axis,) and storage.dtype is np.float32:
                yield value

    def loaded[Loaded](self, field_name: str, load: Callable[[bytes], Loaded]) -> Loaded:
        """Returns what another library makes of a blob. It is made once, so versions that share a part share it."""
        if (key := f"_loaded_{field_name}") not in vars(self):
            vars(self)[key] = load(getattr(self, field_name))
        return cast(Loaded, vars(self)[key])

    def _stored(self) -> Iterator[tuple[str, Any, _Storage]]:
        for own in fields(self):
            if (storage := _storage_of(own)) and (value := getattr(self, own.name)) is not None:
                yield own.name, value, storage


def _storage_of(own: Field[Any]) -> _Storage | None:
    return own.metadata.get("storage")


def _check_offsets(what: str, rows: Ragged) -> None:
    offsets: Array | None = rows.offsets
    if (
        offsets is None
        or offsets.dtype != np.int64
        or (offsets.ndim, rows.values.ndim) != (1, 1)
        or [*offsets[:1], *offsets[-1:]] != [0, len(rows.values)]
        or rows.lengths.min(initial=0) < 0
    ):
        raise ValueError(f"{what} has offsets that do not cut its values into rows")
