"""The numbers of a population layer, and points that stand for its residents."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from geodp.crs import system_of, to_wgs84
from geodp.errors import DataError
from geodp.noise import geodesy
from geodp.regions.geometry import Floats, Indices, Shapes

_BLOCK = 1 << 19  # sample points made at once


class HomePoints(NamedTuple):
    """Points that stand for the residents, in the layer's CRS. `unit` is the square or polygon that each is from."""

    x: Floats
    y: Floats
    weight: Floats
    unit: Indices


@dataclass(frozen=True, eq=False, repr=False)
class Residents:
    """How many live in each unit. A unit is a point, or a box of `size` around it, or a polygon that fills that box."""

    name: str  # of the layer, for messages
    x: Floats  # east, in `crs`; longitudes may run on past 180 degrees
    y: Floats
    size: Floats  # two rows: each unit's width and height, in the units of `crs`
    weights: Floats
    crs: Any = None
    shapes: Shapes | None = None

    @classmethod
    def in_polygons(cls, name: str, shapes: Shapes, weights: Floats, crs: Any = None) -> "Residents":
        west, south, east, north = shapely.bounds(shapes).T
        size = np.stack([east - west, north - south])
        return cls(name, (west + east) / 2, (south + north) / 2, size, weights, crs, shapes)

    def __len__(self) -> int:
        return len(self.x)

    @property
    def total(self) -> float:
        return float(self.weights.sum())

    @property
    def kind(self) -> str:
        return "polygons" if self.shapes is not None else "squares" if self.size.any() else "points"

    def subset(self, chosen: NDArray[np.bool_]) -> "Residents":
        x, y, size, weights = (values[..., chosen] for values in (self.x, self.y, self.size, self.weights))
        return Residents(self.name, x, y, size, weights, self.crs, None if self.shapes is None else self.shapes[chosen])

    @cached_property
    def digest(self) -> str:
        """Of all that cells are built from."""
        digest = hashlib.sha256(str(self.crs).encode())
        for numbers in (self.x, self.y, self.weights, self.size):
            digest.update(np.ascontiguousarray(numbers, "<f8").data)
        if self.shapes is not None:
            digest.update(b"".join(shapely.to_wkb(self.shapes, byte_order=1)))
        return digest.hexdigest()

    @cached_property
    def centres(self) -> tuple[Floats, Floats]:
        lat, lon = to_wgs84(self.x, self.y, self.crs)
        return lat, geodesy.wrap(lon)

    def sides(self) -> Floats:
        """Each unit's width and height in metres, by the scale at the middle of the layer."""
        return self.size * self.metres_per_unit[:, None]

    @cached_property
    def metres_per_unit(self) -> Floats:
        """The ground length of one unit of x and of y, at the point with the median y."""
        middle = np.argsort(self.y, kind="stable")[len(self.y) // 2]
        step = 100 / system_of(self.crs).unit
        x, y = self.x[middle] + np.array([0, step, 0]), self.y[middle] + np.array([0, 0, step])
        lat, lon = to_wgs84(x, y, self.crs)
        lengths = geodesy.distance(lat[0], lon[0], lat[1:], lon[1:]) / step
        if not (lengths > 0).all():
            raise DataError(f"{self.name} lies at a pole or off the Earth. Check its CRS.")
        return np.array([float(f"{length:.6g}") for length in lengths])  # rounded, to be the same on any machine

    def parts(self, spacing: Floats, units: Indices) -> Indices:
        """Into how many parts `spread` divides the width and the height of each of some units."""
        return np.asarray(np.maximum(np.ceil(self.size[:, units] / spacing[:, None] - 1e-6), 1), np.intp)

    def spread(self, spacing: Floats, units: Indices | None = None) -> Iterator[HomePoints]:
        """Blocks of sample points, at most `spacing` units of x and of y apart. Each unit keeps its residents."""
        units = np.arange(len(self)) if units is None else units
        across, up = self.parts(spacing, units)
        counts = across * up
        for block in np.split(np.arange(len(units)), np.flatnonzero(np.diff(np.cumsum(counts) // _BLOCK)) + 1):
            own = np.repeat(block, counts[block])
            first = np.repeat(np.cumsum(counts[block]) - counts[block], counts[block])
            row, column = np.divmod(np.arange(len(own)) - first, across[own])
            unit = units[own]
            x = self.x[unit] + ((column + 0.5) / across[own] - 0.5) * self.size[0, unit]
            y = self.y[unit] + ((row + 0.5) / up[own] - 0.5) * self.size[1, unit]
            if self.shapes is not None and len(block):
                shapes = shapely.from_wkb(shapely.to_wkb(self.shapes[units[block]]))  # copies, to prepare
                shapely.prepare(shapes)
                held = shapely.contains_xy(shapes[own - block[0]], x, y)
                missed = np.setdiff1d(block, own[held])
                inner = shapely.get_coordinates(shapely.point_on_surface(shapes[missed - block[0]]))
                x, y, own = (
                    np.append(x[held], inner[:, 0]),
                    np.append(y[held], inner[:, 1]),
                    np.append(own[held], missed),
                )
                unit = units[own]
            yield HomePoints(x, y, self.weights[unit] / np.bincount(own)[own], unit)
