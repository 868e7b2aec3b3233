"""GeoLife and OziExplorer .plt tracks. Read only."""

from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

from geodp.errors import DataError
from geodp.formats.model import Source
from geodp.formats.tracks import TRACK, Row, TrackLog, cut_short, reading

_HEADER_LINES = 6
_FOOT = 0.3048
_NO_HEIGHT = -777
_DAY_ZERO = -25_569 * 86_400_000  # 30 December 1899, from which the fifth field counts days


def read(stream: BinaryIO, source: Source) -> None:
    """Read the file as one track, with a new segment wherever a point is flagged as a break."""
    log = TrackLog(source)
    log.fill(_rows(log.lines(stream), log))


def _rows(lines: Iterator[tuple[int, str, bool]], log: TrackLog) -> Iterator[Row | None]:
    _read_header(lines, log.source)
    previous: list[str] = []
    for number, line, ended in lines:
        fields = [field.strip() for field in line.split(",")]
        if not ended and (len(fields) < max(len(previous), 5) or _is_part_of_a_time(fields)):
            raise cut_short(log.source)
        if len(fields) < 3 or "." not in fields[0] + fields[1]:
            log.source.reject(number, "this is not a point: latitude, longitude, flag, altitude, days. Repair the line")
            continue
        previous = fields
        if fields[2] == "1":
            log.end_segment()
        yield log.point(number, TRACK, fields[0], fields[1], _time(fields, log), _height(fields))
    log.note(["altitude"] if previous else [])


def _read_header(lines: Iterator[tuple[int, str, bool]], source: Source) -> None:
    header = [line for _, line, _ in islice(lines, _HEADER_LINES)]
    if len(header) < _HEADER_LINES:
        raise cut_short(source)
    if "".join(header[1].upper().split()).partition(",")[0] != "WGS84" or "," in header[-1]:
        raise DataError(
            f'{source.name}: a .plt file starts with six header lines, and geodp needs the second to be "WGS 84". '
            "Export it again in that datum, or pass --format csv if it is a plain table."
        )


def _is_part_of_a_time(fields: list[str]) -> bool:
    return len(fields) == 7 and fields[5][4:5] == "-" and len(fields[6]) < len("00:00:00")


def _height(fields: list[str]) -> float | None:
    feet = reading(fields[3]) if len(fields) > 3 else _NO_HEIGHT
    return None if feet == _NO_HEIGHT else round(feet * _FOOT, 3)


def _time(fields: list[str], log: TrackLog) -> int | None:
    if len(fields) >= 7 and fields[5][4:5] == "-":  # GeoLife spells the time out; OziExplorer's spelling is local
        return log.time(f"{fields[5]}T{fields[6]}Z")
    if len(fields) < 5 or not fields[4] or reading(fields[4]) == 0:
        return None
    time = log.epoch(fields[4], 86_400_000, _DAY_ZERO)
    return None if time is None else round(time, -2)  # seven decimals of a day are only good to 9 ms
