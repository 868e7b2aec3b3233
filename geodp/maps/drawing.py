"""What the views share: colours, the first view's bounds, and compact outlines."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from branca.utilities import color_brewer
from numpy.typing import ArrayLike, NDArray

from geodp.crs import to_wgs84
from geodp.maps.base_map import Floats, is_gcj02, onto_tiles
from geodp.noise import geodesy
from geodp.noise.arrays import check_positions
from geodp.tables import printable

Shapes = NDArray[np.object_]

EDGE = 85.05112878  # the latitude at which a web map ends
CLASSES = 7
MOST_CORNERS = 100_000
_MOST_LABELS = 300
_UNIT = 1e-6  # degrees
_SHORTER_ACROSS = 60  # degrees of longitude that a frame must save to be laid across the antimeridian


def ramp(count: int) -> list[str]:
    """Up to `CLASSES` colours from pale to dark: ColorBrewer's YlGnBu, which reads the same to the colour-blind."""
    colours = color_brewer("YlGnBu", CLASSES)
    return [colours[round(index)] for index in np.linspace(0, CLASSES - 1, count)]


def rounded(values: Any, digits: int = 2) -> list[float]:
    """The distinct values after rounding to so many significant digits, in order."""
    return sorted({float(f"{value:.{digits}g}") for value in values})


def scale(values: Floats, decimals: int = 0, *, is_even: bool = False) -> dict[str, Any]:
    """Round breaks, and colours. Unless `is_even`, it steps by the square root, which keeps quiet regions apart too."""
    values = (values if is_even else np.sqrt(values.clip(0)))[np.isfinite(values)]
    between = np.linspace(values.min(), values.max(), CLASSES + 1)[1:-1] if len(values) else values
    breaks = rounded(between, 3) if is_even else list(filter(None, rounded((between**2).round(decimals))))
    return {"breaks": breaks, "colours": ramp(len(breaks) + 1)}


def pack(values: NDArray[Any], kind: str) -> str:
    """Base 64 of the values as little-endian numbers of a NumPy `kind`."""
    return base64.b64encode(values.astype(f"<{kind}").tobytes()).decode()


def wgs84_places(lat: ArrayLike, lon: ArrayLike, crs: str | None) -> tuple[Floats, Floats]:
    """A caller's coordinates, checked, as flat arrays in WGS 84."""
    if crs is not None:
        lat, lon = to_wgs84(np.asarray(lon, dtype=float), np.asarray(lat, dtype=float), crs)
    y, x = check_positions(lat, lon)
    return np.ravel(y), np.ravel(x)


def frame(
    lat: Floats, lon: Floats, margin: float = 0, weights: Floats | None = None, *, strays: bool = False
) -> list[list[float]]:
    """[[south, west], [north, east]] around the points and `margin` metres more. A few distant `strays` are left out.

    East is past 180 for points on both sides of the antimeridian.
    """
    turned = lon % 360
    if np.ptp(turned) < np.ptp(lon) - _SHORTER_ACROSS:
        lon = turned
    near = np.ones(len(lat), dtype=bool)
    pad = margin / geodesy.LONGEST_DEGREE
    for values in () if strays else (lat, lon):
        low, high = np.quantile(values, [0.05, 0.95], weights=weights, method="inverted_cdf")
        reach = max(high - low, 4 * pad)
        near &= (values >= low - reach) & (values <= high + reach)
    south, north = np.clip([lat[near].min() - pad, lat[near].max() + pad], -EDGE, EDGE)
    wide = pad / np.cos(np.radians(max(abs(south), abs(north))))
    corners = ((south, lon[near].min() - wide), (north, lon[near].max() + wide))
    return [[round(float(degrees), 5) for degrees in corner] for corner in corners]


def frame_shapes(page: Any, shapes: Shapes) -> list[list[float]]:
    """The bounds of polygons, as `frame` gives them."""
    west, south, east, north = shapely.bounds(shapely.get_parts(_shapes_on(page, shapes))).T
    turn = 360 * (west + east < 0)
    if (east + turn).max() - (west + turn).min() < east.max() - west.min() - _SHORTER_ACROSS:
        west, east = west + turn, east + turn
    return [[max(float(south.min()), -EDGE), float(west.min())], [min(float(north.max()), EDGE), float(east.max())]]


def steps(corners: Floats) -> list[int]:
    """Rows of longitude and latitude, as the steps from each to the next in millionths of a degree."""
    return [int(step) for step in np.diff(np.rint(corners / _UNIT), axis=0, prepend=0).ravel()]


def outlines(
    page: Any, names: Sequence[str], shapes: Shapes, importance: Floats | None = None, most: int = _MOST_LABELS
) -> dict[str, Any]:
    """Names, shapes, and where a label fits in each. Of very many shapes only the `most` important get a label."""
    shapes = _simplified(_shapes_on(page, shapes))
    _, corners, (rings, polygons, *parts) = shapely.to_ragged_array(shapes)
    if importance is None:
        labelled = np.arange(len(shapes) if len(shapes) <= most else 0)
    else:
        labelled = np.sort(np.argsort(-importance, kind="stable")[:most])
    return {
        "names": [printable(name) for name in names],
        "steps": steps(corners),
        "corners": np.diff(rings).tolist(),
        "rings": np.diff(polygons).tolist(),
        "parts": np.diff(parts[0]).tolist() if parts else [1] * len(shapes),
        "labels": _label_spots(shapes, labelled),
    }


def _shapes_on(page: Any, shapes: Shapes) -> Shapes:
    if not is_gcj02(page):
        return shapes
    return np.asarray(shapely.transform(shapes, lambda x, y: onto_tiles(page, y, x)[::-1], interleaved=False))


def _simplified(shapes: Shapes) -> Shapes:
    size = float(np.sqrt(np.median(shapely.area(shapes))))
    simple = shapes
    for share in (1 / 1000, 1 / 300, 1 / 100, 1 / 30):
        if shapely.get_num_coordinates(simple).sum() > MOST_CORNERS:
            simple = shapely.simplify(simple, size * share)
    return simple


def _label_spots(shapes: Shapes, chosen: NDArray[Any]) -> list[list[float]]:
    """For each chosen shape its index, and the latitude, longitude and radius in degrees of its inner circle."""
    spokes = shapely.maximum_inscribed_circle(shapes[chosen])
    lon, lat = shapely.get_coordinates(shapely.get_point(spokes, 0)).T
    spots = np.column_stack([lat, lon, shapely.length(spokes)]).round(6).tolist()
    return [[index, *spot] for index, spot in zip(chosen.tolist(), spots, strict=True)]
