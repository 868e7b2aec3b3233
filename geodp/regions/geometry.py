"""Turn any polygon into a valid one in WGS 84 degrees, cut at the antimeridian."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyproj
import shapely
from numpy.typing import NDArray

from geodp.crs import own_name, system_of, to_wgs84
from geodp.errors import DataError, UsageError
from geodp.noise.geodesy import call_pyproj, step, wrap

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Shapes = NDArray[np.object_]

_EQUAL_AREA = partial(call_pyproj, pyproj.Proj("+proj=cea +ellps=WGS84 +over"))
_POLYGONAL = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)
_SHORT_EDGE_M = 1000.0  # an edge this short bends by centimetres between one CRS and another


def clean(shapes: Shapes, crs: Any, place: str) -> Shapes:
    """Copies of `shapes` that are valid, flat and in WGS 84. One with no area becomes empty."""
    crs = json.dumps(crs) if isinstance(crs, dict) else crs  # pyproj reads both, and only text can be cached
    shapes = np.array(shapely.force_2d(shapes), dtype=object)
    for index in np.flatnonzero(~np.isin(shapely.get_type_id(shapes), _POLYGONAL)):
        shapes[index] = shapely.MultiPolygon(list(polygons_of(shapes[index])[1]))
    if not np.isfinite(shapely.get_coordinates(shapes)).all():
        raise DataError(f"{place}: a region has a corner that is not a number. Repair or remove that region.")
    try:
        shapes = _to_wgs84(shapes, crs)
    except UsageError as error:
        raise UsageError(f"{place}: {error.args[0]}") from None
    lon, lat = shapely.get_coordinates(shapes).T
    if not (np.all(np.abs(lat) <= 90 + 1e-6) and np.all(np.abs(lon) <= 540)):
        raise DataError(
            f"{place}: the regions do not lie on the Earth in {'degrees' if crs is None else 'their CRS'}, with x "
            "(longitude) first. Save them with their CRS, or give it with --regions-crs or Regions.of(..., crs=...)."
        )
    # In degrees, an edge 200° wide may be meant as a wide box. Projected edges were made short, so a long one crosses.
    return cut(shapes, jump=180 if system_of(crs).projected else 270)


def cut(shapes: Shapes, jump: float = 180) -> Shapes:
    """Repair polygons in degrees and cut them at the antimeridian, which an edge wider than `jump` crosses."""
    shapes = shapes.copy()
    west, _, east, _ = shapely.bounds(shapes).T
    for index in np.flatnonzero((east - west > jump) | (west < -180) | (east > 180)):
        shapes[index] = shapely.union_all([_cut_polygon(part, jump) for part in polygons_of(shapes[index])[1]])
    invalid = ~shapely.is_valid(shapes)
    shapes[invalid] = _repair(shapes[invalid])
    return shapes


def areas(shapes: Shapes) -> NDArray[np.float64]:
    """Square metres on the ellipsoid, for edges that are straight in longitude and latitude."""
    shapes = shapely.segmentize(shapes, 0.1)
    flat = shapely.transform(shapes, lambda x, y: _EQUAL_AREA(x, y.clip(-90, 90)), interleaved=False)
    return np.asarray(shapely.area(flat), dtype=float)


def feature_collection(shapes: Shapes, columns: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """Shapes, or None, with a value of each column as GeoJSON."""
    geometries = (getattr(shape, "__geo_interface__", None) for shape in shapely.orient_polygons(shapes))
    features = [
        {"type": "Feature", "properties": dict(zip(columns, row, strict=True)), "geometry": geometry}
        for geometry, *row in zip(geometries, *columns.values(), strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


def _to_wgs84(shapes: Shapes, crs: Any) -> Shapes:
    if (system := system_of(crs)).to_degrees is None:
        return shapes
    if system.projected or own_name(crs):  # China's datums bend a long edge too
        widest = float(np.nanmax(shapely.length(shapes), initial=0))
        shapes = shapely.segmentize(_repair(shapes), max(_SHORT_EDGE_M / system.unit, widest / 100_000))

    def move(points: Floats) -> Floats:
        moved = np.column_stack(to_wgs84(points[:, 0], points[:, 1], crs)[::-1])
        return np.where(np.isfinite(moved), moved, 1e9)  # off the Earth, which the caller reports

    return np.asarray(shapely.transform(shapes, move), dtype=object)


def polygons_of(shapes: Any) -> tuple[Indices, Shapes]:
    """The polygons among the parts of some shapes, however deep, after the index of the shape that each is from."""
    parts, index = shapely.get_parts(shapes, return_index=True)
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts, inner = shapely.get_parts(parts, return_index=True)
        index = index[inner]
    is_polygon = (shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(parts)
    return index[is_polygon], parts[is_polygon]


def _repair(shapes: Any) -> Any:
    return shapely.make_valid(shapes, method="structure", keep_collapsed=False)


def _cut_polygon(polygon: Any, jump: float) -> Any:
    shell, *holes = (_cut_ring(ring, jump) for ring in shapely.get_rings(polygon))
    return shapely.difference(shell, shapely.union_all(holes)) if holes else shell


def _cut_ring(ring: Any, jump: float) -> Any:
    """The area inside one ring, in pieces between -180 and 180."""
    lon, lat = shapely.get_coordinates(ring).T
    steps = np.diff(lon)
    crossing = np.abs(steps) > jump
    on_seam, on_pole = np.abs(np.abs(lon) - 180) < 1e-6, np.abs(lat) > 90 - 1e-6
    meant = (on_seam[1:] & on_seam[:-1]) | ((on_seam[1:] | on_seam[:-1]) & on_pole[1:] & on_pole[:-1])
    if meant[crossing].all() and ring.is_simple:
        crossing[:] = False  # already cut: a belt around the world, or Antarctica
    turns = np.concatenate([[0], np.cumsum(-np.sign(steps) * crossing)])
    lon = lon + 360 * turns
    if turns[-1]:  # it went around a pole
        pole = math.copysign(90, np.trapezoid(lat, lon) * turns[-1])
        lon, lat = np.append(lon, [lon[-1], lon[0]]), np.append(lat, [pole, pole])
    whole = _repair(shapely.Polygon(np.column_stack([lon, lat])))
    pieces: list[Any] = []
    for turn in range(math.floor((lon.min() + 180) / 360), math.floor((lon.max() + 180) / 360) + 1):
        moved = _repair(shapely.transform(whole, lambda points, turn=turn: points - [360 * turn, 0]))
        pieces.extend(polygons_of(shapely.intersection(moved, shapely.box(-180, -90, 180, 90)))[1])
    return shapely.union_all(pieces) if pieces else shapely.Polygon()


def circle(lat: float, lon: float, radius: float) -> Any:
    """The ground within `radius` metres, as a shapely polygon in degrees; in two parts across the antimeridian."""
    bearings = (np.arange(128) + 0.5) * (2 * math.pi / 128)
    lats, lons = step(lat, lon, radius * np.cos(bearings), radius * np.sin(bearings))
    return cut(np.array([shapely.Polygon(np.column_stack([wrap(lons), lats]))]))[0]
