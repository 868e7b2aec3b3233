"""Arrow cells as Python objects and back, and those as JSON."""

import datetime
import json
import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa


def from_texts(texts: Sequence[str | None]) -> pa.Array:
    """Strings. Half of a surrogate pair, which Python and JSON can hold and Arrow cannot, is spelt out."""
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError:
        return pa.array([text and text.encode(errors="backslashreplace") for text in texts], pa.string())


def as_texts(array: pa.Array) -> pa.Array:
    """A column of any type as strings. Lists and structs become JSON, and bytes become hexadecimal."""
    values = map(json_value, python_values(array))
    return from_texts([value if value is None or isinstance(value, str) else json_dumps(value) for value in values])


def json_dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=json_value)


def json_value(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return value.hex() if isinstance(value, bytes) else str(value)


def python_values(array: pa.Array) -> list[Any]:
    """Any column as Python objects. Times lose their nanoseconds, and one that `datetime` cannot hold is None."""
    kind = retyped(array.type, _in_microseconds) if "[ns" in str(array.type) else array.type
    array = array if kind == array.type else array.cast(kind, safe=False)
    try:
        return list(array.to_pylist())
    except (OverflowError, ValueError, KeyError):
        halves = [array[: len(array) // 2], array[len(array) // 2 :]]
        return [value for half in halves for value in python_values(half)] if len(array) > 1 else [None]


def _in_microseconds(kind: pa.DataType) -> pa.DataType:
    if getattr(kind, "unit", None) != "ns":
        return kind
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")


def retyped(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """A type with `change` made to each plain type in it, and without the metadata of the fields inside it."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, retyped(field.type, change)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(retyped(kind.key_type, change), retyped(kind.item_type, change))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(retyped(kind.value_type, change), kind.list_size)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return (pa.list_ if pa.types.is_list(kind) else pa.large_list)(retyped(kind.value_type, change))
    return change(kind)
