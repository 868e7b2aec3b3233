"""Typed chunks from dicts: JSON records, and the properties of GeoJSON features.

A stream has one schema, so the first records settle it. A column of booleans, whole numbers, numbers or text
gets that type. A column of lists, objects or mixed values is text marked `JSON_TEXT`, which JSON writers
turn back into values. Later records that do not fit are never changed silently.

A position inside an object, as in {"place": {"lat": ..., "lon": ...}}, is read as the columns "place.lat" and so on.
Each such column remembers its path, and the writers that can nest put it back.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any, BinaryIO

import pyarrow as pa

from geodp.errors import DataError
from geodp.formats import limits
from geodp.formats.cells import fixed_text, is_text, plain, time_text
from geodp.formats.model import Chunk, Source, told_apart
from geodp.formats.objects import from_texts, json_dumps, json_value, python_values

Record = tuple[Any, ...]  # its place in the file, the dict of its values, and whatever else its reader knows of it
Keys = tuple[str, ...]  # that lead to a nested value
RECORD_ROWS = 20_000  # dicts take ten times the memory of Arrow rows
_EXACT = 2**53
_MAX_SPARSITY = 400  # cells of a large table for each value in its records

JSON_TEXT = {b"geodp:cells": b"json"}  # field metadata: each cell of this string column is a JSON value, as text
PATH = b"geodp:path"  # field metadata: the keys that lead to this column, as a JSON list
Tree = dict[str, "Tree | int"]  # keys -> the index of a column, or more keys
_POSITION = re.compile(r"(?i)(^|[\W_])(lat|lon|lng|long)(e7)?($|[\W_])|latitude|longitude|^[xy]$|^coordinates$")


class Nested(str):
    """A list or an object as JSON text, which takes far less memory while its record waits for a chunk."""


def packed(value: Any) -> Any:
    return Nested(json_dumps(value)) if type(value) in (list, dict) else value


class _Long:
    """Stands for a whole number that a float cannot hold."""


_TYPES: dict[pa.DataType, set[type]] = {
    pa.bool_(): {bool},
    pa.string(): {str},
    pa.int64(): {int, _Long},
    pa.float64(): {int, float},
}


def find_fields(name: str, records: Iterable[Record], paths: Mapping[Keys, str]) -> list[pa.Field]:
    """A column for each key of the records. `paths` names those that came out of nested objects."""
    types: dict[str, set[type]] = {}
    count, stored, values = 0, 0, None
    for record in records:
        if record[1] is values:  # the vertices of a line share theirs
            continue
        values = record[1]
        count, stored = count + 1, stored + len(values)
        for key, value in values.items():
            kind = type(value)
            if kind is int and not -_EXACT <= value <= _EXACT:
                kind = _Long if -(2**63) <= value < 2**63 else object
            try:
                types[key].add(kind)
            except KeyError:
                types[key] = {kind}
                limits.check_width(name, len(types))
    if count * len(types) > max(limits.MAX_CELLS, _MAX_SPARSITY * stored):
        raise DataError(
            f"{name}: as a table, these records would make over {limits.MAX_CELLS:,} cells, nearly all empty. "
            "Export only the keys that you need."
        )
    nested = {column: path for path, column in paths.items()}
    parents = {".".join(path[:depth]) for path in paths for depth in range(1, len(path))}
    filled = {key: kinds - {type(None)} for key, kinds in types.items()}
    keys = [key for key in types if filled[key] or key not in parents]  # not the likes of "place": null
    names = told_apart([key.encode(errors="backslashreplace").decode() for key in keys])
    return [with_path(_field(n, filled[key]), nested.get(key, ())) for key, n in zip(keys, names, strict=True)]


def _field(name: str, types: set[type]) -> pa.Field:
    kind = next((kind for kind, allowed in _TYPES.items() if types and types <= allowed), None)
    return pa.field(name, pa.string(), metadata=JSON_TEXT) if kind is None else pa.field(name, kind)


def take_group(records: Iterator[Record], width: int = 0) -> list[Record]:
    """As many records as make a chunk, in a table of at least `width` columns."""
    group = []
    for record in islice(records, RECORD_ROWS):
        group.append(record)
        if len(record[1]) > width:
            width = len(record[1])
        if len(group) * width >= limits.CHUNK_CELLS:
            break
    return group


def record_chunks(source: Source, records: Iterator[Record], own: Sequence[int] = ()) -> Iterator[Chunk]:
    """The records under the source's schema, whose last columns are the items of each record at the indices `own`.

    A key that is no column is listed in `omitted`, and a value of another type makes its record invalid.
    """
    fields = list(source.schema)[: len(source.schema) - len(own)]
    while group := take_group(records, len(source.schema)):
        late = set(chain.from_iterable(record[1] for record in group)).difference(field.name for field in fields)
        if late and any(record[1][key] is not None for record in group for key in late.intersection(record[1])):
            source.omitted.add(f"keys that first appear after the first {RECORD_ROWS:,} records")
        columns, misfits = [], {}
        for field in fields:
            name = field.name
            cells = [None] * len(group) if name in source.unread else [record[1].get(name) for record in group]
            for row in _misfits(cells, field.type):
                misfits[row], cells[row] = name, None
            columns.append(_column(cells, field))
        for row, name in sorted(misfits.items()):
            problem = f'"{name}" has another type than in the records before it. Give it one type'
            source.reject(group[row][0], problem, "a value of another type than its column")
        columns += [[record[index] for record in group] for index in own]
        chunk = Chunk(pa.record_batch(columns, schema=source.schema), [record[0] for record in group])
        yield chunk.without(misfits)


def _misfits(cells: list[Any], kind: pa.DataType) -> list[int]:
    """The rows whose value a column of booleans or numbers cannot hold exactly."""
    if kind == pa.string():
        return []
    types, most = ((bool,), 2) if kind == pa.bool_() else ((int, float), 2**63 if kind == pa.int64() else _EXACT + 1)
    is_float = kind == pa.float64()
    others = (
        (row, cell) for row, cell in enumerate(cells) if cell is not None and not (is_float and type(cell) is float)
    )
    return [row for row, cell in others if type(cell) not in types or not -most <= cell < most or cell % 1]


def _column(cells: list[Any], field: pa.Field) -> pa.Array:
    if holds_json(field):
        cells = [json_dumps(cell) if type(cell) is str and reads_as_json(cell) else cell for cell in cells]
    if field.type == pa.string():
        return from_texts([cell if cell is None or isinstance(cell, str) else json_dumps(cell) for cell in cells])
    if field.type == pa.int64():
        cells = [None if cell is None else int(cell) for cell in cells]
    return pa.array(cells, field.type)


def holds_json(field: pa.Field) -> bool:
    return bool(JSON_TEXT.items() <= (field.metadata or {}).items() and field.type == pa.string())


def json_values(array: pa.Array) -> list[Any]:
    """Any column as values that `json.dumps` takes. NaN becomes None, and times become ISO 8601."""
    array = plain(array)
    if pa.types.is_timestamp(array.type):
        array = time_text(array)
    if array.type == pa.float32():
        array = array.cast(pa.string()).cast(pa.float64())  # 0.1, not 0.10000000149
    values = python_values(array)
    return values if is_text(array.type) or pa.types.is_integer(array.type) else [json_value(v) for v in values]


def json_text(array: pa.Array, field: pa.Field, decimals: int | None = None) -> list[str]:
    """Each cell as JSON source text, "null" included. `decimals` prints numbers in fixed notation."""
    if decimals is not None:
        return [text or "null" for text in fixed_text(array, decimals).to_pylist()]
    if holds_json(field):
        return [text if text and reads_as_json(text) else json_dumps(text) for text in array.to_pylist()]
    if pa.types.is_integer(array.type) or pa.types.is_boolean(array.type) or pa.types.is_decimal(array.type):
        return [text or "null" for text in array.cast(pa.string()).to_pylist()]
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    return [repr(value) if type(value) is float else encode(value) for value in json_values(array)]


def write_array(stream: BinaryIO, texts: Iterable[str], before: str = "", after: str = "") -> None:
    """Write a JSON array with an item on each line."""
    stream.write(f"{before}[".encode())
    stream.writelines(((",\n" if index else "\n") + text).encode() for index, text in enumerate(texts))
    stream.write(f"\n]{after}\n".encode())


def reads_as_json(text: str) -> bool:
    """Whether a cell of a JSON_TEXT column stands for a JSON value other than its own text."""
    if not text or text[0] not in '-0123456789[{"tf' or text[-1].isspace() or "\n" in text or "\r" in text:
        return False
    try:
        json.loads(text, parse_constant=int)  # int() refuses NaN and Infinity
    except (ValueError, RecursionError):
        return False
    return True


@lru_cache(maxsize=4096)
def _is_position(key: str) -> bool:
    return bool(_POSITION.search(key))


def _opens(value: Any) -> bool:
    return type(value) is dict and any(_is_position(key) or _opens(item) for key, item in value.items())


def leaves(record: Mapping[str, Any], path: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """The values of a record by path. Only objects that may hold a position are opened."""
    for key, value in record.items():
        if _opens(value):
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


def with_path(field: pa.Field, path: Sequence[str]) -> pa.Field:
    return field.with_metadata({**(field.metadata or {}), PATH: json.dumps(path)}) if len(path) > 1 else field


def tree(schema: pa.Schema) -> Tree:
    """Where each column goes. One whose place is taken stays at the top, under its own name."""
    paths = [tuple(json.loads((field.metadata or {}).get(PATH, "[]"))) or (field.name,) for field in schema]
    taken = set(paths)
    top: Tree = {}
    for index, path in enumerate(paths):
        if any(path[:depth] in taken for depth in range(1, len(path))):
            path = (schema.field(index).name,)
        branch: Any = top
        for key in path[:-1]:
            branch = branch.setdefault(key, {})
        branch[path[-1]] = index
    return top
