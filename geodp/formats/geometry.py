"""Geometry columns as one row to a vertex, and back, for GeoParquet, GeoPackage and Shapefile."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray

from geodp.errors import DataError
from geodp.formats import limits
from geodp.formats.cells import cell_text, is_text, plain, to_flags, to_floats
from geodp.formats.features import WGS84, geometry_of
from geodp.formats.model import Chunk, Geometry, Source, Target, unique_name
from geodp.formats.odd_rows import checked_chunk
from geodp.formats.tracks import POLYGON, ROUTE, STRUCTURE, TRACK, WAYPOINT
from geodp.formats.zips import check_row_bytes

_TYPE = shapely.GeometryType


def read_vertices(source: Source, parts: Iterable[tuple[pa.RecordBatch, Any]], crs: str | None, lines: bool) -> None:
    """Fill a source, whose schema so far is that of the attributes, from batches of those with their geometry.

    That is WKB, x/y structs, or Shapely objects. `crs` is from `stated_crs`. `lines` says whether any feature may have
    more than one vertex.
    """
    types = dict.fromkeys(("lat", "lon") if crs in (None, WGS84) else "yx", pa.float64()) | (STRUCTURE if lines else {})
    names: list[Any] = [unique_name(column, source.schema.names) for column in types]
    source.schema = pa.schema([*source.schema, *zip(names, types.values(), strict=True)])
    source.geometry = replace(Geometry(*names), crs=None if crs == WGS84 else crs, crs_unknown=crs is None)
    source.unit = "feature"

    def chunks() -> Iterator[Chunk]:
        first = 1
        for rows, shapes in parts:
            if isinstance(shapes, pa.StructArray):  # GeoArrow's points, which are two columns already
                source.omitted |= {"heights"} if shapes.type.num_fields > 2 else set()
                points = [pa.array(to_floats(pc.struct_field(shapes, axis)), from_pandas=True) for axis in "yx"]
                batch = pa.record_batch([*rows.columns, *points], schema=source.schema)
                yield checked_chunk(batch, range(first, first + len(shapes)))
            else:
                yield from _vertex_chunks(source, rows, _shapely(shapes, source, first), first, lines)
            first += len(shapes)

    source.chunks = chunks()


def _shapely(shapes: Any, source: Source, first: int) -> NDArray[Any]:
    if isinstance(shapes, np.ndarray):
        return shapes
    parsed = _from_wkb(shapes, source.name)
    if len(bad := np.flatnonzero(shapely.is_missing(parsed) & to_flags(shapes.is_valid()))):
        raise DataError(f"{source.at(first + bad[0])}: the geometry is damaged or not WKB. Repair or remove it.")
    return parsed


def _from_wkb(wkb: pa.Array, name: str) -> NDArray[Any]:
    """Shapely objects, with None for what is null or damaged."""
    try:
        with np.errstate(invalid="ignore"):
            return np.asarray(shapely.from_wkb(wkb.to_numpy(zero_copy_only=False), on_invalid="ignore"))
    except NotImplementedError:
        raise DataError(f"{name} holds curves. Turn them into plain lines first.") from None


def only_points(wkb: pa.Array, name: str) -> bool:
    """Whether every geometry in a WKB column is a single point, with or without a height."""
    return bool((shapely.get_type_id(_from_wkb(plain(wkb).drop_null(), name)) == _TYPE.POINT).all())


def _vertex_chunks(source: Source, rows: pa.RecordBatch, shapes: Any, first: int, lines: bool) -> Iterator[Chunk]:
    # A feature without a vertex still gives a row, so a point stands in for it and loses its position.
    is_empty = (shapely.get_num_coordinates(shapes) == 0) & (shapely.get_type_id(shapes) != _TYPE.POLYGON)
    parts, feature = np.where(is_empty, shapely.points([(0, 0)]), shapes), np.arange(len(shapes))
    while ((kinds := shapely.get_type_id(parts)) >= _TYPE.MULTIPOINT).any():
        parts, inner = shapely.get_parts(parts, return_index=True)
        feature = feature[inner]
    if len(polygons := np.unique(feature[kinds == _TYPE.POLYGON])):
        source.reject(first + polygons[0], POLYGON, "polygons", len(polygons))
        parts[np.isin(feature, polygons)] = None
    if shapely.has_z(parts).any():
        source.omitted.add("heights")
    xy, part = shapely.get_coordinates(parts, return_index=True)
    owner = feature[part]
    xy[is_empty[owner]] = np.nan
    if not lines and len(owner) + len(polygons) > len(shapes):
        raise DataError(f"{source.name} says that it holds only points, and holds lines too. Save it again.")
    own = [pa.array(xy[:, axis], from_pandas=True) for axis in (1, 0)]
    if lines:
        kind = pc.if_else(kinds[part] == _TYPE.POINT, WAYPOINT, TRACK)
        own += [kind, owner + first, part - np.searchsorted(feature, owner) + 1]
    # A feature's attributes are repeated at each of its vertices.
    step, unpacked = int(np.clip(limits.CHUNK_BYTES // (_longest_row(rows) if lines else 1), 1, limits.CHUNK_ROWS)), 0
    for at in (slice(start, start + step) for start in range(0, len(owner), step)):
        columns = [column.take(owner[at]) for column in rows.columns]
        unpacked += sum(column.get_total_buffer_size() for column in columns)
        check_row_bytes(source.name, min(at.stop, len(owner)), unpacked, rows.nbytes + xy.nbytes)
        batch = pa.record_batch([*columns, *(values[at] for values in own)], schema=source.schema)
        yield checked_chunk(batch, (owner[at] + first).tolist())


def longest(cells: pa.Array) -> int:
    """The bytes in the longest text."""
    return int(pc.max(pc.binary_length(cells)).as_py() or 0)


def _longest_row(rows: pa.RecordBatch) -> int:
    """About the bytes in the longest row."""
    texts = [column for column in rows.columns if is_text(column.type) or column.type == pa.binary()]
    return int(1 + rows.nbytes // max(len(rows), 1) + sum(map(longest, texts)))


class WkbFeatures:
    """Vertex rows as features: batches of `schema`, whose last column is WKB.

    Lines are put together if the first rows show that nothing but the position changes along one. Otherwise, as for
    a track with a time at each point, every row is a point, and keeps its track and segment as columns.
    """

    def __init__(self, target: Target, batches: Iterable[pa.RecordBatch], *, one_type: bool = False) -> None:
        self.geometry, self._one_type = geometry_of(target), one_type
        self.lost: set[str] = set()  # columns that change along a line, of which only the first value is written
        self.kinds: set[str] = set()  # of the features of several rows that the first batch makes
        first = list(islice(rest := filter(len, batches), 1))
        self._batches = chain(first, rest)
        names = [name for name in target.schema.names if name not in (self.geometry.lat, self.geometry.lon)]
        self._attributes = [name for name in names if name not in self.geometry.structure]
        for rows in first if self.geometry.track else ():
            if not (starts := self._starts(rows)).all() and not self._varying(rows, starts):
                placed = ~np.isnan(to_floats(rows[self.geometry.lat]))
                kinds = {"line" if line else "points" for line in np.unique(self._is_line(rows)[placed])}
                self.kinds = set() if one_type and len(kinds) > 1 else kinds
        self._attributes = self._attributes if self.kinds else names
        shape = pa.field(unique_name("geometry", self._attributes), pa.binary())
        self.schema = pa.schema([*map(target.schema.field, self._attributes), shape])

    def _varying(self, rows: pa.RecordBatch, starts: NDArray[np.bool_]) -> set[str]:
        return {name for name in self._attributes if (_changes(rows[name]) & ~starts).any()}

    def _starts(self, rows: pa.RecordBatch) -> NDArray[np.bool_]:
        starts = _changes(rows[self.geometry.track]) | ~to_flags(rows[self.geometry.track].is_valid())
        return starts | _changes(rows[self.geometry.kind]) if self.geometry.kind else starts

    def _is_line(self, rows: pa.RecordBatch) -> NDArray[np.bool_]:
        if self.geometry.kind is None:
            return np.ones(len(rows), np.bool_)
        return to_flags(pc.is_in(plain(rows[self.geometry.kind]), pa.array([TRACK, ROUTE])))

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        if not self.kinds:
            for rows in self._batches:
                shapes = _point_wkb(to_floats(rows[self.geometry.lon]), to_floats(rows[self.geometry.lat]))
                yield pa.RecordBatch.from_arrays([*map(rows.column, self._attributes), shapes], schema=self.schema)
            return
        waiting: list[pa.RecordBatch] = []  # the last feature so far, which may go on
        for rows in self._batches:
            last = int(np.flatnonzero(self._starts(rows))[-1])
            if last:
                yield self._joined(pa.concat_batches([*waiting, rows.slice(0, last)]))
                waiting = []
            waiting.append(rows.slice(last))
        yield self._joined(pa.concat_batches(waiting))

    def _joined(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        starts = self._starts(rows)
        self.lost |= self._varying(rows, starts)
        breaks = _changes(rows[self.geometry.segment]) if self.geometry.segment else starts
        xy = np.column_stack([to_floats(rows[self.geometry.lon]), to_floats(rows[self.geometry.lat])])
        firsts, is_line = np.flatnonzero(starts), self._is_line(rows)
        spans = pairwise([*firsts.tolist(), len(rows)])
        shapes = [shapely.to_wkb(_shape(xy[a:b], breaks[a:b], is_line[a], self._one_type)) for a, b in spans]
        columns = [rows[name].take(firsts) for name in self._attributes]
        return pa.RecordBatch.from_arrays([*columns, pa.array(shapes, pa.binary())], schema=self.schema)


def _changes(column: pa.Array) -> NDArray[np.bool_]:
    """Whether each cell differs from the one before it. The first does."""
    column = plain(column)
    if not (pa.types.is_integer(column.type) or pa.types.is_timestamp(column.type)):
        column = cell_text(column)  # so that NaN equals NaN, and lists can be compared
    valid = to_flags(column.is_valid())
    differs = to_flags(pc.not_equal(column[1:], column[:-1])) | (valid[1:] != valid[:-1])
    return np.concatenate([[True], differs])


def _point_wkb(x: NDArray[np.float64], y: NDArray[np.float64]) -> pa.Array:
    """A WKB point is a fixed start and two doubles. Making a Shapely object of each would double a run's time."""
    start = shapely.Point(0, 0).wkb[:-16]
    doubles = [pa.array(values, from_pandas=True).view(pa.binary(8)).cast(pa.binary()) for values in (x, y)]
    return pc.binary_join_element_wise(start, *doubles, b"")


def _shape(xy: NDArray[np.float64], breaks: NDArray[np.bool_], is_line: bool, multi: bool) -> Any:
    placed = ~np.isnan(xy).any(axis=1)
    if not placed.any():
        return None
    if not is_line:
        return shapely.Point(xy[placed][0]) if placed.sum() == 1 and not multi else shapely.MultiPoint(xy[placed])
    parts = np.split(xy[placed], np.flatnonzero(np.diff(np.cumsum(breaks)[placed])) + 1)
    lines = [shapely.LineString(part if len(part) > 1 else part.repeat(2, axis=0)) for part in parts]
    return lines[0] if len(lines) == 1 else shapely.MultiLineString(lines)
