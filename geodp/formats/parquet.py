"""Parquet and GeoParquet. No metadata, statistic or unused dictionary entry of the input reaches the output."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import shapely

from geodp.errors import DataError, GeodpError
from geodp.formats import limits, records
from geodp.formats.cells import is_text, plain, to_flags, to_floats
from geodp.formats.features import WGS84, stated_crs
from geodp.formats.geometry import WkbFeatures, longest, only_points, read_vertices
from geodp.formats.model import Chunk, Source, Target, told_apart
from geodp.formats.objects import retyped
from geodp.formats.odd_rows import checked_chunk
from geodp.formats.tracks import POLYGON
from geodp.formats.zips import check_row_bytes, file_path, seekable

_BATCH_BYTES = 64 * limits.MIB  # the most that one step of reading may unpack to
_ASSUMED_LONGEST = limits.MIB // 8  # a value of unknown length; assuming more would make ordinary files slow
_NATIVE = ("point", "linestring", "multipoint", "multilinestring")
_USUAL_NAMES = ("geometry", "geom", "the_geom", "wkb_geometry", "wkb")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except GeodpError:
        raise
    except MemoryError:
        raise DataError(f"{name} does not fit in the memory that is left. Save it with smaller row groups.") from None
    except (pa.ArrowException, OSError, ValueError, LookupError):
        raise DataError(f"{name} is cut short, damaged, encrypted or not Parquet. Copy or export it again.") from None


def read(stream: BinaryIO, source: Source) -> None:
    name, path, whole = source.name, file_path(stream), seekable(stream, source.name)
    with _reading(name):
        opened = pa.OSFile(str(path)) if path else pa.PythonFile(whole, "r")
        file = pq.ParquetFile(opened, pre_buffer=False, buffer_size=limits.MIB)
        stored = file.schema_arrow
    limits.check_width(name, len(stored))
    shape = _find_geometry(file, name)
    source.schema, paths = _flat_schema(stored, {shape.name, *shape.others} if shape else set())
    schema = source.schema

    def parts() -> Iterator[tuple[pa.RecordBatch, Any]]:
        with _reading(name), file:
            for batch in _batches(file, opened, name):
                columns = [_leaf(batch, path, field.type) for path, field in zip(paths, schema, strict=True)]
                shapes = decode_geometry(batch[shape.name], shape.encoding) if shape else None
                yield pa.RecordBatch.from_arrays(columns, schema=schema), shapes

    if shape is None:
        source.format, source.unit, source.chunks = "parquet", "row", _numbered(rows for rows, _ in parts())
        return
    with _reading(name):
        scan = _batches(file, opened, name, [shape.name])
        lines = not all(only_points(batch[0], name) for batch in scan) if shape.lines is None else shape.lines
    read_vertices(source, parts(), shape.crs, lines)
    source.omitted |= {f'the geometry or bounding box column "{column}"' for column in shape.others}


def _numbered(batches: Iterable[pa.RecordBatch]) -> Iterator[Chunk]:
    first = 1
    for rows in batches:
        yield checked_chunk(rows, range(first, first + len(rows)))
        first += len(rows)


def _batches(file: Any, opened: Any, name: str, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """The rows, about a chunk at a time. Long values that are stored once are refused before they fill the memory."""
    rows = unpacked = given = 0
    waiting: list[pa.RecordBatch] = []
    is_categorical = any(map(pa.types.is_dictionary, file.schema_arrow.types))  # joined, their indices may overflow
    step = _safe_rows(file.metadata, opened, name)
    for batch in file.iter_batches(step, columns=columns, use_threads=False):
        rows, unpacked = rows + len(batch), unpacked + sum(map(_unpacked_bytes, batch.columns))
        check_row_bytes(name, rows, unpacked, opened.size())
        waiting.append(batch)
        if is_categorical or len(waiting) * step > limits.CHUNK_ROWS // 2 or unpacked - given > limits.CHUNK_BYTES:
            yield pa.concat_batches(waiting) if len(waiting) > 1 else batch
            waiting, given = [], unpacked
    if waiting:
        yield pa.concat_batches(waiting)


def _safe_rows(metadata: Any, opened: Any, name: str) -> int:
    """How many rows to unpack at once: about a chunk, or fewer if each might have its columns' longest values."""
    stored, longest_row = 0, 1.0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        columns = [group.column(number) for number in range(group.num_columns)]
        size = sum(max(column.total_uncompressed_size, column.num_values) for column in columns)
        check_row_bytes(name, group.num_rows, size, opened.size())
        entries = _longest_entries(opened, metadata, index, columns)
        most = sum(
            column.num_values * entries.get(column.path_in_schema, _longest_value(column, leaf))
            for column, leaf in zip(columns, metadata.schema, strict=True)
        )
        stored, longest_row = stored + size, max(longest_row, most / max(group.num_rows, 1))
    usual = 2 * limits.CHUNK_BYTES * metadata.num_rows / max(stored, 1)
    return int(max(1, min(limits.CHUNK_ROWS, usual, _BATCH_BYTES / longest_row)))


def _longest_value(column: Any, leaf: Any) -> int:
    """What the metadata tells of the bytes in a value, where the encoding can repeat a long one at no cost."""
    repeats = column.has_dictionary_page or "DELTA_BYTE_ARRAY" in column.encodings
    if repeats and leaf.physical_type == "BYTE_ARRAY":
        return int(min(column.total_uncompressed_size, _ASSUMED_LONGEST))
    return int(max(8, leaf.length))


def _longest_entries(opened: Any, metadata: Any, group: int, columns: list[Any]) -> dict[str, int]:
    """The bytes of the longest entry in each dictionary of text. Each comes whole with the row group's first row."""
    texts = [column for column in columns if column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page]
    paths = [column.path_in_schema for column in texts if "DELTA_BYTE_ARRAY" not in column.encodings]
    file = pq.ParquetFile(opened, metadata=metadata, read_dictionary=paths, pre_buffer=False, buffer_size=limits.MIB)
    first = next(file.iter_batches(1, [group], paths, use_threads=False), None) if paths else None
    return {
        path: longest(cells.dictionary)
        for path, cells in (zip(first.schema.names, first.columns, strict=True) if first else ())
        if pa.types.is_dictionary(cells.type) and len(cells.dictionary)
    }


def _unpacked_bytes(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type) and is_text(array.type.value_type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    return int(array.get_total_buffer_size())


def _flat_schema(stored: pa.Schema, aside: set[str]) -> tuple[pa.Schema, list[tuple[Any, ...]]]:
    """The columns to give, and for each the index of its stored column and the keys inside that."""
    fields, paths = [], []
    for index, field in enumerate(stored):
        for keys, _ in records.leaves({field.name: _skeleton(field.type)}) if field.name not in aside else ():
            kind = reduce(lambda outer, key: outer.field(key).type, keys[1:], field.type)
            bare = kind if pa.types.is_dictionary(kind) else retyped(kind, _plain_type)
            fields.append(records.with_path(pa.field(".".join(keys), bare), keys))
            paths.append((index, *keys[1:]))
    return pa.schema(map(pa.Field.with_name, fields, told_apart([field.name for field in fields]))), paths


def _skeleton(kind: pa.DataType) -> Any:
    return {field.name: _skeleton(field.type) for field in kind} if pa.types.is_struct(kind) else kind


def _leaf(batch: pa.RecordBatch, path: Sequence[Any], kind: pa.DataType) -> pa.Array:
    array = batch.column(path[0])
    array = pc.struct_field(array, list(path[1:])) if len(path) > 1 else array
    return array if array.type.equals(kind, check_metadata=True) else array.cast(kind)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """No dictionary, and no view, which few Arrow functions take."""
    if pa.types.is_dictionary(kind):
        return kind.value_type
    return pa.string() if kind == pa.string_view() else pa.binary() if kind == pa.binary_view() else kind


def _used_entries(array: pa.Array) -> pa.Array:
    """A dictionary is written whole, so cut it down to the values of the rows that are left."""
    if not pa.types.is_dictionary(array.type):
        return array
    used = pc.unique(array.indices).drop_null().sort()
    if len(used) == len(array.dictionary):
        return array
    indices = pc.index_in(array.indices, used).cast(array.type.index_type)
    return pa.DictionaryArray.from_arrays(indices, array.dictionary.take(used), ordered=array.type.ordered)


def _nested(tree: records.Tree, columns: Sequence[pa.Array]) -> list[pa.Array]:
    return [
        columns[at] if isinstance(at, int) else pa.StructArray.from_arrays(_nested(at, columns), list(at))
        for at in tree.values()
    ]


def write(stream: BinaryIO, target: Target, batches: Iterable[pa.RecordBatch]) -> set[str]:
    features = WkbFeatures(target, batches) if target.geometry else None
    flat = features.schema if features else target.schema
    tree = records.tree(flat)
    kinds = [array.type for array in _nested(tree, [pa.nulls(0, field.type) for field in flat])]
    schema = pa.schema(zip(tree, kinds, strict=True), _geo_metadata(features) if features else None)
    # Noisy coordinates hardly repeat, so a dictionary of them only costs time.
    noisy = {*target.fixed, *(flat.names[-1:] if features else ())}
    with pq.ParquetWriter(stream, schema, use_dictionary=[name for name in tree if name not in noisy]) as writer:
        for rows in filter(len, features or batches):
            writer.write_batch(pa.record_batch(_nested(tree, list(map(_used_entries, rows.columns))), schema=schema))
    return features.lost if features else set()


# GeoParquet: the `geo` metadata, and the encodings of a geometry column


@dataclass(frozen=True)
class _GeometryColumn:
    name: str
    encoding: str  # "wkb", or one of _NATIVE
    crs: str | None
    lines: bool | None  # None where the metadata does not say
    others: frozenset[str]  # further geometry columns, and bounding boxes


def _find_geometry(file: Any, name: str) -> _GeometryColumn | None:
    """The main geometry column: by the `geo` metadata, or its type, or as a binary column with a usual name."""
    schema, metadata = file.schema_arrow, file.metadata.metadata or {}
    try:
        geo = json.loads(metadata.get(b"geo", b'{"columns": {}}'))
        described = {field.name: about for field in schema if (about := _own_description(field, file))}
        described |= _native_columns(file.schema, metadata)
        described |= {column: about for column, about in geo["columns"].items() if column in schema.names}
        if not described:
            return None
        primary = geo.get("primary_column") if geo.get("primary_column") in described else next(iter(described))
        about = described[primary]
        encoding, types = about["encoding"].lower(), [kind.split()[0] for kind in about.get("geometry_types", [])]
        boxes = {path[0] for one in described.values() for path in one.get("covering", {}).get("bbox", {}).values()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise DataError(f"{name}: the GeoParquet metadata is damaged. Save the file again.") from None
    if "polygon" in encoding or (types and all("Polygon" in kind for kind in types)):
        raise DataError(f"{name}: {POLYGON}.")
    if encoding != "wkb" and encoding not in _NATIVE:
        raise DataError(f"{name}: the geometry's encoding is not one of GeoParquet's. Save it as WKB.")
    lines = encoding != "point" if encoding != "wkb" else set(types) != {"Point"} if types else None
    others = frozenset({*described, *boxes} - {primary})
    return _GeometryColumn(primary, encoding, stated_crs(about.get("crs", WGS84), name), lines, others)


def _native_columns(schema: Any, metadata: dict[bytes, bytes]) -> dict[str, dict[str, Any]]:
    """The columns of Parquet's own GEOMETRY and GEOGRAPHY types, described as the `geo` metadata would."""
    described = {}
    for column in schema:
        if column.path == column.name:
            kind = json.loads(column.logical_type.to_json())
            if kind["Type"] in ("Geometry", "Geography"):
                crs = kind.get("crs") or WGS84
                if crs.startswith("projjson:"):  # the name of the metadata entry that holds it
                    crs = metadata[crs.removeprefix("projjson:").encode()].decode()
                crs = None if crs == "srid:0" else crs.replace("srid:", "EPSG:")
                described[column.name] = {"encoding": "wkb", "crs": crs}
    return described


def _own_description(field: pa.Field, file: Any) -> dict[str, Any] | None:
    metadata = field.metadata or {}
    extension = getattr(field.type, "extension_name", None) or metadata.get(b"ARROW:extension:name", b"").decode()
    if extension.startswith("geoarrow.") and extension != "geoarrow.wkt":
        serialized = getattr(field.type, "__arrow_ext_serialize__", lambda: metadata.get(b"ARROW:extension:metadata"))()
        return {"encoding": extension.removeprefix("geoarrow."), "crs": json.loads(serialized or "{}").get("crs")}
    if field.name.lower() in _USUAL_NAMES and field.type in (pa.binary(), pa.large_binary()):
        firsts = (rows[0][0].as_py() for rows in islice(file.iter_batches(1, columns=[field.name]), 1))
        is_wkb = all(not cell or cell[0] <= 1 for cell in firsts)  # a database may have a binary form of its own
        return {"encoding": "wkb", "crs": None} if is_wkb else None
    return None


def decode_geometry(array: pa.Array, encoding: str) -> Any:
    """A geometry column as `read_vertices` takes it."""
    array = plain(array)
    if encoding == "wkb" or (encoding == "point" and pa.types.is_struct(array.type)):
        return array
    valid, offsets = to_flags(array.is_valid()), []
    while pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
        offsets.append(to_floats(array.offsets).astype(np.int64))
        array = array.values
    if pa.types.is_struct(array.type):
        xy = np.column_stack([to_floats(array.field("x")), to_floats(array.field("y"))])
    else:  # interleaved
        size = array.type.list_size
        xy = to_floats(array.values).reshape(-1, size)[array.offset : array.offset + len(array), :2]
    shapes = shapely.from_ragged_array(shapely.GeometryType[encoding.upper()], xy, tuple(reversed(offsets)) or None)
    shapes[~valid] = None
    return shapes


def _geo_metadata(features: WkbFeatures) -> dict[str, str]:
    """The metadata of a new file. It has no bounding box."""
    about: dict[str, Any] = {"encoding": "WKB", "geometry_types": [] if features.kinds else ["Point"]}
    if features.geometry.crs:
        import pyproj

        about["crs"] = pyproj.CRS.from_user_input(features.geometry.crs).to_json_dict()
    column = features.schema.names[-1]
    return {"geo": json.dumps({"version": "1.1.0", "primary_column": column, "columns": {column: about}})}
