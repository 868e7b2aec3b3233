"""Work out how a position is written: its unit, decimal mark and hemispheres, and the order within one cell."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodp.columns.angles import read_sides, split_angle, with_angles
from geodp.columns.model import Pair
from geodp.columns.names import SCALES, SEMICIRCLES, axis_of, label, words
from geodp.columns.points import read_cell, turned
from geodp.columns.sample import Column, Sample
from geodp.columns.values import Floats, plain, read_numbers
from geodp.crs import own_name, system_of
from geodp.errors import DataError, UsageError
from geodp.formats.model import Dialect

DATUMS = {"wgs84": "WGS 84", "gcj02": "GCJ-02", "bd09": "BD-09"}
CHINESE_DATUMS = "gcj02", "bd09"
_DATUM_WORDS = {
    "wgs84": "wgs",
    "gcj02": r"gcj|gaode|\bamap|tencent|高德|腾讯|火星|国测",
    "bd09": r"\b(lat|lon|lng)?bd(lat|lon|lng)?\b|bd 0?9|baidu|百度",
}
_WGS84 = ("EPSG:4326", "4326", "WGS84", "OGC:CRS84", "CRS84")
_MOST = 0.9  # of a column's cells; the others may be typing errors
_NOT_DEGREES = 0.25  # the share of numbers over 180 at which a pair is in another unit
_SIDE_NAME = re.compile(r"\d*|(column|unnamed)\d*|(ns|ew|we|eo|northsouth|eastwest|hemi\w*|半球|南北|东西)\d*")


@dataclass(frozen=True)
class Frame:
    """What --crs says about the numbers. ``Frame()`` says nothing."""

    crs: str | None = None
    projected: bool = False
    scale: float | None = None
    first: str | None = None  # which of two bare numbers in one cell comes first


def frame_of(crs: str | None) -> Frame:
    """Understand a CRS, or a unit of whole numbers such as "E7"."""
    if crs is None:
        return Frame()
    text = str(crs).strip()
    if scale := SCALES.get(text.lower()):
        return Frame(scale=scale)
    if text.upper().replace(" ", "") in _WGS84:
        return Frame(first="lon" if "CRS84" in text.upper() else "lat")
    system = system_of(text)
    if system.to_degrees is None:
        return Frame()
    return Frame(own_name(text) or text, system.projected, first="lon" if system.projected else None)


def _angle_unit(name: str) -> str | None:
    """Give "radians" or "grads" if a name states that unit. "Grad" alone is German for degrees."""
    text = " ".join(words(name))
    if re.search(r"(\b|lat|lon|lng|long|ude)rads?\b|\brad(lat|lon|lng)|(?<!g)radian|bogenmass|弧度|радиан", text):
        return "radians"
    return "grads" if re.search(r"\b(gon|grads|gradians?|neugrad)\b", text) else None


def datum_of(name: str) -> str | None:
    """Give "gcj02", "bd09" or "wgs84" if a name states that datum, or a map that uses it.

    Examples
    --------
    >>> datum_of("lngGCJ02"), datum_of("百度经度"), datum_of("lambda_lat")
    ('gcj02', 'bd09', None)
    """
    text = " ".join(words(name))
    return next((datum for datum, pattern in _DATUM_WORDS.items() if re.search(pattern, text)), None)


def two_columns(sample: Sample, lat: str, lon: str, frame: Frame) -> Pair:
    """Work out the notation of a position that is kept in two columns."""
    if frame.projected:
        both = pa.chunked_array([sample[name].array for name in (lat, lon) if sample[name].is_text], pa.string())
        mark = number_mark(both, sample.source.dialect, f"{sample.source.name}: {label(sample.names, lat)}")
        return Pair(lat, lon, frame.crs, projected=True, mark=mark)
    sides = _side_column(sample, lat, "NS", any_name=True), _side_column(sample, lon, "EW", any_name=True)
    if any(sides) and not all(sides):  # two neighbours that both fit are no accident, whatever they are called
        sides = _side_column(sample, lat, "NS"), _side_column(sample, lon, "EW")
    pair = Pair(lat, lon, frame.crs, lat_side=sides[0], lon_side=sides[1])
    sizes = np.abs(np.concatenate([half.values for half in sample.halves(pair)]))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    whole = bool(len(sizes) and (sizes == np.floor(sizes)).all())
    large = np.count_nonzero(sizes > 180) >= max(_NOT_DEGREES * len(sizes), 1)
    if whole and (lat_parts := _part_columns(sample, lat)) and (lon_parts := _part_columns(sample, lon)):
        return replace(pair, lat_parts=lat_parts, lon_parts=lon_parts)
    unit = _angle_unit(lat) if frame == Frame() and _angle_unit(lat) == _angle_unit(lon) else None
    if unit and np.sum(sizes * system_of(unit).degrees <= 360) >= _MOST * len(sizes):
        return replace(pair, crs=unit)
    if len(sizes) and not large and not (whole and frame.scale):  # degrees, whatever the name says
        return pair
    named = max((axis.scale for name in (lat, lon) if (axis := axis_of(name))), default=1.0)
    if scale := frame.scale or (named if named != 1 else None):
        return replace(pair, scale=scale, integers=scale == named != SEMICIRCLES)
    if large and whole and words(lat)[-2:] == ("position", "lat"):  # as FIT converters name them
        return replace(pair, scale=SEMICIRCLES)
    if large and (pair.lat_side or _side_letter(sample[lat])):
        return replace(pair, packed=bool(np.mean((sizes % 100 < 60) & (sizes <= 18_000)) > 0.99))
    return pair


def number_mark(column: pa.Array | pa.ChunkedArray, dialect: Dialect | None, name: str, *, whole: bool = False) -> str:
    """Judge the decimal mark of a column in which "2,300" could be 2300 or 2.3, or raise `DataError`.

    The column's other cells decide, and then the file's own mark. `whole` says that the numbers count something, so
    that three decimals are unlikely. `name` begins the message.
    """
    text, usual = plain(column), dialect.decimal if dialect else "."
    if not pa.types.is_string(text.type):
        return usual

    def holds(pattern: str) -> bool:
        return bool(pc.any(pc.match_substring_regex(text, rf"^\s*[-+−]?({pattern})\s*$")).as_py())

    def shows(mark: str, other: str) -> bool:
        no_group = rf"\d*[{mark}](\d\d?|\d{{4,}})|(0?|\d{{4,}})[{mark}]\d+"
        return holds(rf"{no_group}|\d+([{other}'’\p{{Z}}]\d{{3}})+([{other}]\d{{3}}|[{mark}]\d+)")

    shown = [mark for mark, other in (".,", ",.") if shows(mark, other)]
    doubtful = [mark for mark in ".," if holds(rf"[1-9]\d?\d?[{mark}]\d{{3}}")]
    if len(shown) == 1:
        return shown[0]
    if not doubtful or (not shown and usual not in doubtful):
        return usual
    # A program that writes 45 without decimals does not write 2.3 with three.
    looks_grouped = whole or (holds(r"[1-9]\d?\d?") and holds(r"\d+[.,]\d\d0"))
    if not shown and doubtful == [usual] and not looks_grouped:
        return usual
    if not shown and doubtful == [","] and dialect and dialect.separator == ",":
        return "."
    raise DataError(
        f'{name} has numbers in which "{doubtful[0]}" may group thousands or begin the decimals. '
        "Save them without thousands separators, and with other than three decimals."
    )


def _part_columns(sample: Sample, name: str) -> tuple[str, ...]:
    """Give the columns of minutes and seconds that follow a column of whole degrees."""
    found = []
    for other, unit in zip(sample.names[sample[name].index + 1 :], ("min(ute)?s?$", "sec(ond)?s?$"), strict=False):
        if not ((axis := axis_of(other)) and re.search(unit, axis.stem)):
            break
        found.append(other)
    return tuple(found)


def _side_column(sample: Sample, name: str, sides: str, *, any_name: bool = False) -> str | None:
    """Find the column of hemispheres for a coordinate: beside it, or named for it.

    A neighbour such as "wind" or "approved" can hold N too, and must not move positions to another hemisphere.
    """
    names, at, own = sample.names, sample[name].index, axis_of(name)
    related = [
        other
        for other in names
        if "".join(words(other)) in (sides.lower(), sides.lower() + "indicator")
        or (own and other != name and (axis := axis_of(other)) and axis.axis == own.axis and own.stem in axis.stem)
    ]
    related.sort(key=lambda other: (abs(sample[other].index - at), sample[other].index < at))
    for other in [*related, *names[at + 1 : at + 2], *names[max(at - 1, 0) : at]]:
        cells = sample[other].spread(30) if sample[other].is_text else []
        is_named = any_name or other in related or _SIDE_NAME.fullmatch("".join(words(other)))
        if is_named and np.isfinite(read_sides(cells, sides)).sum() > _MOST * len(cells):
            return other
    return None


def _side_letter(column: Column) -> str:
    """Give a hemisphere letter that a column's cells carry, or ""."""
    angles = [split_angle(cell) for cell in column.spread(5) if isinstance(cell, str)]
    return angles[0][1] if angles and angles[0] and all(angle and angle[1] for angle in angles) else ""


def one_column(column: Column, frame: Frame, *, named: bool = False) -> Pair | None:
    """Read a column as whole positions, if it holds such. Raise `UsageError` if their order or CRS is unknown.

    Two bare numbers count only if they are as precise as positions are, or the column was `named` by the user.
    """
    if not (named or column.may_hold_points()):
        return None
    name, cells = column.name, column.spread(50)
    points = list(filter(None, map(read_cell, cells)))
    if not points or (2 * len(points) <= len(cells) and not named):
        return None
    point = points[0]
    frame = frame_of(point.crs) if point.crs else frame
    pair = Pair(name, name, frame.crs, frame.projected, form=point.form)
    if point.labelled:
        return pair
    halves = np.abs([point[:2] for point in points]).T
    fits = frame.projected or (np.mean(halves <= 180) > _MOST and halves.max() > 1)
    if not (named or _order_of(name) or (fits and all(map(_is_precise, halves)))):
        return None
    over_90 = (halves > 90).sum(axis=1)
    by_range = None if over_90[0] == over_90[1] else "lon" if over_90[0] > over_90[1] else "lat"
    first = frame.first or _order_of(name) or by_range
    if first is None and (named or re.fullmatch(r"\(?\{lat\}\s*[,;]\s*\{lon\}\)?", point.form)):
        first = "lat"  # as ISO 6709 and every map's search box have it; lists and KML differ
    if first == "lon":  # CRS84 is WGS 84 with longitude first, so a receipt records the order
        pair = replace(pair, form=turned(point.form), crs=pair.crs or (frame.first and "OGC:CRS84"))
    if first is None:
        raise UsageError(
            "its two numbers fit in either order. Pass --crs EPSG:4326 if latitude is first, or --crs OGC:CRS84 if "
            "longitude is."
        )
    return pair


def _order_of(name: str) -> str | None:
    """Give "lat" or "lon", whichever comes first in a name that holds both, such as "LngLat"."""
    text = "".join(words(name))
    lat, lon = re.search("lat|纬|緯", text), re.search("lon|lng|经|經", text)
    if lat and lon and "经纬" not in text and "經緯" not in text:  # 经纬度 is just the word for coordinates
        return "lat" if lat.start() < lon.start() else "lon"
    return "lon" if "xy" in words(name) else None


def _is_precise(values: Floats) -> bool:
    """Tell whether numbers have more than two decimals, as prices and most measurements do not."""
    values = values[np.isfinite(values) & (values != 0)]
    return bool(len(values) and np.mean(np.abs(values * 100 - np.rint(values * 100)) > 1e-6) >= 0.5)


def looks_like_degrees(column: Column) -> bool:
    """Tell whether a column holds precise numbers within ±180, or angles with a hemisphere."""
    if _side_letter(column):
        return True
    if not column.cells or re.search(r"\d[:-]\d", str(column.cells[0])):  # a time or a date also reads as an angle
        return False
    values = with_angles(read_numbers(column.examples), column.examples, "NS").values
    return bool(np.mean(np.abs(values) <= 181) > _MOST) and _is_precise(values)  # 181 is AIS for "no position"


def looks_like_longitudes(sample: Sample, name: str) -> bool:
    """Tell whether a column of degrees has an E or W, in it or after it, or enough numbers over 90."""
    column = sample[name]
    return (
        _side_letter(column) in ("E", "W")
        or _side_column(sample, name, "EW") in sample.names[column.index + 1 : column.index + 2]
        or bool(np.mean(np.abs(with_angles(read_numbers(column.examples), column.examples, "EW").values) > 90) > 0.05)
    )
