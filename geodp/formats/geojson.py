"""GeoJSON and its sequences: points and lines, as a table with a row for each vertex and a column for each property."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import Any, BinaryIO

import pyarrow as pa

from geodp.errors import DataError
from geodp.formats.features import WGS84, Feature, Vertex, features, geometry_of, property_names, stated_crs
from geodp.formats.json_search import RecordSearch
from geodp.formats.jsonwalk import Item
from geodp.formats.limits import MIB
from geodp.formats.model import Chunk, Geometry, Source, Target, unique_name
from geodp.formats.objects import json_dumps
from geodp.formats.records import RECORD_ROWS, Record, find_fields, json_text, packed, record_chunks, write_array
from geodp.formats.tracks import ELEVATION, POLYGON, STRUCTURE, TRACK, WAYPOINT, reading, to_number

_GEOMETRY = re.compile("(Multi)?(Point|LineString|Polygon)|GeometryCollection")
_WGS84_NAMES = ("CRS84", ":4326", "/4326", ":4979")  # how they end. GeoJSON has x first, whatever EPSG says.
_MEMBERS = frozenset({"type", "geometry", "properties", "coordinates", "geometries", "crs"})
_LEFT = {"bbox": "bounds", "id": "feature ids"}
_PER_VERTEX = "coordinateProperties"  # where togeojson and others keep the times and sensors of a line
_VERTEX_LISTS = ("coordTimes", "heartRates", "times", "timestamps")  # beside coordinateProperties, from older tools
_MAX_REPEATED = 64 * MIB  # of one property's text in a chunk, where a line repeats it for every vertex

_Position = tuple[float | None, float | None, float | None]  # y, x and the height
_Part = tuple[str, list[_Position]]  # a kind, and its vertices
_NOWHERE = (None, None, None)
_OWN = (*STRUCTURE, "lat", "lon", ELEVATION)  # what follows the line and the properties in a vertex's record


class _GeometryError(Exception):
    """The problem with its fix, and the reason to count the feature under."""


def is_geojson(item: Any) -> bool:
    """Whether a record is a feature or a bare geometry."""
    if not isinstance(item, dict):
        return False
    is_geometry = _GEOMETRY.fullmatch(str(item.get("type"))) and item.keys() <= _MEMBERS | _LEFT.keys()
    return item.get("type") == "Feature" or item.keys() >= {"geometry", "properties"} or bool(is_geometry)


def read_items(items: Iterator[Item], again: Callable[[], Iterator[Item]] | None, search: RecordSearch) -> None:
    """Read features, twice if `again` can start anew, to find all properties. Otherwise the first rows have to tell."""
    source, reader = search.source, _FeatureReader(search)
    rest = reader.records(items)
    ahead = [] if again else list(islice(rest, RECORD_ROWS))
    fields = find_fields(source.name, ahead or rest, {})
    taken = [field.name for field in fields]
    wanted = {own: own for own in STRUCTURE if reader.has_structure or len(ahead) == RECORD_ROWS}  # a line may yet come
    is_taken = any(name.casefold() in ("lat", "lon") for name in taken)
    wanted |= {"lat": "latitude", "lon": "longitude"} if is_taken else {"lat": "lat", "lon": "lon"}
    wanted |= {ELEVATION: ELEVATION} if source.options.elevation and reader.has_heights else {}
    names: dict[str, Any] = {own: unique_name(name, taken) for own, name in wanted.items()}
    source.schema = pa.schema([*fields, *((name, STRUCTURE.get(own, pa.float64())) for own, name in names.items())])
    source.geometry = Geometry(**names, crs=reader.systems.setdefault("", next(iter(reader.systems.values()), None)))
    source.format = "geojsonl" if source.format == "geojsonl" else "geojson"

    def chunks() -> Iterator[Chunk]:
        whole = reader.records(again()) if again else chain(ahead, rest)
        yield from record_chunks(source, whole, [2 + _OWN.index(own) for own in names])
        source.omitted.update([ELEVATION] if reader.has_heights and ELEVATION not in names else [])

    source.chunks = chunks()


class _FeatureReader:
    """Makes a record of each vertex, and notes what the features so far have had."""

    def __init__(self, search: RecordSearch) -> None:
        self.search, self.source = search, search.source
        self.has_structure = self.has_heights = False
        self.systems: dict[str, str | None] = {}  # each spelling of the "crs" member of 2008, and the CRS that it means

    def records(self, items: Iterable[Item]) -> Iterator[Record]:
        line, track, last_trip = 1, 0, 0
        for line, item in items:
            try:
                geometry, properties = _split(item, self.source)
                parts = [part for part in _parts(geometry) if part[1]] or [(WAYPOINT, [_NOWHERE])]
            except _GeometryError as error:
                self.source.reject(line, *error.args)
                continue
            self._note_crs(line, item.get("crs"), geometry and geometry.get("crs"))
            trip, size = self.search.trips, sum(len(positions) for _, positions in parts)
            shared, varying = _spread(self.search.ids | properties if trip else properties, size, self.source)
            self.has_structure |= len(parts) > 1 or parts[0][0] != WAYPOINT or trip > 0
            index, seams = 0, _seams(parts)
            segment, previous = (1, TRACK) if trip and trip == last_trip else (0, None)
            for kind, positions in parts:
                goes_on = index in seams or (trip and kind == WAYPOINT)  # a trip's points make one line
                kind, last_trip = TRACK if trip else kind, trip
                track, segment = (track, segment + (not goes_on)) if kind == previous else (track + 1, 1)
                previous = kind
                for y, x, z in positions:
                    self.has_heights |= z is not None
                    if index not in seams:
                        values = shared | {key: cells[index] for key, cells in varying.items()} if varying else shared
                        yield line, values, kind, track, segment, y, x, z if z is None or math.isfinite(z) else None
                    index += 1
        self._note_crs(line)

    def _note_crs(self, line: int, *members: Any) -> None:
        for member in filter(None, (self.search.crs(), *members)):
            details = member.get("properties") if isinstance(member, dict) else {"name": member}
            text = str(details.get("name") or f"EPSG:{details.get('code')}") if isinstance(details, dict) else "?"
            if text not in self.systems:
                crs = WGS84 if text.upper().endswith(_WGS84_NAMES) else stated_crs(text, self.source.at(line))
                self.systems[text] = None if crs == WGS84 else crs
            if len(set(self.systems.values())) > 1:
                raise DataError(
                    f'{self.source.at(line)}: a "crs" differs from that before it. Put one "crs" at the top.'
                )


def _seams(parts: list[_Part]) -> set[int]:
    """The vertices that are no positions, but were put in to cut a line at the antimeridian."""
    seams, index = set(), 0
    for (_, before), (_, after) in pairwise(parts):
        index += len(before)
        (y, x, _), (next_y, next_x, _) = before[-1], after[0]
        if len(before) > 1 < len(after) and y == next_y and {x, next_x} == {-180, 180}:
            seams |= {index - 1, index}
    return seams


def _split(item: Any, source: Source) -> tuple[Any, dict[str, Any]]:
    if not isinstance(item, dict):
        raise _GeometryError("this is not a GeoJSON feature. Repair it")
    if not _MEMBERS.issuperset(item):
        source.omitted.update(_LEFT.get(key, "other members") for key in item.keys() - _MEMBERS)
    if "geometry" not in item and item.get("type") != "Feature":
        return item, {}
    properties = item.get("properties") or {}
    if not isinstance(properties, dict):
        raise _GeometryError("the properties are not a JSON object. Repair them")
    return item.get("geometry") or None, properties


def _parts(geometry: Any) -> list[_Part]:
    if geometry is None:
        return []
    kind = str(geometry.get("type")).lower() if isinstance(geometry, dict) else ""
    if kind == "point":
        return [(WAYPOINT, [_position(geometry.get("coordinates"))])]
    if kind == "multipoint":
        return [(WAYPOINT, [_position(point)]) for point in _list(geometry.get("coordinates"))]
    if kind in ("linestring", "multilinestring"):
        lines = _list(geometry.get("coordinates")) if kind.startswith("multi") else [geometry.get("coordinates")]
        return [(TRACK, list(map(_position, _list(line)))) for line in lines]
    if kind == "geometrycollection":
        return [part for member in _list(geometry.get("geometries")) for part in _parts(member)]
    if kind in ("polygon", "multipolygon"):
        raise _GeometryError(POLYGON, "polygons")
    raise _GeometryError("this is not a GeoJSON point or line. Repair it")


def _position(point: Any) -> _Position:
    numbers = _list(point) or [None, None]
    try:
        y, x, z = to_number(numbers[1]), to_number(numbers[0]), reading(numbers[2]) if len(numbers) > 2 else None
    except (ValueError, IndexError):
        raise _GeometryError("a position is not a pair of numbers. Repair it") from None
    return (None, None, z) if math.isnan(y) or math.isnan(x) else (y, x, z)


def _list(value: Any) -> list[Any]:
    if value is not None and not isinstance(value, list):
        raise _GeometryError("the coordinates are not nested as the geometry's type needs. Repair them")
    return value or []


def _spread(properties: dict[str, Any], size: int, source: Source) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """Tell the properties that all `size` vertices share from those that list a value for each."""
    if size == 1:
        return {key: packed(value) for key, value in properties.items()}, {}
    shared, varying = dict(properties), {}
    for key in _VERTEX_LISTS:
        if values := _for_each_vertex(shared.get(key), size):
            varying[key] = values
            del shared[key]
    if isinstance(shared.get(_PER_VERTEX), dict):
        for key, listed in shared.pop(_PER_VERTEX).items():
            if values := _for_each_vertex(listed, size):
                varying[unique_name(key, [*shared, *varying])] = values
            else:
                source.omitted.add("coordinate properties that do not match their line")
    longest = _MAX_REPEATED // min(size, RECORD_ROWS)
    short = {key: packed(value) for key, value in shared.items() if len(json_dumps(value)) <= longest}
    source.omitted.update(["properties too long to repeat along their line"] if len(short) < len(shared) else [])
    return short, varying


def _for_each_vertex(values: Any, size: int) -> list[Any] | None:
    if not isinstance(values, list):
        return None
    if len(values) != size and all(isinstance(part, list) for part in values):
        values = list(chain.from_iterable(values))
    return values if len(values) == size else None


def write(stream: BinaryIO, target: Target, batches: Iterable[pa.RecordBatch]) -> None:
    """Write a FeatureCollection, with the other columns as properties."""
    head = f'{{"type":"FeatureCollection",{_crs_member(geometry_of(target).crs)}"features":'
    write_array(stream, _feature_texts(target, batches), head, "}")


def _feature_texts(target: Target, batches: Iterable[pa.RecordBatch]) -> Iterator[str]:
    names = property_names(target)
    keys = [json.dumps(name, ensure_ascii=False) + ":" for name in names]

    def cells(rows: pa.RecordBatch) -> list[list[str]]:
        return [json_text(rows[name], target.schema.field(name), target.fixed.get(name)) for name in names]

    for feature in features(target, batches, cells):
        if feature.is_line and geometry_of(target).crs is None:
            feature = feature._replace(parts=[piece for part in feature.parts for piece in _cut(part)])
        yield f'{{"type":"Feature","geometry":{_geometry(feature)},"properties":{{{_properties(feature, keys)}}}}}'


def _cut(line: list[Vertex]) -> Iterator[list[Vertex]]:
    """A line in pieces that end at the antimeridian, as RFC 7946 asks. Otherwise maps draw it round the world."""
    piece = line[:1]
    for a, b in pairwise(line):
        if abs(step := float(str(b.x)) - float(str(a.x))) > 180:
            edge = -math.copysign(180, step)
            share = (edge - float(str(a.x))) / (step + 2 * edge or 1)
            y = f"{float(str(a.y)) * (1 - share) + float(str(b.y)) * share:.{len(str(a.y).partition('.')[2])}f}"
            yield [*piece, a._replace(x=f"{edge:.0f}", y=y)]
            piece = [b._replace(x=f"{-edge:.0f}", y=y)]
        piece.append(b)
    yield piece


def _crs_member(crs: str | None) -> str:
    if crs is None:
        return ""
    from pyproj import CRS

    authority = CRS(crs).to_authority(min_confidence=100)
    name = "urn:ogc:def:crs:{}::{}".format(*authority) if authority else CRS(crs).to_wkt()
    return f'"crs":{json.dumps({"type": "name", "properties": {"name": name}})},'


def _geometry(feature: Feature) -> str:
    if not feature.parts:
        return "null"
    kind = ("Multi" if len(feature.parts) > 1 else "") + ("LineString" if feature.is_line else "Point")
    positions = [f"[{vertex.position()}]" for part in feature.parts for vertex in part]
    return f'{{"type":"{kind}","coordinates":{_nested(feature, positions)}}}'


def _properties(feature: Feature, keys: list[str]) -> str:
    if not feature.is_line and len(feature.parts) < 2:
        return ",".join([f"{key}{cell}" for key, cell in zip(keys, feature.first.cells, strict=True)])
    shared, varying = [], []
    for index, key in enumerate(keys):
        values = feature.column(index)
        if len(set(values)) == 1:
            shared.append(f"{key}{values[0]}")
        else:
            varying.append(key + _nested(feature, values))
    return ",".join([*shared, f'"{_PER_VERTEX}":{{{",".join(varying)}}}'] if varying else shared)


def _nested(feature: Feature, texts: Iterable[str | None]) -> str:
    """Arrange one text for each vertex in the shape of the feature's coordinates."""
    rest = map(str, texts)
    parts = [f"[{','.join([next(rest) for _ in part])}]" if feature.is_line else next(rest) for part in feature.parts]
    return parts[0] if len(parts) == 1 else f"[{','.join(parts)}]"


def write_sequence(stream: BinaryIO, target: Target, batches: Iterable[pa.RecordBatch]) -> None:
    """Write one feature to a line. The record separators of RFC 8142 are read, and not written."""
    stream.writelines(f"{text}\n".encode() for text in _feature_texts(target, batches))
