"""GeoPackage and Shapefile, through pyogrio and its GDAL."""

import io
import struct
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from geodp.errors import DataError, GeodpError, UsageError, import_extra
from geodp.formats import limits
from geodp.formats.cells import cell_text, plain
from geodp.formats.features import WGS84, stated_crs
from geodp.formats.geometry import WkbFeatures, longest, only_points, read_vertices
from geodp.formats.model import Source, Target, told_apart, unique_name
from geodp.formats.streams import open_output, peek
from geodp.formats.tracks import POLYGON
from geodp.formats.zips import ZIP, file_path, open_zip, read_member, seekable

_SQLITE, _SHAPEFILE = b"SQLite format 3\0", b"\0\0\x27\x0a"  # how such files start
_DBF_TEXT, _DBF_COLUMNS = 254, 255  # bytes, columns


def _pyogrio() -> Any:
    return import_extra("pyogrio", "gis", "A GeoPackage or Shapefile")


@contextmanager
def _gdal(failure: GeodpError) -> Iterator[None]:
    """GDAL quotes the data in its errors and warnings, so neither is passed on."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            yield
        except GeodpError:
            raise
        except UnicodeDecodeError:
            raise DataError("a Shapefile's text is not UTF-8, and no .cpg file names it. Pass --encoding.") from None
        except (RuntimeError, OSError, ValueError, pa.ArrowException):
            raise failure from None


def _damaged(name: str) -> DataError:
    return DataError(f"{name} is cut short, damaged or not what its name says. Copy or export it again.")


def read(stream: BinaryIO, source: Source) -> None:
    pyogrio, name = _pyogrio(), source.name
    encoding = None if peek(stream).startswith(_SQLITE) else source.options.encoding  # a GeoPackage is always UTF-8
    data = dataset(stream, name)
    with _gdal(_damaged(name)):
        layers = dict(pyogrio.list_layers(data).tolist())
        layer = _choose_layer(layers, name, source.options.layer)
        opened = partial(pyogrio.open_arrow, data, layer=layer, encoding=encoding, batch_size=16_384, use_pyarrow=True)
        with opened() as (meta, reader):
            shapes = meta["geometry_name"] or "wkb_geometry"
            fields = [field for field in reader.schema if field.name != shapes]
    source.schema = pa.schema(zip(told_apart([f.name for f in fields]), [f.type for f in fields], strict=True))

    def parts(columns: list[str] | None = None) -> Iterator[tuple[pa.RecordBatch, pa.Array]]:
        with ExitStack() as stack:
            with _gdal(_damaged(name)):
                _, reader = stack.enter_context(opened(columns=columns))
            while True:
                with _gdal(_damaged(name)):
                    batch = next(reader, None)
                if batch is None:
                    return
                yield batch.drop_columns(shapes), plain(batch[shapes])

    kind = meta["geometry_type"]
    if "Polygon" in kind or "Surface" in kind:
        raise DataError(f"{name}: {POLYGON}.")
    are_points = all(only_points(wkb, name) for _, wkb in parts([])) if kind == "Unknown" else kind.startswith("Point")
    read_vertices(source, parts(), stated_crs(meta["crs"], name), lines=not are_points)
    source.omitted.update(["other layers"] if len(layers) > 1 else [])


def dataset(stream: BinaryIO, name: str) -> str | bytes:
    """A path or bytes for GDAL, once the content is known to be ours: GDAL would open anything, addresses too."""
    head, path = peek(stream), file_path(stream)
    if head.startswith(_SHAPEFILE):
        if path is None:
            raise DataError(f"{name}: a Shapefile is several files. Give the path of its .shp, or a zip of them all.")
        _check_shapefile(path, name)
        return str(path.absolute())
    if head.startswith(ZIP):
        return _shapefile_zip(stream, name)
    if not head.startswith(_SQLITE):
        raise _damaged(name)
    return str(path.absolute()) if path and "!" not in str(path.absolute()) else seekable(stream, name).read()


def _shapefile_zip(stream: BinaryIO, name: str) -> bytes:
    """A zip of nothing but the Shapefile's parts, out of any folder that they were in."""
    bare = io.BytesIO()
    with open_zip(stream, name) as archive, zipfile.ZipFile(bare, "w") as parts:
        members = [member for member in archive.infolist() if not Path(member.filename).name.startswith(".")]
        members = [m for m in members if Path(m.filename).suffix.lower() in (".shp", ".shx", ".dbf", ".prj", ".cpg")]
        names = [Path(member.filename).name for member in members]
        if sum(member.file_size for member in members) > limits.MAX_IN_MEMORY or len(set(names)) < len(names):
            raise DataError(f"{name} is too large, or holds too many folders, to read as a zip. Unpack it first.")
        shapes = [read_member(archive, m, name) for m in members if m.filename.lower().endswith(".shp")]
        if not shapes:
            raise DataError(f"{name} is a zip that holds no Shapefile. Unpack it, and name the file that you need.")
        if not all(peek(shp).startswith(_SHAPEFILE) for shp in shapes):
            raise _damaged(name)
        for member, part in zip(members, names, strict=True):
            parts.writestr(part, read_member(archive, member, name).read())
    return bare.getvalue()


def _check_shapefile(shp: Path, name: str) -> None:
    """GDAL reads a Shapefile that is cut short as if its last features were empty."""
    for suffix in (".shp", ".shx", ".dbf"):
        spellings = [shp.with_suffix(spelled) for spelled in (suffix, suffix.upper())]
        path = next((path for path in spellings if path.exists()), None)
        if path is None:
            raise DataError(f"{name}: its {suffix} file is not beside it. Copy all of the Shapefile's files.")
        with path.open("rb") as part:
            head = part.read(32).ljust(32, b"\xff")
        count, header, record = struct.unpack_from("<IHH", head, 4)
        stated = header + count * record if suffix == ".dbf" else 2 * struct.unpack_from(">I", head, 24)[0]
        if path.stat().st_size < stated:
            raise _damaged(str(Path(name).with_suffix(path.suffix)))


def _choose_layer(layers: dict[str, str | None], name: str, asked: str | None) -> str:
    spatial = [layer for layer, kind in layers.items() if kind]
    usable = [layer for layer in spatial if "Polygon" not in str(layers[layer])] or spatial[:1]
    if asked in spatial or (asked is None and len(usable) == 1):
        return asked or usable[0]
    if not spatial:
        raise DataError(f"{name} has no layer with geometry. Export its table as CSV.")
    cause = "has several layers" if asked is None else f'has no layer "{asked}"'
    raise UsageError(f"{name} {cause}. Pass --layer with one of: {', '.join(spatial)}.")


def _is_simple(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.bool_(), pa.date32(), pa.float32(), pa.float64()) or (
        pa.types.is_integer(kind) and kind != pa.uint64()
    )


def _write(output: Any, features: WkbFeatures, schema: pa.Schema, most_text: int | None = None, **options: Any) -> None:
    """Write the features under `schema`, in which a column that GDAL cannot hold as it is has become text."""
    raised: list[BaseException] = []

    def held(rows: pa.RecordBatch) -> Iterator[pa.Array]:
        for name, column, kind in zip(rows.schema.names, rows.columns, schema.types, strict=True):
            column = column if column.type == kind else cell_text(column)
            if most_text and kind == pa.string() and longest(column) > most_text:
                raise DataError(f'"{name}" has text over the {most_text} bytes that a Shapefile holds. Write a .gpkg.')
            yield column

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            yield from (pa.record_batch(list(held(rows)), schema=schema) for rows in features)
        except BaseException as error:  # it would come back from GDAL as text, without its type
            raised.append(error)

    with _gdal(DataError("GDAL could not write the output. Check the free space, or choose another format.")):
        reader = pa.RecordBatchReader.from_batches(schema, batches())
        crs = features.geometry.crs or WGS84
        _pyogrio().write_arrow(reader, output, geometry_name=schema.names[-1], crs=crs, **options)
    if raised:
        raise raised[0]


def _fields(features: WkbFeatures, holds: Callable[[pa.DataType], bool], most: int) -> pa.Schema:
    """Names that differ in more than case and are at most `most` bytes, and types that the format holds."""
    names: list[str] = []
    for field in features.schema:
        stem = field.name.encode()[:most].decode(errors="ignore")
        if stem != unique_name(stem, names):
            stem = field.name.encode()[: most - 4].decode(errors="ignore")
        names.append(unique_name(stem, names))
    kinds = [kind if holds(kind) else pa.string() for kind in features.schema.types[:-1]]
    return pa.schema(zip(names, [*kinds, pa.binary()], strict=True))


def write_geopackage(path: Path, target: Target, batches: Iterable[pa.RecordBatch]) -> set[str]:
    features = WkbFeatures(target, batches)
    schema = _fields(features, lambda kind: _is_simple(kind) or pa.types.is_timestamp(kind) or kind == pa.binary(), 999)
    in_memory = io.BytesIO() if path.suffix.lower() == ".gz" else None
    own = {"FID": unique_name("fid", schema.names), "GEOMETRY_NAME": schema.names[-1]}
    kind = "Unknown" if features.kinds else "Point"
    _write(in_memory or path, features, schema, driver="GPKG", layer="reports", geometry_type=kind, layer_options=own)
    if in_memory:
        with open_output(path) as stream:
            stream.write(in_memory.getbuffer())
    return features.lost


def write_shapefile(path: Path, target: Target, batches: Iterable[pa.RecordBatch]) -> set[str]:
    if not path.name.lower().endswith((".shp", ".shz", ".shp.zip")):
        raise UsageError("a Shapefile is several files. End the output's name in .shp, or in .shp.zip for one zip.")
    features = WkbFeatures(target, batches, one_type=True)
    schema = _fields(features, _is_simple, limits.DBF_NAME)
    if len(schema) - 1 > _DBF_COLUMNS:
        raise DataError(f"a Shapefile holds at most {_DBF_COLUMNS} columns. Write a .gpkg instead.")
    kind = "MultiLineString" if "line" in features.kinds else "MultiPoint" if features.kinds else "Point"
    _write(path, features, schema, _DBF_TEXT, driver="ESRI Shapefile", geometry_type=kind, encoding="UTF-8")
    return features.lost
