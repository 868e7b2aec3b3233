"""Angles with a hemisphere, or in degrees, minutes and seconds: in one cell, or in several columns."""

import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodp.columns.model import NO_FIX, Pair
from geodp.columns.values import INVISIBLE, MINUSES, Floats, Numbers, Table, distinct, read_numbers
from geodp.formats.cells import to_flags, to_floats

_PART = r"([0-9]+(?:[.,][0-9]+)?)"
_ANGLE = re.compile(
    rf"([NSEWO])?\s*([-+])?\s*{_PART}"
    rf"(?:(?:\s*(?:°|DEG|[D:*])\s*|[\s-]+){_PART}(?:(?:\s*['M:]\s*|[\s-]+){_PART}\s*(?:\"|'')?|\s*')?|\s*(?:°|DEG))?"
    r"\s*([NSEWO])?"
)
_SIGNS = str.maketrans(
    dict.fromkeys(MINUSES, "-")
    | dict.fromkeys("º˚度", "°")
    | dict.fromkeys("′’‘´`ʹ分", "'")
    | dict.fromkeys("″”“ʺ秒", '"')
    | dict.fromkeys(INVISIBLE, "")
)
_SIDE_WORDS = re.compile("(N)ORTH|(S)OUTH|(E)AST|(W)EST")
_CHINESE_SIDES = str.maketrans("北南东東西", "NSEEW", "纬緯经經経")
_SIDES = {
    "NS": {"N": 1, "NORTH": 1, "北": 1, "S": -1, "SOUTH": -1, "南": -1},
    "EW": {"E": 1, "EAST": 1, "东": 1, "W": -1, "WEST": -1, "西": -1},
}


def tidy(text: str) -> str:
    """Bring the many forms of minus, degree, minute, second and digit to one each."""
    return unicodedata.normalize("NFKC", text.translate(_SIGNS)).strip()


def split_angle(text: str) -> tuple[float, str] | None:
    """Read degrees, or degrees with minutes and seconds, as a signed number and its hemisphere letter, if any.

    Examples
    --------
    >>> split_angle("S0 30'00.0\\""), split_angle("−12,5°"), split_angle("12°61'")
    ((-0.5, 'S'), (-12.5, ''), None)
    """
    text = _SIDE_WORDS.sub(lambda side: side[0][0], tidy(text).upper().translate(_CHINESE_SIDES))
    match = _ANGLE.fullmatch(text.lstrip("'")) if len(text) < 64 else None
    if not match:
        return None
    before, sign, *written, after = match.groups()
    parts = [float(part.replace(",", ".")) for part in written if part]
    side = before or after or ""
    if (before and after) or (sign == "-" and side in ("N", "E")) or side == "O":  # Ost is east, and Ouest is west
        return None
    if any(part >= 60 for part in parts[1:2]) or any(part > 60 for part in parts[2:]):
        return None
    if not all(part.is_integer() for part in parts[:-1]):
        return None
    size = 0.0
    for place, part in enumerate(parts):  # from Python 3.12, `sum` rounds otherwise than a whole column's arrays do
        size += part / 60**place
    return -size if sign == "-" or side in ("S", "W") else size, side


def _read_angles(text: pa.Array, sides: str) -> Floats:
    """Read cells as `split_angle` does, NaN unless their hemisphere is none or one of `sides`, "NS" or "EW"."""
    values = np.full(len(text), np.nan)
    whole, last, sixty = "[0-9]{1,3}", r"(\.[0-9]{1,20})?", "[0-5]?[0-9]"
    usual = [f"{whole}{last}°?", f"{whole}° ?{sixty}{last}['′]", f"{whole}° ?{sixty}['′] ?{sixty}{last}[\"″]"]
    for parts, angle in enumerate(usual, 1):  # these need no loop in Python
        rows = to_flags(pc.match_substring_regex(text, f"^(([{sides}] ?|-)?{angle}|{angle} ?[{sides}])$"))
        if not rows.any():
            continue
        bare = pc.utf8_trim(found := text.filter(rows), f"{sides}- °'′\"″")
        for sign in "°'′" if parts > 1 else "":
            bare = pc.replace_substring(bare, sign, " ")
        numbers = to_floats(pc.ascii_split_whitespace(bare).flatten() if parts > 1 else bare).reshape(-1, parts)
        sizes = sum(numbers[:, place] / 60**place for place in range(parts))
        values[rows] = np.where(to_flags(pc.match_substring_regex(found, "[-SW]")), -sizes, sizes)
    cells, index = distinct(text.filter(rest := np.isnan(values)))
    angles = map(split_angle, cells)
    values[rest] = np.array([angle[0] if angle and angle[1] in sides else np.nan for angle in angles])[index]
    return values


def with_angles(numbers: Numbers, array: pa.Array, sides: str) -> Numbers:
    """Read as angles the cells of a plain column that are no `numbers`."""
    values, unreadable = numbers
    if unreadable.any() and pa.types.is_string(array.type):
        values[unreadable] = _read_angles(array.filter(unreadable), sides)
    return Numbers(values, unreadable & np.isnan(values))


def to_degrees(numbers: Numbers, rows: Table, pair: Pair, sides: str) -> Numbers:
    """Apply to one half of a pair its scale, its minutes and seconds, and its column of hemispheres."""
    values, unreadable = numbers
    if pair.scale != 1:
        unsigned = (values >= 2**31) & (values < 2**32)  # some exports store a negative number so
        values = np.where(values == NO_FIX, np.nan, values - unsigned * 2.0**32) / pair.scale
    parts, side = (pair.lat_parts, pair.lat_side) if sides == "NS" else (pair.lon_parts, pair.lon_side)
    for place, part in enumerate(parts, 1):
        sixtieths = read_numbers(rows.column(part)).values
        unreadable = unreadable | (~np.isnan(values) & ~((sixtieths >= 0) & (sixtieths <= 60)))
        values = values + np.copysign(sixtieths, values) / 60**place
    if pair.packed:
        degrees, minutes = np.divmod(np.abs(np.where(np.isinf(values), 99, values)), 100)
        unreadable = unreadable | (minutes >= 60)
        values = np.copysign(degrees + minutes / 60, values)
    if side is not None:
        cells, index = distinct(rows.column(side))
        signs = read_sides(cells, sides)[index]
        unreadable = unreadable | ((np.abs(values) > 0) & np.isnan(signs)) | ((values < 0) & (signs > 0))
        values = np.where(signs < 0, -np.abs(values), values)
    return Numbers(values, unreadable)


def read_sides(cells: list[Any], sides: str) -> Floats:
    """Read hemispheres, "NS" or "EW", as 1, -1 or NaN."""
    return np.array([_SIDES[sides].get(str(cell).strip().upper(), np.nan) for cell in cells], np.float64)
