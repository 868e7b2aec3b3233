"""Read shapes and their columns from a file or from another library's object, and choose their names."""

import io
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, cast
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np
import shapely

from geodp.errors import DataError, GeodpError, UsageError, import_extra, shown_path
from geodp.tables import printable

OUTSIDE = "(outside)"
_NAME_COLUMNS = "name region district neighbourhood neighborhood 名称 nom nombre label title".split()  # noqa: SIM905
_GEOJSON_TYPES = ("FeatureCollection", "Feature", "Polygon", "MultiPolygon", "GeometryCollection", "Point")
POLYGON_SUFFIXES = ".geojson .json .gpkg .shp .zip .fgb .gdb .kml .topojson .parquet .geoparquet".split()  # noqa: SIM905
_GEOPACKAGE_OR_SHAPEFILE = (b"SQLite format 3\0", b"\0\0\x27\x0a", b"PK\3\4")  # how they start, the last in a zip
_FLATGEOBUF = re.compile(rb"(?s)fgb\x03fgb.{4}\x00")  # at the zero, GDAL's readers of text stop looking
_MOST_UNPACKED = 256 << 20  # bytes of a gzipped file or a pipe, which is held whole


@dataclass(frozen=True)
class Features:
    """Shapes as they were given, with their columns and the CRS that came with them."""

    shapes: Sequence[Any]
    columns: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    crs: Any = None
    place: str = "regions"


def read_features(source: Any, layer: str | None = None) -> Features:
    """The features of anything that `Regions.of` takes."""
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source), layer)
    if isinstance(source, shapely.Geometry):
        return Features([source])
    if hasattr(source, "geometry") and hasattr(source, "crs"):
        return _read_frame(source)
    if _is_geojson(source) or hasattr(source, "__geo_interface__"):
        return _read_geojson(getattr(source, "__geo_interface__", source), "regions")
    if isinstance(source, Mapping):
        return replace(_read_list(list(source.values()), "regions"), columns={"name": list(source)})
    if isinstance(source, Iterable) and not isinstance(source, bytes):
        return _read_list(list(source), "regions")
    raise UsageError(
        f"regions cannot be made from a {type(source).__name__}. Give a path, GeoJSON, polygons or a GeoDataFrame."
    )


def _is_geojson(value: Any) -> bool:
    return isinstance(value, Mapping) and isinstance(value.get("type"), str) and value["type"] in _GEOJSON_TYPES


def _read_frame(frame: Any) -> Features:
    others = [column for column in getattr(frame, "columns", ()) if column != frame.geometry.name]
    columns = {
        str(column): frame[column].astype(object).where(frame[column].notna(), None).tolist() for column in others
    }
    if frame.index.name is not None or frame.index.dtype.kind not in "iu":
        columns.setdefault(str(frame.index.name or "name"), frame.index.tolist())
    return Features(list(frame.geometry), columns, frame.crs)


def _read_file(path: Path, layer: str | None) -> Features:
    place = printable(shown_path(path))
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        if place.lstrip().startswith("{"):
            raise UsageError("regions were given as JSON text. Give its path, or json.loads(text).")
        raise UsageError(f"{place} does not exist. Give the path of a file of polygons, such as GeoJSON.")
    if path.is_dir() and path.suffix.lower() == ".gdb":
        return _read_gis(str(path.absolute()), layer, place)
    from geodp.formats import folders, gis, listing, open_input, streams, zips  # which loads Arrow

    is_zip = path.is_file() and folders.is_folder(path)
    members = [entry for _, entry in listing.in_zip(path, path, PurePosixPath())] if is_zip else []
    inside = {member.path.relative_to(path).parts[0] for member in members}
    if len(inside) == 1 and re.fullmatch(r"(?i)[\w .-]+\.gdb", min(inside)) and len(members) > 1:
        return _read_gis(f"/vsizip/{{{path.absolute()}}}/{min(inside)}", layer, place)
    with (members[0].opener if len(members) == 1 else open_input)(path, place) as stream:
        if not zips.file_path(stream):
            if len(data := stream.read(_MOST_UNPACKED + 1)) > _MOST_UNPACKED:
                raise DataError(f"{place} unpacks to more than {_MOST_UNPACKED >> 20} MiB. If you trust it, unpack it.")
            stream = io.BufferedReader(cast("Any", io.BytesIO(data)))
        # The content decides, and never the name: GDAL would open whatever sources a file of its own formats names.
        head = streams.peek(stream)
        if head.startswith(_GEOPACKAGE_OR_SHAPEFILE):
            return _read_gis(gis.dataset(stream, place), layer, place)
        if _FLATGEOBUF.match(head):
            return _read_gis(stream.read(), layer, place)
        if head.startswith(b"PAR1"):
            return _read_parquet(stream, place)
        return _read_text(stream, re.search(rb"<(\w+:)?kml", head.replace(b"\0", b"")) is not None, layer, place)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_text(stream: BinaryIO, is_kml: bool, layer: str | None, place: str) -> Features:
    try:
        if is_kml:
            return _read_list(list(map(_kml_feature, _kml_marks(stream, layer, place))), place)
        document = json.load(stream)
        if isinstance(document, dict) and document.get("type") == "Topology":
            document = {**document, "type": "FeatureCollection", "features": [*_topojson(document, layer, place)]}
    except GeodpError:
        raise
    except (RecursionError, ValueError, expat.ExpatError, LookupError, TypeError, AttributeError) as error:
        line = f", line {error.lineno:,}" if isinstance(error, json.JSONDecodeError | expat.ExpatError) else ""
        raise DataError(
            f"{place}{line}: this is not {'valid KML' if is_kml else 'GeoJSON in UTF-8'}. Save the regions as "
            "GeoJSON, GeoPackage, Shapefile or GeoParquet."
        ) from None
    return _read_geojson(document, place)


def _kml_marks(stream: BinaryIO, layer: str | None, place: str) -> list[ElementTree.Element]:
    """The placemarks of one folder, since another may hold the same ground again. Prefixes need no declaration."""

    def refuse(*entity: object) -> None:
        raise DataError(f"{place}: the DOCTYPE defines entities, which geodp never expands. Remove it.")

    tree, parser = ElementTree.TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = lambda tag, attributes: tree.start(tag.rpartition(":")[2], attributes)
    parser.EndElementHandler = lambda tag: tree.end(tag.rpartition(":")[2])
    parser.CharacterDataHandler, parser.EntityDeclHandler = tree.data, refuse
    parser.ParseFile(stream)
    folders = [one for one in tree.close().iter() if one.find("Placemark//Polygon") is not None]
    names = distinct_names([folder.findtext("name") or "layer" for folder in folders])
    return folders[names.index(_choose_layer([(name, "Polygon") for name in names], layer, place))].findall("Placemark")


def _kml_feature(mark: ElementTree.Element) -> dict[str, Any]:
    values = {data.get("name"): data.findtext("value") for data in mark.iter("Data")}
    values |= {data.get("name"): data.text for data in mark.iter("SimpleData")}
    polygons = [
        [re.sub(r"\s*,\s*", ",", ring.text or "").split() for ring in polygon.iter("coordinates")]
        for polygon in mark.iter("Polygon")
    ]
    corners = [[[corner.split(",") for corner in ring] for ring in rings] for rings in polygons]
    return _feature(corners, {"Name": mark.findtext("name"), "description": mark.findtext("description"), **values})


def _topojson(topology: dict[str, Any], layer: str | None, place: str) -> Iterator[dict[str, Any]]:
    layers = {name: one.get("geometries", [one]) for name, one in topology["objects"].items()}
    names = [name for name, shapes in layers.items() if any("Polygon" in str(shape["type"]) for shape in shapes)]
    arcs = [np.array(arc, float)[:, :2] for arc in topology["arcs"]]
    if grid := topology.get("transform"):  # each corner is then a step from the last, in whole cells
        arcs = [arc.cumsum(axis=0) * grid["scale"] + grid["translate"] for arc in arcs]
    for shape in layers[_choose_layer([(name, "Polygon") for name in names], layer, place)]:
        polygons = {"Polygon": [shape.get("arcs")], "MultiPolygon": shape.get("arcs")}.get(shape["type"]) or []
        corners = [
            [np.vstack([arcs[~at][::-1] if at < 0 else arcs[at] for at in ring]) for ring in rings]
            for rings in polygons
        ]
        yield _feature(corners, {"id": shape.get("id"), **(shape.get("properties") or {})})


def _feature(polygons: list[Any], properties: dict[Any, Any]) -> dict[str, Any]:
    return {"geometry": {"type": "MultiPolygon", "coordinates": polygons}, "properties": properties}


def _read_geojson(document: Any, place: str) -> Features:
    if not _is_geojson(document):
        raise DataError(f"{place}: this is not GeoJSON. Give a FeatureCollection of polygons.")
    features = document.get("features") if document["type"] == "FeatureCollection" else [document]
    if not isinstance(features, list | tuple):
        raise DataError(f'{place}: the FeatureCollection has no list of "features". Export it again.')
    crs = document.get("crs")  # GeoJSON before RFC 7946 could name any CRS, and GIS programs still write it
    if isinstance(crs, Mapping) and isinstance(about := crs.get("properties"), Mapping):
        crs = about.get("name") or f"EPSG:{about.get('code')}"
    return replace(_read_list(features, place), crs=crs)


def _read_list(features: Sequence[Any], place: str) -> Features:
    shapes, records = [], []
    for number, feature in enumerate(features, 1):
        try:
            shape, record = _read_feature(feature)
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError, shapely.errors.ShapelyError):
            raise DataError(
                f"{place}, feature {number:,}: this is not a shape that can be read. Repair or remove it."
            ) from None
        shapes.append(shape)
        records.append(record)
    keys = dict.fromkeys(key for record in records for key in record)
    return Features(shapes, {str(key): [record.get(key) for record in records] for key in keys}, place=place)


def _read_feature(feature: Any) -> tuple[Any, dict[str, Any]]:
    if feature is None or isinstance(feature, shapely.Geometry):
        return feature, {}
    feature = getattr(feature, "__geo_interface__", feature)
    if "geometry" not in feature and feature["type"] != "Feature":
        return _read_geometry(feature), {}
    record = dict(feature.get("properties") or {})
    if "id" in feature:
        record.setdefault("id", feature["id"])
    return _read_geometry(feature.get("geometry")), record


def _read_geometry(geometry: Any) -> Any:
    """More forgiving than shapely's own reader: rings may be open, too short, or of mixed dimensions."""
    if geometry is None:
        return None
    if geometry["type"] == "GeometryCollection":
        return shapely.geometrycollections([_read_geometry(part) for part in geometry["geometries"]] or [None])
    if geometry["type"] == "Polygon":
        return _read_polygon(geometry["coordinates"])
    if geometry["type"] == "MultiPolygon":
        return shapely.MultiPolygon([_read_polygon(rings) for rings in geometry["coordinates"]])
    return None


def _read_polygon(rings: Sequence[Any]) -> Any:
    if not rings or len(rings[0]) < 3:
        return shapely.Polygon()
    shell, *holes = (np.array([corner[:2] for corner in ring], dtype=float) for ring in rings if len(ring) >= 3)
    if not all(np.isfinite(ring).all() for ring in (shell, *holes)):
        raise ValueError("a corner is not a number")
    return shapely.Polygon(shell, holes)


def _read_gis(data: str | bytes, layer: str | None, place: str) -> Features:
    pyogrio = import_extra("pyogrio", "gis", f"Reading {place}")
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # bytes have no name to GDAL's taste
            layer = _choose_layer(pyogrio.list_layers(data), layer, place)
            about, _, shapes, fields = pyogrio.raw.read(data, layer=layer, force_2d=True, datetime_as_string=True)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, UnicodeDecodeError):
        raise DataError(f"{place} is cut short or damaged. Copy or export it again.") from None
    columns = {str(name): values.tolist() for name, values in zip(about["fields"], fields, strict=True)}
    return Features(list(shapely.from_wkb(shapes, on_invalid="fix")), columns, about["crs"], place)


def _choose_layer(layers: Sequence[tuple[str, str | None]], layer: str | None, place: str) -> str:
    names = [name for name, kind in layers if kind and not any(word in kind for word in ("Point", "LineString"))]
    if not names:
        raise DataError(f"{place} has no layer of polygons. Regions are polygons.")
    if layer in names or (layer is None and len(names) == 1):
        return layer or names[0]
    raise UsageError(
        f"{place} has these layers of polygons: {printable(', '.join(names))}. "
        "Save the one you want as a file of its own, or name it: Regions.of(..., layer=...)."
    )


def _read_parquet(stream: BinaryIO, place: str) -> Features:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from geodp.formats.parquet import decode_geometry

    try:
        with pq.ParquetFile(stream) as file:
            about = json.loads(file.metadata.metadata[b"geo"])
            column, table = about["primary_column"], file.read()
        encoding = about["columns"][column].get("encoding", "wkb").lower()
        cells = decode_geometry(table[column].combine_chunks(), encoding)
        shapes = shapely.from_wkb(cells.to_pylist(), on_invalid="fix") if isinstance(cells, pa.Array) else cells
    except (pa.ArrowException, OSError, AttributeError, KeyError, TypeError, ValueError, shapely.errors.ShapelyError):
        raise DataError(f"{place}: this is not GeoParquet with polygons. Export it again, or as GeoJSON.") from None
    columns = {name: table[name].to_pylist() for name in table.column_names if name not in about["columns"]}
    crs = about["columns"][column].get("crs")
    return Features(list(shapes), columns, json.dumps(crs) if isinstance(crs, dict) else crs, place)


def _as_text(value: Any) -> str:
    """A cell as a name, or "" where it is missing."""
    if value is None or isinstance(value, dict | list):
        return ""
    if isinstance(value, float):
        return "" if value != value else f"{value:.15g}"
    return str(value).strip().encode("utf-8", "replace").decode()


def pick_names(columns: Mapping[str, Sequence[Any]], name: str | None, place: str) -> Sequence[Any] | None:
    """The column asked for by `name`, or else the one most likely to hold names, or None."""
    lowered = {column.lower(): column for column in reversed(list(columns))}
    if name is not None:
        found = name if name in columns else lowered.get(name.lower())
        if found is None:
            choice = f"Choose one of: {', '.join(columns)}." if columns else "They have no columns: leave it out."
            raise UsageError(printable(f'{place}: the regions have no column "{name}" to name them by. {choice}'))
        return columns[found]
    filled = {column: values for column, values in columns.items() if any(map(_as_text, values))}
    for usual in _NAME_COLUMNS:
        if lowered.get(usual) in filled:
            return filled[lowered[usual]]
    return filled[max(filled, key=lambda column: _name_score(column, filled[column]))] if filled else None


def _name_score(column: str, values: Sequence[Any]) -> tuple[bool, int, bool]:
    """Prefer a column that is called a name and mostly distinct, then more distinct values, then text."""
    distinct = len(set(map(_as_text, values)))
    is_called_name = "name" in column.lower() and 2 * distinct > len(values)
    return is_called_name, distinct, any(isinstance(value, str) for value in values)


def distinct_names(values: Sequence[Any]) -> list[str]:
    """Give every region a name of its own.

    >>> distinct_names(["Park", None, "Park", 7.0])
    ['Park', 'region 2', 'Park (2)', '7']
    """
    wanted = [_as_text(value) or f"region {number}" for number, value in enumerate(values, 1)]
    taken, numbers, names = set(wanted), {OUTSIDE: count(2)}, []
    for base in wanted:
        choices = (f"{base} ({number})" for number in numbers.get(base, ()))
        names.append(next((name for name in choices if name not in taken), base))
        numbers.setdefault(base, count(2))
    return names
