"""Rows back to points and lines, and what else the formats that have a geometry share."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, groupby, islice
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from geodp.errors import DataError
from geodp.formats.cells import fixed_text
from geodp.formats.model import Geometry, Target
from geodp.formats.tracks import ROUTE, TRACK, WAYPOINT

# Other readers refuse a geometry much larger than this, and a writer holds one in memory.
MAX_FEATURE_POINTS = 100_000

WGS84 = "EPSG:4326"
_WGS84_CODES = (WGS84, "OGC:CRS84")
_XML_ESCAPES = dict.fromkeys({*range(32), 0xFFFE, 0xFFFF} - {9, 10}, "\ufffd")
_XML_ESCAPES |= str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\r": "&#13;"})
_HEIGHT_DECIMALS = 7
_SLICE = 8192  # rows turned into Python objects at a time

Cells = Callable[[pa.RecordBatch], Sequence[Sequence[str | None]]]  # the text that a writer wants in each vertex


class Vertex(NamedTuple):
    feature: tuple[str, object]  # the kind and the track
    segment: object
    x: str | None  # None without a position
    y: str | None
    z: str | None
    cells: tuple[str | None, ...]

    def position(self, separator: str = ",") -> str:
        return f"{self.x}{separator}{self.y}{separator}{self.z}" if self.z else f"{self.x}{separator}{self.y}"


class Feature(NamedTuple):
    """Points (one to a part) or lines (two or more to a part). Without a position there are no parts."""

    is_line: bool
    parts: list[list[Vertex]]
    first: Vertex

    def column(self, index: int) -> list[str | None]:
        return [vertex.cells[index] for part in self.parts for vertex in part] or [self.first.cells[index]]


def stated_crs(crs: Any, name: str) -> str | None:
    """A file's CRS as a code if it has one, or else as WKT. None where the file leaves it open."""
    if isinstance(crs, dict) and {"authority", "code"} <= set(crs.get("id", ())):
        code = f"{crs['id']['authority']}:{crs['id']['code']}"
        crs = code if code in _WGS84_CODES else crs
    if crs is None or crs in _WGS84_CODES:  # the usual cases, without loading PROJ
        return crs and WGS84
    import pyproj

    try:
        parsed = pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError:
        raise DataError(f"{name}: the coordinate system is not one that PROJ knows. Save it in another.") from None
    if re.fullmatch(r"(?i)undefined.(geographic.|cartesian.)?SRS", parsed.name.removeprefix("GCS_")):
        return None  # GeoPackage's entries for "not known"
    if parsed.equals(WGS84, ignore_axis_order=True):
        return WGS84
    return ":".join(authority) if (authority := parsed.to_authority(min_confidence=100)) else str(parsed.to_wkt())


def geometry_of(target: Target) -> Geometry:
    assert target.geometry is not None, "the caller gives a geometry to every format that needs one"
    return target.geometry


def property_names(target: Target) -> list[str]:
    """The columns that are not part of the geometry. A user who tells the tracks apart is still a property."""
    geometry = geometry_of(target)
    own = {geometry.lat, geometry.lon, geometry.elevation, *geometry.structure} - {target.user}
    return [name for name in target.schema.names if name not in own]


def features(target: Target, batches: Iterable[pa.RecordBatch], cells: Cells) -> Iterator[Feature]:
    """Group rows into features."""
    for (kind, _), run in groupby(_vertices(target, batches, cells), attrgetter("feature")):
        while piece := list(islice(run, MAX_FEATURE_POINTS)):
            located = [vertex for vertex in piece if vertex.x is not None]
            if kind == WAYPOINT or not located:
                yield Feature(False, [[vertex] for vertex in located], piece[0])
            else:
                yield from _lines([list(part) for _, part in groupby(located, attrgetter("segment"))])


def xml_text(text: str | None) -> str | None:
    """Escape text for an element or an attribute. Characters that XML cannot hold become U+FFFD."""
    return text and text.translate(_XML_ESCAPES)


def structure(geometry: Geometry, rows: pa.RecordBatch) -> tuple[list[str], list[object], list[object]]:
    """Each row's kind, track and segment, made up where they are no columns."""
    usuals = [(geometry.kind, TRACK if geometry.track else WAYPOINT), (geometry.track, 0), (geometry.segment, 1)]
    kinds, tracks, segments = (rows[name].to_pylist() if name else [usual] * len(rows) for name, usual in usuals)
    return [kind if kind in (TRACK, ROUTE) else WAYPOINT for kind in kinds], tracks, segments


def coordinates(target: Target, rows: pa.RecordBatch) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Each row's x, y and height in fixed notation. x is null where the position is missing."""
    geometry = geometry_of(target)
    x, y = (fixed_text(rows[name], target.fixed[name]) for name in (geometry.lon, geometry.lat))
    z = fixed_text(rows[geometry.elevation] if geometry.elevation else pa.nulls(len(rows)), _HEIGHT_DECIMALS)
    return pc.if_else(y.is_valid(), x, None), y, pc.replace_substring_regex(z, r"\.?0+$", "")


def _vertices(target: Target, batches: Iterable[pa.RecordBatch], cells: Cells) -> Iterator[Vertex]:
    geometry, numbers = geometry_of(target), count()
    for rows in (batch.slice(start, _SLICE) for batch in batches for start in range(0, len(batch), _SLICE)):
        kinds, tracks, segments = structure(geometry, rows)
        if not geometry.track:
            tracks = [next(numbers) if kind == WAYPOINT else 0 for kind in kinds]
        x, y, z = (text.to_pylist() for text in coordinates(target, rows))
        values = zip(*columns, strict=True) if (columns := cells(rows)) else [()] * len(rows)
        yield from map(Vertex, zip(kinds, tracks, strict=True), segments, x, y, z, values)


def _lines(parts: list[list[Vertex]]) -> Iterator[Feature]:
    """A part of one point is no line. It becomes a point, in its place among the others."""
    for is_line, run in groupby(parts, lambda part: len(part) > 1):
        together = list(run)
        for group in [together] if is_line else [[part] for part in together]:
            yield Feature(is_line, group, group[0][0])
