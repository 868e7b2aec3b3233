"""Dates and times as people type them: a table of formats. ISO 8601 and Unix times do not need it.

A pattern finds the fields of a cell, since ``strptime`` knows no other language or zone name. The fields are Y, m, d,
H, M and S as in ``strptime``; a, b and c for a date of unknown order; B the month's name, f the fraction, p and q the
half of the day, and z the zone. A cell that matches is released as it is, so no pattern may take free text.
"""

import re
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodp.columns.model import Spelling, Times
from geodp.columns.names import words
from geodp.columns.values import DAY, Floats, distinct, lengths, read_numbers, where
from geodp.formats.cells import to_flags, to_floats

_ZONE_NAME = r"\[(?:UTC|[A-Z][a-z]+/[A-Za-z_/+-]+)\]| \([A-Za-z ]+ Time\)"
_ZONE = f"(?P<z> ?(?:Z|UTC|[A-Z]{{1,4}}T|MES?Z|MSK|WIB)?(?:[-+][0-9]{{1,2}}(?::?[0-9]{{2}})?)?(?:{_ZONE_NAME})?)"
_FRACTION = "(?P<f>[.,:][0-9]{1,9})?"
_HALF = "(?:[ \u00a0\u202f]*(?P<p>[AaPp]\\.?[Mm]\\.?))?"
_EASTERN_HALF = "(?:(?P<q>上午|下午|午前|午後|오전|오후) ?)?"
_WEEKDAY = (
    "(?:(?i:[a-zà-ÿ]{2,3}|thurs|tues|[a-z]{3,7}(?:day|tag|dag|woch|di|dì)|dimanche|domenica|domingo|s[aá]ba[dt]o"
    "|lunes|martes|mi[eé]rcoles|jueves|viernes|segunda|terça|quarta|quinta|sexta)\\.?,? +)?"
)


def _clock(mark: str) -> str:
    minutes = f"(?P<H>[0-9]{{1,2}}){mark}(?P<M>[0-9]{{1,2}})"
    return f"{_EASTERN_HALF}{minutes}(?:(?:{mark}|[分분] ?)(?P<S>[0-9]{{1,2}}){_FRACTION})?[分秒분초]?{_HALF}"


_THEN = f"(?:(?:[T_:]|,? *| at | - ){_clock('(?:[:：.h-]|[时時点시] ?)')}(?: Uhr)?)?{_ZONE}"
_DAY = "(?P<d>[0-9]{1,2})(?:st|nd|rd|th)?"
_MONTH = "(?P<B>[A-Za-zÀ-ÿ]{3,10})"
_YEAR = "(?P<Y>[0-9]{4}|[0-9]{2})"
FORMATS = tuple(  # each means the same to Arrow's RE2 and to Python's `re`
    re.compile(f"^{pattern}$")
    for pattern in (
        f"(?P<Y>[0-9]{{4}})[-/.:年년] ?(?P<m>[0-9]{{1,2}})[-/.:月월] ?(?P<d>[0-9]{{1,2}})[日号일.]?{_THEN}",
        f"{_WEEKDAY}(?P<a>[0-9]{{1,2}})[-/.](?P<b>[0-9]{{1,2}})[-/.](?P<c>[0-9]{{4}}|[0-9]{{2}}){_THEN}",
        f"{_clock('(?:[:：]|[时時点시] ?)')}{_ZONE}",
        f"{_WEEKDAY}{_DAY}[-./ ]*(?:de )?{_MONTH}[-.,/ ]*(?:de )?{_YEAR}{_THEN}",
        f"{_WEEKDAY}{_MONTH}[-./ ]+{_DAY}[-,/ ]+{_YEAR}{_THEN}",
        f"{_WEEKDAY}{_MONTH} +{_DAY} {_clock(':')}{_ZONE} (?P<Y>[0-9]{{4}})",
        "(?P<Y>[0-9]{4})(?P<m>[0-9]{2})(?P<d>[0-9]{2})[T _-]"
        f"(?P<H>[0-9]{{2}}):?(?P<M>[0-9]{{2}})(?::?(?P<S>[0-9]{{2}}){_FRACTION})?{_ZONE}",
        "(?P<a>[0-9]{2})(?P<b>[0-9]{2})(?P<c>[0-9]{2})[T _]"
        f"(?P<H>[0-9]{{2}})(?P<M>[0-9]{{2}})(?P<S>[0-9]{{2}}){_FRACTION}{_ZONE}",
    )
)
_MONTHS = (  # the beginnings of the English, German, French, Spanish, Italian, Portuguese and Dutch names
    "jan ene gen", "feb fev", "mar mae mrz mrt maa", "apr avr abr", "may mai mag mei", "jun juin giu", "jul juil lug",
    "aug aou ago", "sep set", "oct okt ott out", "nov", "dec dez dic",
)  # fmt: skip
_ZONE_HOURS = {  # not CST, IST or BST, which each name several zones
    "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2, "MEZ": 1,
    "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11,
    "AKST": -9, "AKDT": -8, "HST": -10, "NST": -3.5, "NDT": -2.5, "BRT": -3, "ART": -3, "WEST": 1, "WAT": 1, "CAT": 2,
    "SAST": 2, "EAT": 3, "PKT": 5, "ICT": 7, "WIB": 7, "AWST": 8, "ACST": 9.5, "ACDT": 10.5, "NZST": 12, "NZDT": 13,
    "WET": 0, "UTC": 0, "GMT": 0, "UT": 0, "Z": 0,
}  # fmt: skip


def is_dated(pattern: re.Pattern[str]) -> bool:
    return "d" in pattern.groupindex or "a" in pattern.groupindex


def read_text(text: pa.Array, spelling: Spelling) -> Times:
    """Read each cell in the first format that fits it: among those with a date, or those without, as `spelling` is."""
    text = pc.utf8_trim_whitespace(text)
    wall, offsets = np.full((2, len(text)), np.nan)
    rest = lengths(text) > 0
    for pattern in FORMATS:
        if not rest.any() or spelling.dated != is_dated(pattern):
            continue
        found = pc.extract_regex(text.filter(rest), pattern.pattern)
        if not len(rows := np.flatnonzero(rest)[to_flags(found.is_valid())]):
            continue
        fields = dict(zip(found.type.names, found.drop_null().flatten(), strict=True))
        wall[rows], offsets[rows], rest[rows] = _time_of_day(fields), _look_up(fields["z"], zone_offset), False
        if "a" in fields:
            wall[rows] += _midnights(*(_number(fields[name]) for name in "abc"), orders=spelling.orders)
        elif spelling.dated:
            month = _look_up(fields["B"], _month) if "B" in fields else to_floats(fields["m"])
            wall[rows] += _midnights(_number(fields["Y"]), month, to_floats(fields["d"]), orders=("ymd",))
    return Times(wall - np.nan_to_num(offsets), offsets)


def _number(field: pa.Array) -> Floats:
    """Read a field that may be a year. The year 0001 is a placeholder, and not short for 2001."""
    return np.where((lengths(field) == 4) & (to_floats(field) < 1000), np.nan, to_floats(field))


def read_digits(array: pa.Array, spelling: Spelling) -> Times:
    """Read numbers such as 20240501, 202405010730 or 073015. Only seconds may have a fraction."""
    numbers, digits = read_numbers(array).values, spelling.digits
    clock_digits = max(digits - 8, 0) if spelling.dated else digits
    fits = (numbers >= 0) & (numbers < 10.0**digits) & (np.round(numbers, 3 * (clock_digits == 6)) == numbers)
    if pa.types.is_string(array.type):  # 48.137 is no time, though 000048.137 is
        fits &= to_flags(pc.match_substring_regex(array, rf"^\s*([0-9]+|[0-9]{{{digits - 1},}}[.,].*)\s*$"))
    date, clock = np.divmod(np.where(fits, numbers, np.nan), 10.0**clock_digits)
    clock *= 10 ** (6 - clock_digits)
    seconds = _seconds(clock // 10_000, clock // 100 % 100, clock % 100)
    if spelling.dated:
        date[(date < 1e7) & (digits >= 8)] = np.nan
        seconds += _midnights(date // 10_000, date // 100 % 100, date % 100, orders=spelling.orders)
    return Times(seconds)


def _midnights(*numbers: Floats, orders: tuple[str, ...]) -> Floats:
    """Read the three numbers of each date in the first of the `orders` that gives a real one."""
    found = np.full(len(numbers[0]), np.nan)
    for order in orders:
        year, month, day = (numbers[order.index(part)] for part in "ymd")
        year = np.where(year < 100, (year + 31) % 100 + 1969, year)  # as POSIX has it
        months = np.nan_to_num((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        start, end = ((months + more).astype("datetime64[D]").astype(np.float64) for more in (0, 1))
        is_real = (year >= 1000) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
        found = np.where(np.isnan(found) & is_real, (start + day - 1) * DAY, found)
    return found


def _time_of_day(fields: Mapping[str, pa.Array]) -> Floats:
    """Give seconds since midnight. Unlike ``strptime``, this takes 24:00, leap seconds and fractions."""
    hour, minute, second = (np.nan_to_num(to_floats(where(fields[name], lengths(fields[name]) > 0))) for name in "HMS")
    if lengths(fields["f"]).any():
        second = second + to_floats(pc.utf8_replace_slice(fields["f"], 0, 1, "0."))
    for name in fields.keys() & {"p", "q"}:
        half = _look_up(fields[name], _half_of_day)
        hour = np.where(np.isnan(half) | (hour > 12), hour, hour % 12 + half)
    return _seconds(hour, minute, second)


def _seconds(hour: Floats, minute: Floats, second: Floats) -> Floats:
    seconds = hour * 3600 + minute * 60 + second
    return np.where((seconds > DAY) | (minute >= 60) | (second >= 61), np.nan, seconds)


def _look_up(text: pa.Array, value: Callable[[str], float]) -> Floats:
    cells, index = distinct(text)
    return np.array([value(cell) for cell in cells], np.float64)[index]


def _half_of_day(text: str) -> float:
    return 12 * text.startswith(("P", "p", "下午", "午後", "오후")) if text else np.nan


def _month(text: str) -> float:
    word = "".join(words(text))
    return next((number for number, names in enumerate(_MONTHS, 1) if word.startswith(tuple(names.split()))), np.nan)


def zone_offset(zone: str) -> float:
    """Give a zone's seconds east of UTC, or NaN if there is none or it is unknown."""
    if match := re.search("([-+])([0-9]{1,2}?):?([0-9]{2})?(?![0-9:])", zone):
        return (int(match[2]) * 3600 + int(match[3] or 0) * 60) * (-1 if match[1] == "-" else 1)
    return 3600 * _ZONE_HOURS.get(re.sub(_ZONE_NAME, "", zone).strip(), np.nan)
