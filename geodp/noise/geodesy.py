"""Ground metres and degrees on WGS 84."""

import math
from functools import cache
from typing import Any

import numpy as np

EQUATORIAL = 6_378_137.0
POLAR = EQUATORIAL * (1 - 1 / 298.257223563)
LEAST_CURVATURE_RADIUS = POLAR**2 / EQUATORIAL
LONGEST_DEGREE = math.radians(EQUATORIAL**2 / POLAR)  # metres
STEP_ERROR = 1e-4  # metres: the most by which `step` differs from the exact geodesic

_E2 = 1 - (POLAR / EQUATORIAL) ** 2
_SECOND_E2 = (EQUATORIAL / POLAR) ** 2 - 1
_RADIANS = math.pi / 180
# The series' error stays under EQUATORIAL * cos(lat) * q**4 / 2 for q = length / (EQUATORIAL * cos(lat)).
_SERIES_REACH = 2 * STEP_ERROR / EQUATORIAL


@cache
def _geod() -> Any:
    from pyproj import Geod

    return Geod(ellps="WGS84")


def sincos(half_angle: Any) -> tuple[Any, Any]:
    """The sine and cosine of twice `half_angle`, from one tangent, which NumPy computes much faster."""
    tangent = np.tan(half_angle)
    scale = tangent * tangent
    scale += 1
    scale = 2 / scale
    tangent *= scale
    scale -= 1
    return tangent, scale


def _series(lat: Any, lon: Any, north: Any, east: Any) -> tuple[Any, Any, Any]:
    """Legendre's series for the direct geodesic problem, to third order, and where it is too rough to use.

    With t = tan(lat), η² = e'² cos²(lat), and u, v the step north and east over the normal's length:

        Δlat = (1 + η²) (u (1 - 3/2 η² t u - (1 + 3t² + η² - 9η²t²) v²/6 - η² (1 - t²) u²/2) - t v²/2)
        Δlon = v (1 + t u + (1 + 3t² + η²) u²/3 - t² v²/3) / cos(lat)

    It works in place, because a new array costs more than the arithmetic in it.
    """
    t = np.tan(lat * _RADIANS)
    tt = t * t
    secant2 = tt + 1
    eta2 = _SECOND_E2 / secant2
    stretch = eta2 + 1
    u = np.sqrt(stretch)
    u *= POLAR / EQUATORIAL**2
    v = u * east
    u *= north
    uu, vv, ut = u * u, v * v, u * t
    third = stretch * (1 / 3)
    third += tt

    across = third * uu
    tt *= vv
    tt *= 1 / 3
    across -= tt
    across += ut
    across += 1
    across *= v
    secant = np.sqrt(secant2)
    across *= secant
    across *= 1 / _RADIANS
    across += lon

    # Since η²t² = e'² - η², twice the bracket is 2 - η² (3 (t u + v²) + 2u²) + e'² (3v² + u²) - third · v².
    ut += vv
    ut *= 1.5
    ut += uu
    ut *= eta2
    up = 3 * _SECOND_E2 - third
    up *= vv
    up += _SECOND_E2 * uu
    up *= 0.5
    up -= ut
    up += 1
    up *= u
    t *= vv
    t *= 0.5
    up -= t
    up *= stretch
    up *= 1 / _RADIANS
    up += lat

    uu += vv
    uu *= uu
    uu *= secant2
    uu *= secant
    return up, across, uu > _SERIES_REACH


def step(lat: Any, lon: Any, north: Any, east: Any) -> tuple[Any, Any]:
    """Follow the geodesic that is `north` and `east` metres long in the azimuthal equidistant plane of the start.

    The result is within `STEP_ERROR` of the exact one. Its longitude may lie past ±180: see `wrap`.
    """
    if not isinstance(lat, float) or not isinstance(north, float):
        lat, lon, north, east = np.broadcast_arrays(*(np.asarray(part, float) for part in (lat, lon, north, east)))
    new_lat, new_lon, rough = _series(lat, lon, north, east)
    if not rough.ndim:
        return _exact_step(lat, lon, north, east) if rough else (new_lat, new_lon)
    if rough.any():
        new_lat[rough], new_lon[rough] = _exact_step(lat[rough], lon[rough], north[rough], east[rough])
    return new_lat, new_lon


def _exact_step(lat: Any, lon: Any, north: Any, east: Any) -> tuple[Any, Any]:
    lon, lat, _ = call_pyproj(_geod().fwd, lon, lat, np.degrees(np.arctan2(east, north)), np.hypot(north, east))
    return lat, lon


def call_pyproj(function: Any, *arguments: Any) -> list[Any]:
    """Call pyproj on arguments of any one shape. It takes an array of one element for a scalar."""
    arrays = np.broadcast_arrays(*(np.asarray(argument, float) for argument in arguments))
    results = function(*(array.item() if array.size == 1 else array.ravel() for array in arrays))
    return [np.reshape(result, arrays[0].shape)[()] for result in results]


def distance(lat0: Any, lon0: Any, lat1: Any, lon1: Any) -> Any:
    """Geodesic distance in metres."""
    return call_pyproj(_geod().inv, lon0, lat0, lon1, lat1)[2]


def offset(lat0: Any, lon0: Any, lat1: Any, lon1: Any) -> tuple[Any, Any]:
    """The inverse of `step`: metres north and east."""
    bearing, _, length = call_pyproj(_geod().inv, lon0, lat0, lon1, lat1)
    return length * np.cos(bearing * _RADIANS), length * np.sin(bearing * _RADIANS)


def wrap(lon: Any) -> Any:
    """Longitude in [-180, 180); one that is there already is unchanged to the bit."""
    return lon - 360.0 * np.floor((lon + 180.0) / 360.0)


def to_grid(lat: Any, lon: Any, decimals: int) -> tuple[Any, Any]:
    """Round to the public grid, then wrap the longitude."""
    scale = 10.0**decimals
    rows, columns = np.rint(lat * scale), np.rint(lon * scale)
    if (abs(columns) >= 180 * scale).any():
        columns -= (360 * scale) * np.floor((columns + 180 * scale) / (360 * scale))
    rows += 0.0  # -0.0 would tell on which side of zero the point fell
    columns += 0.0
    rows /= scale
    columns /= scale
    return rows, columns


def place_number(lat: Any, lon: Any) -> Any:
    """One 64-bit number for a position, to 1e-7 degree. Keyed noise is bound to it, so it is a stored format."""
    return (np.rint(lat * 1e7).astype(np.int64) << 32) + np.rint(lon * 1e7).astype(np.int64)


def to_ecef(lat: Any, lon: Any) -> tuple[Any, Any, Any]:
    """Earth-centred metres of a point on the ellipsoid."""
    sin_lat, cos_lat = sincos(lat * (_RADIANS / 2))
    sin_lon, cos_lon = sincos(lon * (_RADIANS / 2))
    normal = EQUATORIAL / np.sqrt(1 - _E2 * sin_lat * sin_lat)
    cos_lat *= normal
    return cos_lat * cos_lon, cos_lat * sin_lon, (1 - _E2) * normal * sin_lat


def from_ecef(x: Any, y: Any, z: Any) -> tuple[Any, Any]:
    """Latitude and longitude of the nearest point on the ellipsoid (Bowring's formula)."""
    p = np.sqrt(x * x + y * y)
    sine = z * (EQUATORIAL / POLAR)
    scale = 1 / np.sqrt(sine * sine + p * p)
    sine *= scale
    cosine = p * scale
    lat = np.arctan2(z + (_SECOND_E2 * POLAR) * sine * sine * sine, p - (_E2 * EQUATORIAL) * cosine * cosine * cosine)
    return lat * (1 / _RADIANS), np.arctan2(y, x) * (1 / _RADIANS)
