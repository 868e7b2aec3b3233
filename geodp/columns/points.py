"""A whole position in one cell: WKT, WKB, GeoJSON, a geo: link, ISO 6709, an ODK geopoint or two numbers."""

import json
import math
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geodp.columns.angles import split_angle, tidy
from geodp.columns.names import axis_of
from geodp.columns.values import NUMBER, Floats, Mask, has_value, lengths, plain, where
from geodp.formats.cells import to_flags, to_floats
from geodp.formats.objects import python_values

_WKT_FORM = "POINT ({lon} {lat})"
_GEOJSON = '{"type": "Point", "coordinates": [{lon}, {lat}]}'
_WKT = re.compile(
    rf"(?:SRID=([0-9]+);\s*)?POINT\s*(?:ZM|Z|M)?\s*\(\s*({NUMBER})\s+({NUMBER})(?:\s+{NUMBER}){{0,2}}\s*\)", re.I
)
_GEO_LINK = re.compile(rf"geo:({NUMBER}),({NUMBER})(?:,{NUMBER})?(?:[;?].*)?", re.I)
_HEX_WKB = re.compile(r"^0[01](?:[0-9A-Fa-f]{2}){20,40}$")
_WKB_BYTES = range(21, 42)  # from x and y alone to x, y, z and m with an SRID
_SIXTIETHS = r"(\d\d)?(\d\d)?(\.\d+)?"
_ISO_6709 = re.compile(rf"([-+])(\d\d){_SIXTIETHS}([-+])(\d{{3}}){_SIXTIETHS}([-+][\d.]+)?(CRSWGS.?84)?/?")
_GEOPOINT = re.compile(rf"(-?\d+\.\d+) +(-?\d+\.\d+) +({NUMBER})(?: +({NUMBER}))?")  # then height and accuracy
_BETWEEN = (r"\s*[;|/]\s*", r",\s+", r"\s*,\s*", r"\s+", r"(?<=[NS])\s*", r"\s*(?=[EW])")
_BRACKETS = {"(": ")", "[": "]"}


class Point(NamedTuple):
    """Two numbers from one cell, and a `form` in which to write the like, with {lat} and {lon} for them.

    Where the cell does not say which is which, `labelled` is False and `lat` is simply the first.
    """

    lat: float
    lon: float
    form: str
    labelled: bool = True
    crs: str | None = None


def read_cell(cell: Any) -> Point | None:
    """Read a cell of any type, or give None if it is no point.

    Examples
    --------
    >>> read_cell("POINT Z (2 1 9)")[:3], read_cell("(1,5; 2,5)")[:3]
    ((1.0, 2.0, 'POINT ({lon} {lat})'), (1.5, 2.5, '({lat}; {lon})'))
    """
    if isinstance(cell, dict):
        return _from_object(cell)
    if isinstance(cell, list):
        numeric = len(cell) == 2 and all(isinstance(part, float) for part in cell)
        return Point(cell[0], cell[1], "[{lat}, {lon}]", labelled=False) if numeric else None
    if isinstance(cell, str) and not _HEX_WKB.match(cell := cell.strip()):
        return _from_text(tidy(cell)) if len(cell) <= 400 else None
    if isinstance(cell, str) or (isinstance(cell, bytes) and len(cell) in _WKB_BYTES):
        is_point, lat, lon, srid = _read_wkb(cell)
        return _with_srid(float(lat), float(lon), srid) if is_point else None
    return None


def _from_text(text: str) -> Point | None:
    if match := _WKT.fullmatch(text):
        return _with_srid(float(match[3]), float(match[2]), match[1])
    if match := _GEO_LINK.fullmatch(text):
        return Point(float(match[1]), float(match[2]), "geo:{lat},{lon}")
    if match := _ISO_6709.fullmatch(text):
        north, east = (_iso_angle(*match.groups("")[at : at + 5]) for at in (0, 5))
        return Point(north[0], east[0], "{lat}, {lon}") if north and east else None
    if match := _GEOPOINT.fullmatch(text):
        lat, lon, height, accuracy = map(float, match.groups("nan"))
        is_odk = accuracy >= 0 and math.dist((lat, lon), (height, accuracy)) > 3  # and not a box's other corner
        return Point(lat, lon, "{lat} {lon}", is_odk) if is_odk or not match[4] else None
    if text.startswith("{"):
        try:
            return _from_object(json.loads(text.replace("'", '"')))
        except ValueError:
            return None
    if text and _BRACKETS.get(text[0]) == text[-1]:
        point = _from_two(text[1:-1].strip())
        return point and point._replace(form=text[0] + point.form + text[-1])
    return _from_two(text)


def _iso_angle(sign: str, degrees: str, minutes: str, seconds: str, fraction: str) -> tuple[float, str] | None:
    return split_angle(sign + f"{degrees} {minutes} {seconds}".strip() + fraction)


def _with_srid(lat: float, lon: float, srid: object) -> Point:
    return Point(lat, lon, f"SRID={srid};{_WKT_FORM}", crs=f"EPSG:{srid}") if srid else Point(lat, lon, _WKT_FORM)


def _read_wkb(cells: NDArray[np.object_] | bytes | str) -> tuple[Mask, Floats, Floats, NDArray[np.intc]]:
    """Give which cells are points, their y and x, and their SRID or 0."""
    import shapely

    with np.errstate(invalid="ignore"):
        shapes = shapely.from_wkb(cells, on_invalid="ignore")
    is_point = shapely.get_type_id(shapes) == shapely.GeometryType.POINT
    return is_point, shapely.get_y(shapes), shapely.get_x(shapes), shapely.get_srid(shapes)


def _from_object(cell: dict[str, Any]) -> Point | None:
    try:
        if cell.get("type") == "Point":
            return Point(float(cell["coordinates"][1]), float(cell["coordinates"][0]), _GEOJSON)
        keys = {axis.axis: key for key in cell if (axis := axis_of(key)) and not axis.stem and axis.scale == 1}
        lat, lon = keys["lat"], keys["lon"]
        form = f"{{{json.dumps(lat)}: {{lat}}, {json.dumps(lon)}: {{lon}}}}"
        north, east = (math.nan if cell[key] is None else float(cell[key]) for key in (lat, lon))
        return Point(north, east, form)
    except (LookupError, TypeError, ValueError, OverflowError):
        return None


def _from_two(text: str) -> Point | None:
    for between in _BETWEEN:
        halves = re.split(between, text)
        halves = [half for half in halves if half] if "(?" in between else halves
        if len(halves) != 2 or not (first := _half(halves[0])) or not (second := _half(halves[1])):
            continue
        gap = text[len(halves[0]) : len(text) - len(halves[1])]
        if gap == "," and "." not in text:  # "48,137" is one number
            return None
        form = "{lat}" + (gap if gap.strip() else " ") + "{lon}"
        if not first[1] and not second[1]:
            return Point(first[0], second[0], form, labelled=False)
        lat, lon = (first, second) if first[1] in ("N", "S") else (second, first)
        return Point(lat[0], lon[0], "{lat}, {lon}") if lat[1] in ("N", "S") and lon[1] in ("E", "W") else None
    return None


def _half(text: str) -> tuple[float, str] | None:
    if re.fullmatch(NUMBER, text):
        return float(text), ""
    angle = split_angle(text)
    could_be_time = re.search(r"[0-9][\s:-]+[0-9]", text)
    return None if angle and not angle[1] and could_be_time else angle


def turned(form: str) -> str:
    """Give a form with its two numbers the other way round."""
    return "{lon}".join(part.replace("{lon}", "{lat}") for part in form.split("{lat}"))


def read_points(array: pa.Array | pa.ChunkedArray, form: str) -> tuple[Floats, Floats, Mask]:
    """Read a column whose cells are mostly in `form`. Give latitude, longitude and which cells cannot be read."""
    array = plain(array)
    lat, lon = np.full((2, len(array)), np.nan)
    rest, is_wkb = np.array(array.is_valid()), np.zeros(len(array), np.bool_)
    if pa.types.is_string(array.type):
        pattern = re.escape(form).replace(r"\ ", " +")
        for name in ("lat", "lon"):
            pattern = pattern.replace(rf"\{{{name}\}}", rf"(?P<{name}>-?[0-9]+\.[0-9]+)")
        found = pc.extract_regex(array, "^" + pattern.replace("POINT +", "POINT ?") + "$")
        lat[:], lon[:] = (to_floats(pc.struct_field(found, name)) for name in ("lat", "lon"))
        rest = np.isnan(lat) & (lengths(array) > 0)
        rest[rest] = has_value(array.filter(rest))
        is_wkb[rest] = to_flags(pc.match_substring_regex(array.filter(rest), _HEX_WKB.pattern))
    elif pa.types.is_binary(array.type) or pa.types.is_large_binary(array.type):
        is_wkb = np.isin(lengths(array), _WKB_BYTES)
    if is_wkb.any():
        is_point, lat[is_wkb], lon[is_wkb], srids = _read_wkb(np.asarray(array.filter(is_wkb)))
        stated = re.match("SRID=([0-9]+);", form)
        rest[is_wkb] = ~(is_point & np.isin(srids, [0, int(stated[1]) if stated else 0]))
        lat[rest] = lon[rest] = np.nan
    lon_first = form.index("{lon}") < form.index("{lat}")
    unreadable = np.zeros(len(array), np.bool_)
    for row, point in zip(np.flatnonzero(rest), map(read_cell, python_values(array.filter(rest))), strict=True):
        if point is None or (point.crs and not form.startswith(point.form.partition("POINT")[0])):
            unreadable[row] = True
        else:
            lat[row], lon[row] = (point.lon, point.lat) if lon_first and not point.labelled else point[:2]
    return lat, lon, unreadable


def write_points(lat: pa.Array, lon: pa.Array, form: str, present: Mask) -> pa.Array:
    """Join two columns of text in a form."""
    numbers = {"{lat}": lat, "{lon}": lon}
    pieces = [numbers.get(piece, piece) for piece in re.split(r"(\{lat\}|\{lon\})", form)]
    return where(pc.binary_join_element_wise(*pieces, ""), present)
