"""What a column's name says about it, in any case, fused or in another language, and how a message names a column."""

import re
import shlex
import unicodedata
from functools import cache, lru_cache
from typing import NamedTuple

import pyarrow as pa

from geodp.errors import UsageError

SEMICIRCLES = 2**31 / 180  # to a degree, as Garmin counts
by_name = lru_cache(maxsize=4096)  # the files of a folder share their names

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|[^\W_A-Za-z0-9]+")
_UNACCENTED = str.maketrans({"ß": "ss", "æ": "ae", "Æ": "AE"} | dict(zip("łŁøØıđĐ", "lLoOidD", strict=True)))


@by_name
def words(name: str) -> tuple[str, ...]:
    """Split a name into lower-case words without accents.

    Examples
    --------
    >>> words("pickupLatitude_E7"), words("GPSLänge"), words("任务gps 纬度")
    (('pickup', 'latitude', 'e', '7'), ('gps', 'lange'), ('任务', 'gps', '纬度'))
    """
    decomposed = unicodedata.normalize("NFKD", name.translate(_UNACCENTED))
    bare = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", decomposed))
    return tuple(word.lower() for word in _WORD.findall(bare))


@cache
def vocabulary(text: str) -> frozenset[str]:
    """Give the words of a text, in the form that `words` gives them."""
    return frozenset("".join(words(word)) for word in text.split())


class Axis(NamedTuple):
    """A name read as one half of a position. Two halves with the same `stem` belong together."""

    axis: str  # "lat" or "lon"; "y" or "x" where the name does not promise degrees
    stem: str
    certain: bool  # False where ordinary words look the same: "plate", "salon", "Breite"
    scale: float = 1.0


def _any_of(text: str) -> str:
    return f"({'|'.join(sorted(vocabulary(text), key=lambda word: (-len(word), word)))})"


_LATITUDE = _any_of(
    "latitude lattitude latitud latitudine latitudes breitengrad breedtegraad breddegrad szerokość enlem "
    "leveysaste lintang широта 纬度 緯度 北纬 北緯 위도 weidu"
)
_LONGITUDE = _any_of(
    "longitude longtitude logitude longitute longitud longitudine longitudes längengrad laengengrad lengtegraad "
    "lengdegrad længdegrad długość boylam pituusaste bujur долгота 经度 經度 経度 东经 東經 東経 경도 jingdu"
)
_GEODETIC = r"(?:coord\w*|koord\w*|pos|point|gps|utm|gcs\w*|wgs\w*)"
_FUSED = r"[a-z]({0})\b|\b({0})(?!ency|e\b|er|est|ion)[a-z]"
# Whether a match is certain, and a pattern for each axis. The first row that fits decides: "lat_x" comes from a join.
_HALVES = (
    (True, {"lat": f"{_LATITUDE}(?!inal)", "lon": f"{_LONGITUDE}(?!inal)"}),
    (True, {"y": "(northing|hochwert|nordwert|纵坐标)", "x": "(easting|rechtswert|ostwert|横坐标)"}),
    (True, {"lat": r"\b(lat[sit]?|breite|sirka|φ)\b", "lon": r"\b(lons?|long[si]?|lngs?|lae?nge|delka|λ)\b"}),
    (False, {"y": r"\b(y|north|nord)\b", "x": r"\b(x|east|ost)\b"}),
    (False, {"lat": _FUSED.format("lat"), "lon": _FUSED.format("long|lon|lng")}),
    (False, {axis: rf"{_GEODETIC}({axis})\b|\b({axis}){_GEODETIC}" for axis in "yx"}),
)
_EVERYDAY = vocabulary("long breite länge laenge szerokość długość šířka délka")
_NOT_A_PLACE = vocabulary(
    "err error errors std stdev stddev sd sigma acc accel acceleration accuracy delta diff dev deviation var variance "
    "precision uncertainty span vel velocity speed offset force resolution ac gforce lateral"
)
_DECORATION = vocabulary("n s e w ns ew deg degree degrees dd decimal")
# Steps to a degree. Meshtastic's "latitude_i" and MAVLink's "lat_int" are in E7.
SCALES = {"e7": 1e7, "i": 1e7, "int": 1e7, "e6": 1e6, "microdegrees": 1e6, "e5": 1e5, "semicircles": SEMICIRCLES}


@by_name
def axis_of(name: str) -> Axis | None:
    """Read a name as half of a position. An uncertain reading counts only beside its other half.

    Examples
    --------
    >>> axis_of("pickuplon").stem == axis_of("PickupLat").stem, axis_of("latency")
    (True, None)
    """
    parts = words(name)
    if _NOT_A_PLACE.intersection(parts):
        return None
    text, scale = " ".join(parts), 1.0
    if unit := re.search(r"(?:\b(?:1 )?|(?<=lat|lon|lng|ude))(e [567]|microdegrees|semicircles|(?<= )i(nt)?$)\b", text):
        text, scale = text[: unit.start()] + text[unit.end() :], SCALES[unit[1].replace(" ", "")]
    for certain, patterns in _HALVES:
        found = [(axis, match) for axis, pattern in patterns.items() if (match := re.search(pattern, text))]
        if len(found) > 1:  # "lat_lon" holds both halves
            return None
        for axis, match in found:
            start, end = match.span(match.lastindex or 0)
            stem = "".join(word for word in f"{text[:start]} {text[end:]}".split() if word not in _DECORATION)
            return Axis(axis, stem, certain and text[start:end] not in _EVERYDAY, scale)
    return None


# Whose position it is, best first: a person, then what one person carries or drives.
_OWNERS = words(
    "user uid usr 用户 用戶 ユーザー 사용자 пользователь benutzer nutzer usuario utilisateur utente gebruiker "
    "individual person participant subject respondent patient subscriber member customer client account employee "
    "athlete player animal bird 会员 driver courier rider 司机 骑手 fahrer conductor device imei imsi msisdn idfa aaid "
    "gaid maid advertising 设备 設備 终端 gerät geraet dispositivo tracker logger collar tag vehicle taxi cab "
    "medallion car truck bus bike scooter vessel ship mmsi icao 车辆 車輛 车牌 出租车 fahrzeug vehiculo vehicule"
)
_ONLY_WITH_ID = vocabulary("subject account client member tag car truck bus bike scooter ship advertising animal taxi")
_ID = "(?:local)?(?:id|identifier|uuid|guid|key|no|nr|number|code|hash|name|24|编号|編號|号码?|號|名|标识)"


def names_person(name: str) -> bool:
    """Tell whether a name is that of a person's id, rather than of something that they carry or drive.

    Examples
    --------
    >>> names_person("participant"), names_person("uid"), names_person("vehicle")
    (True, True, False)
    """
    rank = user_rank(name)
    return rank is not None and rank % len(_OWNERS) < _OWNERS.index("device")


@by_name
def user_rank(name: str) -> int | None:
    """Rank a name as that of the user column, 0 being the likeliest, or give None.

    Examples
    --------
    >>> user_rank("UserID"), user_rank("user_type")
    (0, None)
    """
    parts = words(name)
    tails = {"".join(parts[start:]) for start in range(len(parts))}
    joined = "".join(parts)
    for rank, owner in enumerate(_OWNERS):
        if owner not in joined:
            continue
        if parts == (owner,) and owner not in _ONLY_WITH_ID:
            return rank
        if any(re.fullmatch(f"{owner}{_ID}|id(?:de)?{owner}", tail) for tail in tails):
            return rank + len(_OWNERS) * (parts[-1] == "name")  # an id is better than a name
    return None


_STAMP = "timestamp|datetime|zeitstempel|zeitpunkt|horodatage|unixtime|时间戳|時間戳|日時|일시"
_DATE = "date|datum|fecha|日期|日付|날짜|дата"
_TIME = "time|zeit|heure|hora|tijd|tid|czas|时间|時間|時刻|时刻|시간|시각|время"
_TIME_WORDS = vocabulary("t ts tst dt utc gmt epoch unix when created updated modified recorded seen stamp millis")
_DURATION = vocabulary(
    "duration elapsed travel trip wait waiting total moving used response lap ride dwell stay idle pace offset ofst "
    "delta diff interval delay avg mean per spent taken since to dauer 时长 zone timezone tz full part lifetime "
    "overtime runtime uptime downtime"
)


@by_name
def time_role(name: str) -> str | None:
    """Tell whether a name promises a "date", a "time", a "stamp" of both, or a "duration"."""
    parts = words(name)
    text = " ".join(parts)
    if re.search(f"(?:{_STAMP})|date time", text):
        return "stamp"
    if _DURATION.intersection(parts) or re.search(r"(travel|trip|wait|lap)time", text):
        return "duration"
    if re.search(rf"(?<!up)(?<!candi)(?<!vali)(?<!man)(?:{_DATE})\b|\b(?:{_DATE})", text):
        return "date"
    if re.search(rf"(?:{_TIME})\b|^(?:{_TIME})(?!s\b|r\b|ly|e\b|al)", text):
        return "time"
    return "stamp" if _TIME_WORDS.intersection(parts[-1:]) or parts[1:][-1:] in (("at",), ("on",)) else None


@by_name
def time_stem(name: str) -> str:
    """Give what a name says beside "time" or "date"."""
    return re.sub(f"{_STAMP}|{_DATE}|uhrzeit|{_TIME}", "", "".join(words(name)))


def names_only_time(name: str) -> bool:
    """Tell whether a name says no more than "time" or "date"."""
    return time_stem(name) in ("", "t", "ts", "tst", "utc", "gps")


def label(names: list[str], name: str) -> str:
    """Name a column in a message. A header that is really a row of data is given by number instead."""
    return f'"{name}"' if _is_safe(name) else f"column {names.index(name) + 1}"


def argument(names: list[str], name: str) -> str:
    """Name a column as it would be typed after a flag."""
    if not _is_safe(name):
        return str(names.index(name) + 1)
    return name if re.fullmatch(r"\w[\w.:-]*", name) else shlex.quote(name)


def listing(names: list[str]) -> str:
    """List the columns in a message, unless the header looks like a row of data."""
    if not all(map(_is_safe, names)) or all(name.isdigit() for name in names):
        return f"The columns are numbered 1 to {len(names)}."
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return f"The columns are {', '.join(label(names, name) for name in names[:12])}{more}."


def _is_safe(name: str) -> bool:
    return name.isprintable() and len(name) <= 80 and not re.search(r"\d[.,°º:'′ ]\s*\d\d|\d{5}", name)


def holds_coordinate(name: str) -> bool:
    """Tell whether a column's name may hold a coordinate, as when a row of data was taken for the header.

    Examples
    --------
    >>> [holds_coordinate(name) for name in ("48.137", "481372000", "pm2.5", "20240521", "21.05.2024")]
    [True, True, False, False, False]
    """
    return bool(re.search(r"(?<![\d.])\d{1,3}[.,]\d{3}|\d\s*[°º]\s*\d|\b(?!(19|20)\d\d[01]\d[0-3]\d\b)\d{8}", name))


def resolve_name(schema: pa.Schema, text: str, flag: str) -> str:
    """Find the column that a flag names: exactly, then in any case, then by its number from 1."""
    names: list[str] = schema.names
    if text in names:
        return text
    alike = [name for name in names if name.strip().casefold() == text.strip().casefold()]
    if len(alike) == 1:
        return alike[0]
    if alike:
        raise UsageError(f"{flag} fits {' and '.join(label(names, name) for name in alike)}. Give the exact name.")
    if re.fullmatch("[0-9]{1,4}", text) and 1 <= int(text) <= len(names):
        return names[int(text) - 1]
    if _is_safe(text):
        raise UsageError(f'{flag}: there is no column "{text}". {listing(names)}')
    raise UsageError(f"{flag} takes a column's name or number, and no column has this one. {listing(names)}")
