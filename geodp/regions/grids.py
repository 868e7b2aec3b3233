"""Square and H3 cells. Both grids are fixed on the Earth, so no cell's edge depends on the data."""

import math
from itertools import compress, repeat
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from geodp.errors import UsageError, import_extra
from geodp.regions.geometry import Floats, Shapes, areas, cut

Integers = NDArray[np.int64]

MOST_CELLS = 500_000
_STRAIGHT_FROM_RESOLUTION = 7  # away from the poles, H3 edges this short are straight enough in degrees
_POLAR_LATITUDE = 85
_POLE_TO_POLE_M = 20_003_931.0
_EQUATOR_M = 40_075_017.0
_ECCENTRICITY_SQUARED = 0.00669438
_BAND = 0.02  # rows whose lengths differ by less than this share have the same columns


class SquareGrid:
    """Rows of equal height, each divided evenly, so that a cell's sides are within about 1.5% of `size` metres."""

    def __init__(self, size: float) -> None:
        if not 1 <= size <= 1_000_000:
            raise UsageError("the side of a square cell must be between 1 m and 1,000 km. Choose another size.")
        self.size = size
        self.rows = round(_POLE_TO_POLE_M / size)

    def holding(self, lat: Floats, lon: Floats) -> Integers:
        """The cell that holds each point, as ``row << 32 | column``."""
        row = np.minimum((lat + 90) / 180 * self.rows, self.rows - 1).astype(np.int64)
        first, last = (row.min(), row.max()) if len(row) else (0, 0)
        few_rows = last - first < len(row)
        columns = self._columns(np.arange(first, last + 1)).take(row - first) if few_rows else self._columns(row)
        return np.asarray(row << 32 | np.minimum((lon + 180) / 360 * columns, columns - 1).astype(np.int64))

    def covering(self, shapes: Shapes) -> Integers:
        """The number of each cell that shares some area with the shapes."""
        check_cells(areas(shapes).max() / self.size**2)
        found = []
        for part in shapely.get_parts(shapes):
            shapely.prepare(part)
            west, south, east, north = part.bounds
            low, high = self.holding(np.array([south, north]), np.zeros(2)) >> 32
            middles = (np.arange(low, high + 1) + 0.5) / self.rows * 180 - 90
            for first, last in zip(*(self.holding(middles, np.array(lon)) for lon in (west, east)), strict=True):
                cells = np.arange(first, last + 1)
                found.append(cells[_overlapping(part, self._boxes(cells))])
        return np.unique(np.concatenate(found))

    def named(self, cells: Any) -> tuple[list[str], Shapes]:
        """Each cell's name, which is its centre, and its shape."""
        check_cells(len(cells))
        boxes = self._boxes(cells)
        digits = max(1, math.ceil(math.log10(1e6 / self.size)))
        centres = shapely.get_coordinates(shapely.centroid(boxes))
        names = [f"{abs(y):.{digits}f}{'NS'[y < 0]} {abs(x):.{digits}f}{'EW'[x < 0]}" for x, y in centres.tolist()]
        return names, boxes

    def _columns(self, row: Integers) -> Integers:
        middle = np.pi * ((row + 0.5) / self.rows - 0.5)
        length = np.cos(middle) / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(middle) ** 2)
        banded = np.exp(np.round(np.log(length) / _BAND) * _BAND)
        return np.asarray(np.maximum(np.round(banded * _EQUATOR_M / self.size), 1), dtype=np.int64)

    def _boxes(self, cells: Integers) -> Shapes:
        row, column = np.divmod(cells, 1 << 32)
        columns = self._columns(row)
        west, east = (column / columns) * 360 - 180, ((column + 1) / columns) * 360 - 180
        south, north = (row / self.rows) * 180 - 90, ((row + 1) / self.rows) * 180 - 90
        return np.asarray(shapely.box(west, south, east, north), dtype=object)


class H3Grid:
    """The cells of H3 at one resolution."""

    def __init__(self, resolution: int) -> None:
        if isinstance(resolution, bool) or resolution not in range(16):
            raise UsageError("an H3 resolution is a whole number from 0 to 15. Cells at 8 are about 1 km across.")
        self.h3 = import_extra("h3.api.basic_int", "h3", "Counting in H3 cells")
        self.resolution = int(resolution)

    def holding(self, lat: Floats, lon: Floats) -> Integers:
        """The number of the cell that holds each point."""
        return np.fromiter(map(self.h3.latlng_to_cell, lat.tolist(), lon.tolist(), repeat(self.resolution)), np.int64)

    def covering(self, shapes: Shapes) -> list[int]:
        """The number of each cell that shares some area with the shapes, found by spreading out from each part."""
        check_cells(areas(shapes).max() / self.h3.average_hexagon_area(self.resolution, "m^2"))
        whole = shapely.union_all(shapes)
        shapely.prepare(whole)
        lon, lat = shapely.get_coordinates(shapely.point_on_surface(shapely.get_parts(whole))).T
        edge = self.holding(lat, lon).tolist()
        found, tried = set(edge), set(edge)
        while edge:
            fresh = list({other for cell in edge for other in self.h3.grid_disk(cell, 1)} - tried)
            tried.update(fresh)
            found.update(edge := list(compress(fresh, _overlapping(whole, self.named(fresh)[1]))))
            check_cells(len(found))
        return sorted(found)

    def named(self, cells: Any) -> tuple[list[str], Shapes]:
        """Each cell's name, which is its id, and its shape."""
        check_cells(len(cells))
        return [f"{cell:x}" for cell in cells], cut(
            np.array([self._polygon(int(cell)) for cell in cells], dtype=object)
        )

    def _polygon(self, cell: int) -> Any:
        lat, lon = np.array(self.h3.cell_to_boundary(cell)).T
        if self.resolution < _STRAIGHT_FROM_RESOLUTION or abs(lat[0]) > _POLAR_LATITUDE:
            lat, lon = _along_great_circles(lat, lon)
        return shapely.polygons(np.column_stack([lon, lat]))


def _along_great_circles(lat: Floats, lon: Floats, pieces: int = 16) -> tuple[Floats, Floats]:
    """Add corners to a ring, since a long H3 edge is not straight in degrees."""
    phi, lam = np.radians(lat), np.radians(lon)
    corners = np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)])[:, :, None]
    share = np.arange(pieces) / pieces
    x, y, z = (corners * (1 - share) + np.roll(corners, -1, axis=1) * share).reshape(3, -1)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def _overlapping(shape: Any, cells: Shapes) -> NDArray[np.bool_]:
    inside = np.asarray(shapely.contains_properly(shape, cells), dtype=bool)
    edge = np.flatnonzero(~inside & shapely.intersects(shape, cells))
    inside[edge] = ~shapely.touches(shape, cells[edge])
    return inside


def check_cells(cells: float) -> None:
    if cells > MOST_CELLS:
        raise UsageError(f"that makes more than {MOST_CELLS:,} cells. Choose larger cells, or a smaller area.")
