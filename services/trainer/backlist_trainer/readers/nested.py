"""Flattens typed columns into text: a struct's fields by their paths, and a list of items or events into rows."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

from duckdb.sqltypes import DuckDBPyType

from backlist_trainer.readers.lists import LIST_SEPARATOR
from backlist_trainer.readers.roles import EVENTS
from backlist_trainer.readers.sql import Workspace, children, identifier, literal

_LISTS = ("list", "array")
_MOST_KEYS, _ROWS_FOR_KEYS = 200, 50_000


class Field(NamedTuple):
    """Holds a column, or a field within one."""

    name: str  # Its path, such as `properties.product_id`.
    value: str  # SQL
    kind: DuckDBPyType

    @property
    def is_list(self) -> bool:
        """Whether it holds several values."""
        return self.kind.id in _LISTS

    @property
    def element(self) -> DuckDBPyType:
        """The type of a list's values."""
        return children(self.kind)["child"]

    def as_text(self) -> str:
        """Returns SQL for its text, or for NULL where it is empty. A list's values are joined."""
        if self.is_list:
            if self.element.id == "struct":
                return "NULL::VARCHAR"
            texts = f"list_transform({self.value}, lambda one: {Field('', 'one', self.element).as_text()})"
            return f"nullif(array_to_string({texts}, {literal(LIST_SEPARATOR)}), '')"
        if self.kind.id in ("double", "float"):
            # Whole numbers become floats in a column with gaps, but user 17850 is not "17850.0".
            return f"CASE WHEN NOT isnan({self.value}) THEN regexp_replace({self.value}::VARCHAR, '\\.0$', '') END"
        return f"nullif({self.value}::VARCHAR, '')"


def flattened(relation: str, is_key: Callable[[str], bool], space: Workspace) -> tuple[str, list[Field]]:
    """Returns a relation and its fields. A list of structs that holds the key becomes a row for each of them."""
    table = space.connection.sql(f"FROM {relation}")
    columns = (Field(name, identifier(name), kind) for name, kind in zip(table.columns, table.types, strict=True))
    fields = [leaf for column in columns for leaf in _leaves(column)]
    for number in count():
        # Beside a key at the top, a list is something else, such as other items that were shown.
        has_key = any(is_key(own.name) and not own.is_list and "." not in own.name for own in fields)
        holder = next((own for own in fields if _holds(own, is_key, inside=False)), None)
        if holder is None or has_key:
            break
        # An event with no item keeps its row, and is counted.
        elements = f"unnest(CASE WHEN len({holder.value}) > 0 THEN {holder.value} ELSE [NULL] END)"
        relation = f"(SELECT *, {elements} AS _element{number} FROM {relation})"
        fields.remove(holder)
        fields = _merged(fields, list(_leaves(Field(holder.name, f"_element{number}", holder.element))), holder.name)
    return relation, [own for field in fields for own in _pivoted(field, relation, space)]


def _leaves(field: Field) -> Iterator[Field]:
    if field.kind.id != "struct":
        yield field
        return
    for name, kind in children(field.kind).items():
        yield from _leaves(Field(f"{field.name}.{name}", f"struct_extract({field.value}, {literal(name)})", kind))


def _holds(field: Field, is_key: Callable[[str], bool], *, inside: bool) -> bool:
    if field.is_list and field.element.id == "struct":
        return any(_holds(own, is_key, inside=True) for own in _leaves(field._replace(kind=field.element)))
    return inside and is_key(field.name)


def _merged(outer: list[Field], inner: list[Field], path: str) -> list[Field]:
    """Joins `properties.products.sku` with `properties.sku`, since an event has either one item or a list."""
    siblings = {path.rpartition(".")[0] + own.name.removeprefix(path): own for own in inner}
    for field in outer:
        own = siblings.get(field.name) or siblings.get(f".{field.name}")
        if (
            own
            and not (own.is_list or field.is_list)
            and any(EVENTS.knows(own.name, role) for role in ("item", "quantity"))
        ):
            joined = Field("", f"coalesce({own.as_text()}, {field.as_text()})", DuckDBPyType("VARCHAR"))
            outer = [joined._replace(name=one.name) if one is field else one for one in outer]
            inner = [joined._replace(name=one.name) if one is own else one for one in inner]
    return outer + inner


def _pivoted(field: Field, relation: str, space: Workspace) -> list[Field]:
    """Turns a list of keys and values, such as GA4's `event_params`, into a field for each key."""
    parts = children(field.element) if field.is_list and field.element.id == "struct" else {}
    if parts.keys() != {"key", "value"}:
        return [field]
    keys = f"SELECT unnest({field.value}).key::VARCHAR AS key FROM (FROM {relation} LIMIT {_ROWS_FOR_KEYS})"
    common = space.run(
        f"SELECT key FROM ({keys}) WHERE key IS NOT NULL GROUP BY ALL ORDER BY count(*) DESC, key LIMIT {_MOST_KEYS}"
    )
    fields = []
    for (key,) in common:
        value = f"(list_filter({field.value}, lambda pair: pair.key = {literal(key)})[1]).value"
        texts = ", ".join(own.as_text() for own in _leaves(Field("", value, parts["value"])))
        fields.append(Field(f"{field.name}.{key}", f"coalesce({texts})", DuckDBPyType("VARCHAR")))
    return fields
