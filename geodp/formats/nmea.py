"""NMEA 0183 logs. Read only.

A log is a recording of a serial line, so a cut or garbled sentence is ordinary: it is counted, and the rest is read.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import reduce
from operator import xor
from typing import BinaryIO

from geodp.errors import DataError
from geodp.formats.model import Source
from geodp.formats.tracks import NO_POSITION, TRACK, WAYPOINT, ClockStart, Row, SinceStart, TrackLog

DAMAGED = "cut or garbled sentences"
ELSEWHERE = "sentences with a destination or a Loran position"

_SENTENCE = re.compile(r"[$!]([A-Z][A-Z0-9]{2,},[^$!*]*)(\*[0-9A-Fa-f]{0,2})?")
_ANGLE = re.compile(r"(\d{1,3})([0-5]\d(?:\.\d*)?|60(?:\.0*)?)", re.ASCII)
_CLOCK = re.compile(r"([01]\d|2[0-3])([0-5]\d)((?:[0-5]\d|60)(?:\.\d*)?)", re.ASCII)
_DAY = 86_400_000
_SAME_PLACE = 1e-3  # degrees: the sentences of one fix may round it differently
_STEP_BACK = 3_600_000  # a clock that goes back by more than this has passed midnight; by less, it is out of order
_DATE = "date"  # the kind of a ZDA sentence, which has no position

# The field numbers of the time, the latitude, the height and the status, and the statuses that mean "no fix".
_FIXES = {
    "GGA": (1, 2, 9, 6, "0"),
    "RMC": (1, 3, None, 2, "V"),
    "GLL": (5, 1, None, 6, "V"),
    "GNS": (1, 2, 9, 6, "N"),
    "PUBX00": (2, 3, 7, 8, "NFT"),
}
_READ = {"ZDA", *_FIXES}


@dataclass(slots=True)
class _Fix:
    line: int
    kind: str
    lat: float
    lon: float
    sentences: set[str]
    clock: int | None = None  # milliseconds since midnight
    day: int | None = None  # that midnight in milliseconds since 1970, if the fix's own sentences give it
    height: str | None = None


def read(stream: BinaryIO, source: Source) -> None:
    """Read the fixes as one track, with one row for all the sentences of a fix, and WPL sentences as waypoints."""
    log = TrackLog(source)
    log.fill(log.dated(_rows(_merge(_fixes(_sentences(stream, log), log)), log)))


def _sentences(stream: BinaryIO, log: TrackLog) -> Iterator[tuple[int, list[str]]]:
    checked: dict[str, bool] = {}
    for number, line, _ in log.lines(stream):
        matches = _SENTENCE.findall(line)
        if not matches:
            log.source.skipped[DAMAGED] += 1
        for body, checksum in matches:
            # Checksums are optional, but a sentence that had one before and has none now has lost its end.
            if _adds_up(body, checksum) if checksum else not checked.get(body[:5]):
                checked[body[:5]] = bool(checksum)
                yield number, [field.strip() for field in body.split(",")]
            else:
                log.source.skipped[DAMAGED] += 1
    if not checked:
        raise DataError(f"{log.source.name}: there is no whole NMEA sentence. If it is another format, pass --format.")


def _adds_up(body: str, checksum: str) -> bool:
    return checksum != "*" and int(checksum[1:], 16) == reduce(xor, body.encode(), 0)  # some loggers omit a leading 0


def _fixes(sentences: Iterator[tuple[int, list[str]]], log: TrackLog) -> Iterator[_Fix]:
    seen: set[str] = set()
    for number, fields in sentences:
        sentence = fields[0] + fields[1] if fields[0].startswith("P") else fields[0][2:]
        fields += [""] * 10  # older versions of the standard end early
        seen.add(sentence[:6] if len(seen) < 100 else "")
        try:
            if sentence == "ZDA":
                clock, day = _clock(fields[1]), _day(fields[4], fields[3], fields[2])
                if clock is not None and day is not None:
                    yield _Fix(number, _DATE, 0, 0, {sentence}, clock, day)
            elif sentence == "WPL":
                yield _Fix(number, WAYPOINT, *_position(fields[1:5]), {sentence})
            elif sentence in ("RMA", "RMB", "BWC", "BWR", "BEC", "TLL"):
                log.source.skipped[ELSEWHERE] += 1
            elif sentence in _FIXES:
                time, lat, height, status, no_fix = _FIXES[sentence]
                if not fields[lat] or (fields[status] and not fields[status].strip(no_fix)):
                    log.source.skipped[NO_POSITION] += 1  # its date may be the receiver's factory setting
                    continue
                day = _day(fields[9][4:], fields[9][2:4], fields[9][:2]) if sentence == "RMC" else None
                position, metres = _position(fields[lat : lat + 4]), fields[height] if height else None
                yield _Fix(number, TRACK, *position, {sentence}, _clock(fields[time]), day, metres)
        except ValueError:
            log.source.skipped[DAMAGED] += 1
    log.note(seen, _READ)


def _merge(fixes: Iterator[_Fix]) -> Iterator[_Fix]:
    held = later_date = None
    for fix in fixes:
        if fix.kind == WAYPOINT:
            yield fix
        elif fix.kind == _DATE:
            if held and _same_second(fix, held):
                held.day = fix.day if held.day is None else held.day
            else:
                later_date = fix
        elif held and _repeats(fix, held):
            held.sentences |= fix.sentences
            held.day = held.day if fix.day is None else fix.day
            held.clock = fix.clock if held.clock is None else held.clock
            held.height = held.height or fix.height
        else:
            yield from filter(None, (held, later_date))
            held, later_date = fix, None
    yield from filter(None, (held, later_date))


def _repeats(fix: _Fix, held: _Fix) -> bool:
    if fix.sentences <= held.sentences:
        return fix.clock is not None and (fix.clock, fix.lat, fix.lon) == (held.clock, held.lat, held.lon)
    same_time = fix.clock is None or held.clock is None or _same_second(fix, held)
    return same_time and max(abs(fix.lat - held.lat), abs(fix.lon - held.lon)) < _SAME_PLACE


def _same_second(fix: _Fix, other: _Fix) -> bool:
    return fix.clock is not None and other.clock is not None and fix.clock // 1000 == other.clock // 1000


def _rows(fixes: Iterator[_Fix], log: TrackLog) -> Iterator[Row | ClockStart | None]:
    """Count time forward across each midnight. Every date that the log gives then says when that count started."""
    now = 0
    for fix in fixes:
        if fix.clock is not None:
            now += (fix.clock - now + _STEP_BACK) % _DAY - _STEP_BACK
            if fix.day is not None:
                yield ClockStart(fix.day + fix.clock - now)
        if fix.kind != _DATE:
            time = None if fix.clock is None else SinceStart(now)
            yield log.point(fix.line, fix.kind, fix.lat, fix.lon, time, fix.height)


def _position(fields: list[str]) -> tuple[float, float]:
    return _angle(fields[0], fields[1], ("N", "S")), _angle(fields[2], fields[3], ("E", "W"))


def _angle(text: str, hemisphere: str, letters: tuple[str, str]) -> float:
    if not (match := _ANGLE.fullmatch(text)):
        raise ValueError("not degrees and minutes")
    return (int(match[1]) + float(match[2]) / 60) * (1, -1)[letters.index(hemisphere)]


def _clock(text: str) -> int | None:
    match = _CLOCK.fullmatch(text)
    return round((int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3])) * 1000) if match else None


def _day(year: str, month: str, day: str) -> int | None:
    try:
        century = 0 if len(year) == 4 else 2000 if int(year) < 80 else 1900
        days = (date(century + int(year), int(month), int(day)) - date(1970, 1, 1)).days
    except (ValueError, OverflowError):
        return None
    return days * _DAY if len(year) in (2, 4) else None
