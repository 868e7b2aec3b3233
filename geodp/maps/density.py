"""The density of reports beside the estimated density of positions."""

import itertools
import math
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from geodp.counts.density import estimate_density
from geodp.counts.reading import read_positions
from geodp.errors import DataError
from geodp.maps.base_map import Floats, onto_tiles
from geodp.maps.drawing import CLASSES, EDGE, frame, pack, ramp, rounded
from geodp.maps.page import PageOptions, Sheet, needed_receipt, takes_page_options
from geodp.noise import geodesy
from geodp.units import format_distance, format_share

_TERMS = (
    "Reported is where the fuzzed reports landed. Estimated takes the blur of the noise out again, to show where the "
    "true positions were. Where one user gave many reports, a peak can show where they stay."
)
_MOST_SQUARES = 130_000  # at 21 bytes each in the page
_EQUATOR_M = 2 * math.pi * geodesy.EQUATORIAL
_FAINTEST = 0.002  # the share of the total that may lie in squares too faint to draw


class _Squares(NamedTuple):
    """Occupied squares of a Web Mercator grid that is `across` squares wide."""

    across: int
    row: NDArray[np.int64]
    column: NDArray[np.int64]
    amounts: Floats  # reported, then estimated

    def on_ground(self) -> tuple[Floats, Floats, Floats]:
        """The latitude and longitude of each one's middle, and its side in metres."""
        lat = np.arctan(np.sinh(np.pi * (1 - 2 * (self.row + 0.5) / self.across)))
        return np.degrees(lat), (self.column + 0.5) / self.across * 360 - 180, _EQUATOR_M / self.across * np.cos(lat)


@takes_page_options
def density_map(density: Any, receipt: Any = None, *, regions: Any = None, **page: Unpack[PageOptions]) -> Any:
    """Draw the reports' density and the estimated density on one scale, on either side of a movable divider.

    Parameters
    ----------
    density : Density, table or path
        From `geodp.estimate_density`, or the reports to estimate it from.
    receipt, regions, tiles, attribution, title, onto
        As for `report_map`.

    Examples
    --------
    >>> import geodp, pyarrow as pa
    >>> safe, receipt = geodp.fuzz_table(pa.table({"lat": [48.85, 48.86], "lon": [2.35, 2.36]}), privacy="1km")
    >>> density_map(safe, receipt, tiles=None).title
    'Density of 2 positions, radius 1 km'
    """
    if not hasattr(density, "cells"):
        receipt = needed_receipt(density, receipt)
        for chunk in itertools.islice(read_positions(density, receipt), 1):
            Sheet(receipt, tiles=None).check(chunk)
        density = estimate_density(density, receipt)
    sheet = Sheet(density.receipt or density._policy, regions, on_trust=not density.receipt, **page)
    return draw_density(sheet, density)


def draw_density(sheet: Sheet, density: Any) -> Any:
    """Add the view of `density_map`."""
    cells, radius = density.cells(), sheet.policy.radius
    drawn = np.abs(cells.lat) < EDGE
    if not cells.reported[drawn].sum() + cells.estimate[drawn].sum() > 0:
        raise DataError("there is no report between 85° S and 85° N, where web maps end. Use counts by region.")
    lat, lon, *rest = (np.asarray(part, dtype=float)[drawn] for part in cells)
    squares = _resample(*onto_tiles(sheet.page, lat, lon), *rest)
    while len((visible := _without_faint(squares)).row) > _MOST_SQUARES:
        squares = _merged(squares.across // 2, squares.row // 2, squares.column // 2, squares.amounts)
    lat, lon, side = visible.on_ground()
    per_km2 = visible.amounts / (side / 1000) ** 2
    breaks = _breaks(per_km2, visible.amounts)
    order = np.argsort(per_km2.max(axis=0))  # the densest are drawn last, and so stay visible from afar
    total = visible.amounts.sum(axis=0)
    (south, west), (north, east) = bounds = frame(lat, lon, radius / 4, total)
    notes = [f"Squares are about {format_distance(float(np.median(side)))} wide."]
    if beyond := cells.reported[~drawn].sum() / cells.reported.sum():
        notes.append(f"Not drawn: {format_share(beyond)} of the reports, which lie beyond 85°.")
    if (far := total[(lat < south) | (lat > north) | ((lon - west) % 360 > east - west)].sum() / total.sum()) > 0.01:
        notes.append(f"{format_share(far)} of the total lies far from the rest: zoom out to see it.")
    data = {
        "label": "Density",
        "title": f"Density of {cells.reported.sum():,.0f} {density.measure}, radius {format_distance(radius)}",
        "measure": density.measure,
        "bounds": bounds,
        "across": visible.across,
        "rows": pack(visible.row[order], "u4"),
        "columns": pack(visible.column[order], "u4"),
        "series": {"Reported": pack(per_km2[0, order], "f4"), "Estimated": pack(per_km2[1, order], "f4")},
        "scale": {"breaks": breaks, "colours": ["transparent", *ramp(len(breaks))]},
        "terms": [_TERMS],
        "notes": notes,
    }
    return sheet.add("density", data)


def _resample(lat: Floats, lon: Floats, height: Floats, width: Floats, reported: Floats, estimate: Floats) -> _Squares:
    """Share each cell's amounts among the squares under it, by area."""
    world = _EQUATOR_M * np.cos(np.radians(lat))
    typical = np.quantile(np.sqrt(height * width) / world, 0.5, weights=reported + estimate, method="inverted_cdf")
    across = min(max(round(1 / typical / 256), 1) * 256, 2**30)  # so that it can be halved again and again
    y = (1 - np.arcsinh(np.tan(np.radians(lat))) / np.pi) / 2 * across
    rows, columns = _overlaps(y, height / world * across), _overlaps((lon + 180) / 360 * across, width / world * across)
    amounts, parts = np.array([reported, estimate]), []
    for (row, down), (column, along) in itertools.product(rows, columns):
        hit = down * along > 0
        parts.append((row[hit].clip(0, across - 1), column[hit] % across, amounts[:, hit] * (down * along)[hit]))
    return _merged(across, *(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))


def _overlaps(middle: Floats, length: Floats, most: int = 4) -> list[tuple[NDArray[np.int64], Floats]]:
    """The unit intervals that each span meets, and the share of it in each. A long span is shortened to fit."""
    length = np.minimum(length, most - 1)
    start = middle - length / 2
    found = []
    for step in range(math.ceil(length.max()) + 1):
        index = np.floor(start) + step
        share = (np.minimum(index + 1, start + length) - np.maximum(index, start)).clip(0) / length
        found.append((index.astype(np.int64), share))
    return found


def _merged(across: int, row: NDArray[np.int64], column: NDArray[np.int64], amounts: Floats) -> _Squares:
    keys, inverse = np.unique(row << 32 | column, return_inverse=True)
    return _Squares(across, keys >> 32, keys & 0xFFFFFFFF, np.array([np.bincount(inverse, part) for part in amounts]))


def _without_faint(squares: _Squares) -> _Squares:
    total = squares.amounts.sum(axis=0)
    kept = total >= np.quantile(total, _FAINTEST, weights=total, method="inverted_cdf")
    return _Squares(squares.across, squares.row[kept], squares.column[kept], squares.amounts[:, kept])


def _breaks(per_km2: Floats, amounts: Floats) -> list[float]:
    """Even steps on a log scale, across the densities at which most of the total lies."""
    low, high = np.quantile(per_km2.ravel(), [0.01, 0.95], weights=amounts.ravel(), method="inverted_cdf")
    return rounded(np.geomspace(min(low * 0.95, high / 20), high, CLASSES))
