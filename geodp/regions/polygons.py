"""`Regions`: named polygons, and which of them holds each of many points."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from geodp.errors import DataError, GeodpWarning, UsageError, warn
from geodp.noise import geodesy
from geodp.regions.geometry import Floats, Indices, Shapes, areas, circle, clean, feature_collection
from geodp.regions.grids import H3Grid, SquareGrid
from geodp.regions.sources import distinct_names, pick_names, read_features
from geodp.tables import printable
from geodp.units import format_distance, parse_distance

_SIDE = 1024  # cells along each side of the raster
_FEWEST_FOR_RASTER = 30_000  # points: testing so many takes about as long as labelling an empty raster
_MIXED, _EMPTY = -1, -2
_NUDGE = (1e-9, 0.618e-9)  # degrees: a tenth of a millimetre, in a direction that no drawn border follows
_ROW = 400  # degrees that each row of boxes takes when all are laid end to end
_BATCH = 1 << 16  # points looked up at once
_LARGEST_CIRCLE_M = 10_000_000  # beyond this it could hold both poles


class Regions:
    """Named polygons in WGS 84, in a fixed order. Make them with `of`, `circle`, `squares` or `h3`.

    Regions may overlap, and a point in the overlap counts in each. A point on a shared border counts once.

    Parameters
    ----------
    names : sequence of str
        One for each shape. The constructor checks nothing, unlike `of`.
    shapes : array_like of shapely polygons
        In degrees, longitude first.
    attributes : mapping of str to sequence, optional
        Further columns, each with a value for each shape.

    Attributes
    ----------
    names : tuple of str
        All distinct: a repeated name is numbered, as in "Park (2)", and a missing one becomes "region 7".
    shapes : numpy.ndarray of shapely polygons
        Valid, in degrees with longitude first, and cut at the antimeridian.
    attributes : dict of str to list
        The source's own columns, in the order of `names`. Circles and cells have none.

    Examples
    --------
    >>> regions = Regions.of({"west": shapely.box(0, 0, 1, 1), "east": shapely.box(1, 0, 2, 1)})
    >>> regions.tally(lat=[0.5, 0.5, 0.5, 9], lon=[0.5, 1.0, 1.5, 9])
    array([1, 2, 1])
    """

    def __init__(
        self, names: Sequence[str], shapes: ArrayLike, attributes: Mapping[str, Sequence[Any]] | None = None
    ) -> None:
        self.names = tuple(names)
        self.shapes: NDArray[np.object_] = np.array(shapes, dtype=object)
        self.attributes = {column: list(values) for column, values in (attributes or {}).items()}

    @classmethod
    def of(cls, source: Any, name: str | None = None, crs: Any = None, *, layer: str | None = None) -> "Regions":
        """Read regions, repairing invalid rings. Features with no area are left out, with a warning.

        Parameters
        ----------
        source
            A path (GeoJSON or GeoParquet; GeoPackage or Shapefile with the ``gis`` extra), GeoJSON as a dict, a
            shapely polygon, a list of them, a dict of name to polygon, a GeoDataFrame, or Regions.
        name : str, optional
            The column that holds the names. By default, the one that looks most like it.
        crs : optional
            Anything that pyproj takes, or "gcj02" or "bd09". By default the source's own CRS, or else WGS 84.
        layer : str, optional
            Which layer of a GeoPackage to read, where it has several of polygons.

        Examples
        --------
        >>> Regions.of({"block": shapely.box(389_000, 5_819_000, 389_100, 5_819_100)}, crs=32633).areas.round(-2)
        array([10000.])
        """
        if isinstance(source, Regions):
            return source
        found = read_features(source, layer)
        names = distinct_names(pick_names(found.columns, name, found.place) or [None] * len(found.shapes))
        shapes = clean(np.array(found.shapes, dtype=object), found.crs if crs is None else crs, found.place)
        kept = shapely.area(shapes) > 0
        if not kept.any():
            raise DataError(f"{found.place}: no polygon was found. Regions are polygons, not points or lines.")
        if not kept.all():
            first = printable(names[int(kept.argmin())])
            left_out = f'{(~kept).sum():,} of {len(kept):,} features, starting with "{first}"'
            warn(f"{found.place}: left out {left_out}, for having no area.", GeodpWarning)
        attributes = {column: list(compress(values, kept)) for column, values in found.columns.items()}
        return cls(list(compress(names, kept)), shapes[kept], attributes)

    @classmethod
    def circle(cls, *, lat: float, lon: float, radius: float | str) -> "Regions":
        """One region: all that is within `radius` of a place.

        Parameters
        ----------
        lat, lon : float
            The centre, in degrees.
        radius : float or str
            Ground metres, or text such as "2km".

        Examples
        --------
        >>> Regions.circle(lat=48.85, lon=2.35, radius="2km").names
        ('within 2 km',)
        """
        metres = parse_distance(radius, "radius")
        if not (abs(lat) <= 90 and abs(lon) <= 360):
            raise UsageError("the circle's centre is not on the Earth. Give its latitude and longitude in degrees.")
        if metres > _LARGEST_CIRCLE_M:
            raise UsageError(f"a circle's radius is at most {format_distance(_LARGEST_CIRCLE_M)}. Use a polygon.")
        return cls([f"within {format_distance(metres)}"], [circle(lat, lon, metres)])

    @classmethod
    def squares(cls, size: float | str, *, over: Any) -> "Regions":
        """Square cells, each named by its centre.

        Parameters
        ----------
        size : float or str
            The side in ground metres, or text such as "1km".
        over
            Regions, or anything that `of` takes, to cover. Or reports (a table of points, or anything with ``lat`` and
            ``lon``), which gives the occupied cells only. The list of occupied cells shows where the points are, so
            never give true positions for a result that will be published.

        Examples
        --------
        >>> len(Regions.squares("1km", over=Regions.circle(lat=48.85, lon=2.35, radius="2km")))
        23
        """
        return cls._cells(SquareGrid(parse_distance(size, "size")), over)

    @classmethod
    def h3(cls, resolution: int, *, over: Any) -> "Regions":
        """H3 cells, each named by its id. Needs the ``h3`` extra.

        Parameters
        ----------
        resolution : int
            From 0 to 15. Cells at 8 are about 1 km across.
        over
            As for `squares`.
        """
        return cls._cells(H3Grid(resolution), over)

    @classmethod
    def _cells(cls, grid: Any, over: Any) -> "Regions":
        if (points := _reports_in(over)) is None:
            return cls(*grid.named(grid.covering(cls.of(over).shapes)))
        return cls._occupied(grid, *points)

    @classmethod
    def _occupied(cls, grid: Any, lat: ArrayLike, lon: ArrayLike) -> "Regions":
        lat, lon = _points(lat, lon)
        present = ~(np.isnan(lat) | np.isnan(lon))
        if not present.any():
            raise DataError("there are no points to lay cells over. Give some reports, or regions.")
        return cls(*grid.named(np.unique(grid.holding(lat[present], lon[present])).tolist()))

    @cached_property
    def areas(self) -> Floats:
        """The area of each region in square metres."""
        return areas(self.shapes)

    def tally(self, lat: ArrayLike, lon: ArrayLike, weights: ArrayLike | None = None) -> NDArray[Any]:
        """Count the points in each region, and then those in none. Missing points (NaN) count nowhere.

        Parameters
        ----------
        lat, lon : array_like
            Degrees.
        weights : array_like, optional
            How much each point counts. By default, one.

        Returns
        -------
        numpy.ndarray
            ``len(regions) + 1`` integers, or sums of `weights`.
        """
        lat, lon = _points(lat, lon)
        weight = None if weights is None else np.asarray(weights, dtype=float).ravel()
        if weight is not None and weight.shape != lat.shape:
            raise UsageError(f"there are {len(weight):,} weights for {len(lat):,} points. Give one for each.")
        totals = np.zeros(len(self) + 1, dtype=np.int64 if weight is None else float)
        for point, region in self._pairs(lat, lon):
            totals += np.bincount(region, None if weight is None else weight[point], minlength=len(totals))
        return totals

    def locate(self, lat: ArrayLike, lon: ArrayLike) -> Indices:
        """The index of the first region that holds each point, or ``len(regions)`` where none does or it is missing.

        Parameters
        ----------
        lat, lon : array_like
            Degrees. The result has their shape.
        """
        found = np.full(np.shape(lat), len(self), dtype=np.intp)
        for point, region in self._pairs(*_points(lat, lon)):
            np.minimum.at(found.reshape(-1), point, region)
        return found

    def _membership(self, lat: Floats, lon: Floats) -> Any:
        """A sparse row for each point, with a one for each region that holds it, or else for the outside."""
        from scipy import sparse

        point, region = np.hstack(list(self._pairs(lat, np.where(lon == 180, -180, lon))))
        return sparse.csr_array((np.ones(len(point)), (point, region)), (len(lat), len(self) + 1))

    def _pairs(self, lat: Floats, lon: Floats) -> Iterator[tuple[Indices, Indices]]:
        """In batches, the index of each point that is not missing, with that of each region that holds it."""
        for start in range(0, len(lat) or 1, _BATCH):
            y, x = lat[start : start + _BATCH], lon[start : start + _BATCH]
            (point, region), is_outside = self._lookup.pairs(y, x), ~np.isnan(y + x)
            is_outside[point] = False
            outside = np.flatnonzero(is_outside)
            yield np.append(point, outside) + start, np.append(region, np.full(len(outside), len(self)))

    @cached_property
    def _lookup(self) -> "_Lookup":
        return _Lookup(self.shapes)

    def __len__(self) -> int:
        return len(self.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.names, self.shapes, self.attributes)

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self.names[:3])) + (", ..." if len(self) > 3 else "")
        return f"<Regions ({len(self):,}): {shown}>"

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """The regions as a GeoJSON FeatureCollection, for GeoPandas, folium and others."""
        return feature_collection(self.shapes, {"name": self.names})


def _reports_in(over: Any) -> tuple[Any, Any] | None:
    """The latitudes and longitudes of a table of points or of reports, or None for what may be regions."""
    if {"Polygon", "MultiPolygon"} & set(getattr(over, "geom_type", ())):  # a frame may have lat and lon as well
        return None
    has_geometry = hasattr(over, "geometry") and hasattr(over, "crs")
    if hasattr(over, "lat") and hasattr(over, "lon") and not has_geometry:
        return over.lat, over.lon
    if has_geometry or hasattr(over, "columns") or hasattr(over, "__arrow_c_stream__"):
        import pyarrow as pa

        from geodp.columns import Hints, read_pair, read_table
        from geodp.formats.dataframes import open_table

        table = over.to_frame("geometry") if has_geometry and not hasattr(over, "columns") else over
        source, _, columns = read_table(open_table(table).source(), Hints())
        rows = pa.Table.from_batches((chunk.rows for chunk in source.chunks), source.schema)
        lat, lon, _, problem = read_pair(rows, columns.pairs[0])
        if problem:
            raise DataError("a row of the table is not a place on the Earth. Repair or remove it.")
        return lat, lon
    return None


def _points(lat: ArrayLike, lon: ArrayLike) -> tuple[Floats, Floats]:
    """Flat float arrays, with longitude in [-180, 180)."""
    try:
        y, x = np.asarray(lat, dtype=float), np.asarray(lon, dtype=float)
    except (TypeError, ValueError):
        raise DataError("lat and lon must be numbers, in degrees. Convert them first.") from None
    if y.shape != x.shape:
        raise UsageError(f"lat has the shape {y.shape} and lon {x.shape}. Give one of each for every point.")
    if (np.abs(y) > 90).any() or (np.abs(x) > 360).any():
        raise DataError("lat must be within -90 to 90, and lon within -180 to 180. Are the two swapped?")
    return y.ravel(), geodesy.wrap(x).ravel()


def _in_rows(shapes: Shapes) -> tuple[Indices, Floats, Floats, Floats] | None:
    """For boxes that do not overlap: their order from the south-west, bounds, rows, and starts along the rows."""
    bounds = shapely.bounds(shapes).T
    order = np.lexsort(bounds[:2])
    west, south, east, north = bounds = bounds.take(order, axis=1)
    is_beside = (south[1:] == south[:-1]) & (west[1:] >= east[:-1])
    are_apart = (is_beside | (south[1:] >= np.maximum.accumulate(north[:-1]))).all()
    are_boxes = np.allclose(shapely.area(shapes[order]), (east - west) * (north - south), rtol=1e-12, atol=0)
    rows, row = np.unique(south, return_inverse=True)
    return (order, bounds, rows, (row + 1) * _ROW + west) if are_apart and are_boxes else None


class _Lookup:
    """Exact point-in-polygon tests, for the points that no quicker way can place.

    Boxes in rows, as any grid of degrees has, are searched in order. Otherwise a raster answers far from borders.
    """

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapely.from_wkb(shapely.to_wkb(shapes))  # copies, since prepared shapes are not thread-safe
        shapely.prepare(self._shapes)
        self._tree = shapely.STRtree(self._shapes)
        self._lock = threading.Lock()
        self._west, self._south, self._east, self._north = shapely.total_bounds(shapes)
        self._rows = _in_rows(shapes)
        self._labels: NDArray[np.int32] | None = None
        # Drawing the borders into the raster costs about as much as testing a point for each cell that they cross.
        self._tests_until_raster = _FEWEST_FOR_RASTER + shapely.length(self._in_cells(shapes)).sum()

    def pairs(self, lat: Floats, lon: Floats) -> tuple[Indices, Indices]:
        """The index of a point and of a region that holds it, for every such pair."""
        near = np.flatnonzero((lon >= self._west) & (lon <= self._east) & (lat >= self._south) & (lat <= self._north))
        x, y = lon[near], lat[near]
        labels = self._by_raster(x, y) if self._rows is None else self._by_rows(x, y)
        hard, easy = np.flatnonzero(labels == _MIXED), labels >= 0
        with self._lock:
            points, regions = self._exact(x[hard], y[hard])
        return np.concatenate([near[easy], near[hard[points]]]), np.concatenate([labels[easy], regions])

    def _by_rows(self, x: Floats, y: Floats) -> Indices:
        """The last box that starts before each point, where the point is clear inside it, and else `_MIXED`."""
        assert self._rows is not None
        order, (west, south, east, north), rows, starts = self._rows
        at = np.searchsorted(starts, np.searchsorted(rows, y, "right") * _ROW + x) - 1
        return np.where((west[at] < x) & (x < east[at]) & (south[at] < y) & (y < north[at]), order[at], _MIXED)

    def _by_raster(self, x: Floats, y: Floats) -> NDArray[Any]:
        with self._lock:
            self._tests_until_raster -= len(x)
            if self._labels is None and self._tests_until_raster < 0:
                self._labels = self._label_cells()
        if self._labels is None:
            return np.full(len(x), _MIXED)
        column, row = self._place(x, y)
        return self._labels.take(row.astype(np.intp) * _SIDE + column.astype(np.intp))

    def _place(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Columns and rows of the raster, from a half to `_SIDE` less a half within the regions' bounds."""
        across, up = (_SIDE - 1) / (self._east - self._west), (_SIDE - 1) / (self._north - self._south)
        return (x - self._west) * across + 0.5, (y - self._south) * up + 0.5

    def _in_cells(self, shapes: Shapes) -> Any:
        return shapely.transform(shapes, self._place, interleaved=False)

    def _label_cells(self) -> NDArray[np.int32]:
        """For each cell, the one region that holds all of it, or `_EMPTY`, or `_MIXED`."""
        from scipy import ndimage

        corners = shapely.get_coordinates(shapely.segmentize(self._in_cells(self._shapes), 1))
        column, row = corners.astype(np.intp).T
        crossed = np.zeros((_SIDE, _SIDE), bool)  # an edge no longer than a cell stays in the box of its ends' cells
        crossed[row, column] = crossed[row[1:], column[:-1]] = crossed[row[:-1], column[1:]] = True
        patches, count = ndimage.label(~crossed)  # no border runs through a patch, so one point of it speaks for all
        cell = np.zeros(count + 1, np.intp)
        cell[patches.ravel()] = np.arange(_SIDE**2)
        up, across = np.array(np.divmod(cell, _SIDE)) / (_SIDE - 1)
        x, y = self._west + across * (self._east - self._west), self._south + up * (self._north - self._south)
        patch, region = self._exact(x, y)
        labels = np.full(count + 1, _EMPTY, np.int32)
        labels[patch] = np.where(np.bincount(patch)[patch] == 1, region, _MIXED)
        labels[0] = _MIXED
        return np.asarray(labels[patches.ravel()])

    def _exact(self, x: Floats, y: Floats) -> tuple[Indices, Indices]:
        point, region = self._tree.query(shapely.points(x, y))
        meets = shapely.intersects_xy(self._shapes[region], x[point], y[point])
        point, region = point[meets], region[meets]
        keep = np.ones(len(point), dtype=bool)
        shared = np.flatnonzero(np.bincount(point)[point] > 1)
        border = shared[~shapely.contains_xy(self._shapes[region[shared]], x[point[shared]], y[point[shared]])]
        keep[border] = self._own_border(x, y, point[border], region[border])
        return point[keep], region[keep]

    def _own_border(self, x: Floats, y: Floats, point: Indices, region: Indices) -> NDArray[np.bool_]:
        """A point on a border belongs to the side that a tiny step leads into, or else to the first region."""
        owns = np.asarray(shapely.contains_xy(self._shapes[region], x[point] + _NUDGE[0], y[point] + _NUDGE[1]))
        order = np.lexsort((region, ~owns, point))
        owns[order[np.unique(point[order], return_index=True)[1]]] = True
        return owns
